"""Records that have left memory. The outcomes topic holds them, and this is its index by id."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any

from oppscore.base import UserError
from oppscore.crm.arrays import Flags


class Archive:
    """A temporary SQLite database: a few megabytes of memory, then a file that has no name and
    ends with the process."""

    def __init__(self) -> None:
        self.size = 0  # At most this many records.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("PRAGMA journal_mode = OFF")
        self._database.execute(
            "CREATE TABLE records (entity, id, record, PRIMARY KEY (entity, id))"
        )

    def put(self, entity: str, records: Iterable[tuple[str, bytes | None]]) -> None:
        """None removes a record."""
        newest = dict(records)
        kept = [(entity, id, record) for id, record in newest.items() if record is not None]
        self.take(entity, [id for id, record in newest.items() if record is None])
        try:
            self._database.executemany("REPLACE INTO records VALUES (?, ?, ?)", kept)
        except sqlite3.OperationalError as error:
            raise UserError(
                f"Closed deals cannot be moved to a temporary file ({error}). Free some space, "
                "or set TMPDIR to a folder that can be written."
            ) from None
        self.size += len(kept)

    def take(self, entity: str, ids: Sequence[str]) -> dict[str, bytes]:
        """Remove and return those of the records that are here."""
        if not self.size:
            return {}
        wanted = "FROM records WHERE entity = ? AND id = ?"
        ask = self._database.execute
        found = {id: row[0] for id in ids for row in ask(f"SELECT record {wanted}", (entity, id))}
        self._database.executemany(f"DELETE {wanted}", [(entity, id) for id in found])
        self.size -= len(found)
        return found

    def remove_unless(self, wanted: Callable[[list[str]], Flags]) -> None:
        rows, unwanted = self._database.execute("SELECT rowid, id FROM records"), list[Any]()
        while some := rows.fetchmany(10_000):
            unwanted += compress([row[:1] for row in some], ~wanted([id for _, id in some]))
        self._database.executemany("DELETE FROM records WHERE rowid = ?", unwanted)
        self.size -= len(unwanted)
