"""Records that are not in memory. The state topics hold them, and these are indexes of those."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

from oppscore.base import UserError
from oppscore.crm.arrays import Flags

Owns = Callable[[list[str]], Flags]  # Which of these ids are on this instance's partitions.
Filed = tuple[str | None, bytes]  # The deal that a child row was sent to, if any, and the record.

_AT_ONCE = 500  # Keys in one query.


def spill_failure(error: sqlite3.OperationalError) -> UserError:
    return UserError(
        f"Records cannot be moved to a temporary file ({error}). Free some space, "
        "or set TMPDIR to a folder that can be written."
    )


class _Database:
    """A temporary SQLite table: a few megabytes of memory, then a file that has no name and ends
    with the process. Its records belong to the partition of the first column in `key`."""

    def __init__(self, *key: str) -> None:
        self._owner, self._used = key[0], False
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("PRAGMA journal_mode = OFF")
        self._database.execute(
            f"CREATE TABLE records (entity, id, deal, record, PRIMARY KEY ({', '.join(key)}))"
        )

    def __bool__(self) -> bool:
        """False while nothing was ever put here."""
        return self._used

    def remove_unless(self, owns: Owns) -> None:
        rows = self._database.execute(f"SELECT rowid, {self._owner} FROM records")
        unwanted = list[Any]()
        while some := rows.fetchmany(10_000):
            unwanted += compress([row[:1] for row in some], ~owns([id for _, id in some]))
        self._write("DELETE FROM records WHERE rowid = ?", unwanted)

    def _add(self, rows: list[tuple[str, str, str | None, bytes]]) -> None:
        self._used |= bool(rows)
        self._write("REPLACE INTO records VALUES (?, ?, ?, ?)", rows)

    def _write(self, statement: str, rows: Sequence[Any]) -> None:
        try:
            self._database.executemany(statement, rows)
        except sqlite3.OperationalError as error:
            raise spill_failure(error) from None

    def _select(self, query: str, keys: Sequence[str], *fixed: str) -> Iterator[Any]:
        """The rows of a query that ends with the column to find the keys in."""
        for start in range(0, len(keys) * self._used, _AT_ONCE):
            some = keys[start : start + _AT_ONCE]
            yield from self._database.execute(
                f"{query} IN ({','.join('?' * len(some))})", (*fixed, *some)
            )


class Archive(_Database):
    """The outcomes topic, by id."""

    def __init__(self) -> None:
        super().__init__("id", "entity")

    def put(self, entity: str, records: Iterable[tuple[str, str | None, bytes | None]]) -> None:
        """Each is an id, a deal and a record. None for the record removes it."""
        newest = {id: (deal, record) for id, deal, record in records}
        gone = [(id, entity) for id, (_, record) in newest.items() if record is None]
        self._write("DELETE FROM records WHERE id = ? AND entity = ?", gone)
        self._add([(entity, id, deal, it) for id, (deal, it) in newest.items() if it is not None])

    def get(self, entity: str, ids: Sequence[str]) -> dict[str, Filed]:
        query = "SELECT id, deal, record FROM records WHERE entity = ? AND id"
        return {id: (deal, record) for id, deal, record in self._select(query, ids, entity)}

    def ids(self, entity: str) -> Iterator[list[str]]:
        """Some at a time."""
        rows = self._database.execute("SELECT id FROM records WHERE entity = ?", [entity])
        while some := rows.fetchmany(10_000):
            yield [id for (id,) in some]

    def take(self, entity: str, ids: Sequence[str]) -> dict[str, Filed]:
        found = self.get(entity, ids)
        self.put(entity, [(id, None, None) for id in found])
        return found

    def sent_to(self, deals: Sequence[str]) -> list[tuple[str, str]]:
        """The entities and ids of these deals' child rows."""
        if deals:  # Only a merge of deals asks, and many CRMs have none.
            self._write("CREATE INDEX IF NOT EXISTS by_deal ON records (deal)", [()])
        return list(self._select("SELECT entity, id FROM records WHERE deal", deals))


class Copies(_Database):
    """The children topic, by deal."""

    def __init__(self) -> None:
        super().__init__("deal", "entity", "id")

    def put(self, entity: str, records: dict[tuple[str, str], bytes | None]) -> None:
        """By id and deal. None removes a record."""
        gone = [(deal, entity, id) for (id, deal), record in records.items() if record is None]
        self._write("DELETE FROM records WHERE deal = ? AND entity = ? AND id = ?", gone)
        self._add([(entity, id, deal, it) for (id, deal), it in records.items() if it is not None])

    def of(self, deals: Sequence[str]) -> Iterator[tuple[str, str, str, bytes]]:
        """Each of these deals' rows, as its entity, id, deal and record."""
        return self._select("SELECT * FROM records WHERE deal", deals)
