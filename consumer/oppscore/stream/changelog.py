"""What the state topics must be told, so that they and the memory hold the same records.

    deals      the deals that are in their owner's memory
    related    every other table's records, and merged deals: each instance reads them all
    outcomes   retired records: deals long closed, and deletions long past

Retiring frees memory and forgets nothing, since an event for a retired record first recalls it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from oppscore.crm import format1, records
from oppscore.crm.arrays import Flags, Indexes, Packed, grow
from oppscore.crm.cells import DELETE, UPSERT
from oppscore.crm.reading import DELETED
from oppscore.crm.schema import DEAL
from oppscore.crm.state import State
from oppscore.stream.archive import Archive

Stored = tuple[str, str, bytes | None]  # An entity, an id, and the record; None removes it.

_ROW = np.dtype([("unsaved", bool), ("recalled", bool), ("bytes", np.int32)], align=True)


@dataclass
class Writes:
    deals: list[tuple[str, bytes | None]] = field(default_factory=list)
    related: list[Stored] = field(default_factory=list)
    retired: list[Stored] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.deals or self.related or self.retired)


class Changelog:
    def __init__(self, state: State) -> None:
        self._state, self._archive = state, Archive()
        self._rows = {entity: np.zeros(0, _ROW) for entity in state.tables}
        # Retired records that must be stored afresh, as after an upgrade.
        self._outdated: dict[str, set[str]] = defaultdict(set)

    def restore(self, entity: str, ids: Sequence[str], stored: Sequence[bytes | None]) -> Indexes:
        rows, outdated = records.restore(self._state, entity, ids, stored)
        sizes = dict(zip(ids, [len(record or b"") for record in stored], strict=True))
        self._of(entity)[rows] = 0
        self._of(entity)["bytes"][rows] = list(sizes.values())
        self.touch(entity, outdated)
        return rows

    def restore_retired(
        self, entity: str, ids: Sequence[str], stored: Sequence[bytes | None]
    ) -> None:
        pairs = list(zip(ids, stored, strict=True))
        self._archive.put(entity, pairs)
        kept = {id: record for id, record in pairs if record is not None}
        fields = self._state.tables[entity].fields
        current = {id: record for id, record in kept.items() if record[:1] != format1.FIRST_BYTE}
        outdated = records.decode(self._state.schema, fields, *_packed(current)).outdated
        self._outdated[entity].update(kept.keys() - current.keys(), compress(current, outdated))

    def recall(self, entity: str, ids: Sequence[str]) -> None:
        """Bring back those of the records that have retired."""
        self._outdated[entity].difference_update(ids)
        if found := self._archive.take(entity, ids):
            rows, _ = records.add(self._state, entity, *_packed(found))
            self._of(entity)[rows] = [(True, True, len(record)) for record in found.values()]

    def recall_absent(self, entity: str, ids: Packed) -> None:
        """The same, for ids of which most are in memory."""
        if self._archive.size:
            table = self._state.tables[entity]
            absent = np.flatnonzero(~table.holds(table.ids.find(ids)))
            self.recall(entity, ids.take(absent).to_strings())

    def outdated(self, entity: str) -> list[str]:
        """The retired records that should be stored afresh. 0.1.0 could have a later patch to one
        in memory too, and those are recalled at once."""
        table, ids = self._state.tables[entity], sorted(self._outdated[entity])
        self.recall(entity, list(compress(ids, table.holds(table.find(ids)))))
        return sorted(self._outdated[entity])

    def forget(self, owns: Callable[[list[str]], Flags]) -> Indexes:
        """Let go of what is now another instance's, and return the deals' rows."""
        self._archive.remove_unless(owns)
        deals = self._state.deals
        rows = deals.rows()
        rows = rows.compress(~owns(deals.ids_of(rows)))
        self._of(DEAL)[rows] = 0
        deals.drop(rows[~deals.is_merged(rows)])
        return rows

    def touch(self, entity: str, rows: Indexes) -> None:
        self._of(entity)["unsaved"][rows] = True

    def unsaved(self, entity: str, rows: Indexes) -> Flags:
        return self._of(entity)["unsaved"][rows]

    def sizes(self, entity: str, rows: Indexes) -> Indexes:
        """In bytes, as last stored. Row -1 has none."""
        return np.where(rows < 0, 0, self._of(entity)["bytes"][rows])

    def save(self, entity: str, rows: Indexes, ids: list[str], writes: Writes) -> None:
        """Store those of the records that have changed."""
        table, known, unsaved = (
            self._state.tables[entity],
            self._of(entity),
            self.unsaved(entity, rows),
        )
        if not unsaved.any():
            return
        rows, ids = rows[unsaved], list(compress(ids, unsaved.tolist()))
        packed = records.dump(table, rows)
        pairs: list[tuple[str, bytes | None]] = list(zip(ids, packed.to_bytes(), strict=True))
        if entity == DEAL:
            for place in np.flatnonzero(table.is_merged(rows)):
                writes.related.append((DEAL, *pairs[place]))
                pairs[place] = ids[place], None
            writes.deals += pairs
        else:
            writes.related += [(entity, *pair) for pair in pairs]
        writes.retired += [
            (entity, ids[at], None) for at in np.flatnonzero(known["recalled"][rows])
        ]
        known[rows] = 0
        known["bytes"][rows] = packed.sizes

    def retire(self, entity: str, rows: Indexes, writes: Writes) -> None:
        if not len(rows):
            return
        table = self._state.tables[entity]
        ids, changes = table.ids_of(rows), table.extract(rows)
        # A patch may follow a delete, in case the record is undeleted. That is not waited for now.
        kinds, owners = changes.cells.data["kind"], changes.cells.owners
        events = np.maximum.accumulate(np.where(kinds <= UPSERT, np.arange(len(kinds)), 0))
        deleted = table.read(rows).status == DELETED
        cells = changes.cells.keep(~deleted[owners] | (kinds[events] == DELETE))
        notes = table.notes.take(rows) if entity == DEAL else None
        stored = records.encode(changes._replace(cells=cells), notes).to_bytes()
        self._archive.put(entity, zip(ids, stored, strict=True))
        writes.retired += [(entity, id, record) for id, record in zip(ids, stored, strict=True)]
        if entity == DEAL:
            writes.deals += [(id, None) for id in ids]
        else:
            writes.related += [(entity, id, None) for id in ids]
        table.drop(rows)
        self._of(entity)[rows] = 0

    def _of(self, entity: str) -> np.ndarray:
        grow(self._rows[entity], self._state.tables[entity].ids.size + 1)
        return self._rows[entity]


def _packed(stored: dict[str, bytes]) -> tuple[Packed, Packed]:
    return Packed.of_strings(list(stored)), Packed.of_bytes(list(stored.values()))
