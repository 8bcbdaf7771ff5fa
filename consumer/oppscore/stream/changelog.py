"""What the state topics must be told, so that they and the memory hold the same records.

    deals      the deals that are in their owner's memory
    related    what each instance reads: accounts and their like, merged deals, and track records
    outcomes   retired records: deals long closed, and deletions long past

Retiring frees memory and forgets nothing, since an event for a retired record first recalls it.
Child rows take another way, which `placement.py` describes.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress, repeat

import numpy as np

from oppscore.crm import format1, records
from oppscore.crm.arrays import Flags, Indexes, Packed, grow
from oppscore.crm.cells import DELETE, UPSERT
from oppscore.crm.reading import DELETED
from oppscore.crm.records import Stored
from oppscore.crm.schema import DEAL
from oppscore.crm.state import State
from oppscore.crm.table import Table
from oppscore.stream.archive import Archive, Owns
from oppscore.stream.results import Writes

_ROW = np.dtype([("unsaved", bool), ("recalled", bool), ("bytes", np.int32)], align=True)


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

    def restore_retired(self, entity: str, stored: Stored) -> None:
        self._archive.put(entity, zip(*stored, strict=True))
        kept = {id: record for id, _, record in zip(*stored, strict=True) if record is not None}
        fields = self._state.tables[entity].fields
        current = {id: record for id, record in kept.items() if record[:1] != format1.FIRST_BYTE}
        changes, _, outdated = records.decode(self._state.schema, fields, *_packed(current))
        if entity != DEAL:  # One that is not deleted was a child row, until its table lost `many`.
            outdated[changes.cells.owners[_event_kinds(changes.cells) != DELETE]] = True
        self._outdated[entity].update(kept.keys() - current.keys(), compress(current, outdated))

    def recall(self, entity: str, ids: Sequence[str], writes: Writes) -> None:
        """Bring back those of the records that have retired."""
        self._outdated[entity].difference_update(ids)
        if found := self._archive.take(entity, ids):
            stored = {id: record for id, (_, record) in found.items()}
            rows, _ = records.add(self._state, entity, *_packed(stored))
            self._of(entity)[rows] = [(True, True, len(record)) for record in stored.values()]
            writes.retired += [(entity, id, deal, None) for id, (deal, _) in found.items() if deal]

    def recall_absent(self, entity: str, ids: Packed, rows: Indexes, writes: Writes) -> None:
        """The same, for ids of which most are in memory."""
        if self._archive:
            absent = np.flatnonzero(~self._state.tables[entity].holds(rows))
            self.recall(entity, ids.take(absent).to_strings(), writes)

    def outdated(self, entity: str, writes: Writes) -> list[str]:
        """The retired records that should be stored afresh. 0.1.0 could have a later patch to one
        in memory too, and those are recalled at once."""
        table, ids = self._state.tables[entity], sorted(self._outdated[entity])
        self.recall(entity, list(compress(ids, table.holds(table.find(ids)))), writes)
        return sorted(self._outdated[entity])

    def drop_retired(self) -> None:
        """End a restore with this. If Kafka compacts the deals topic while it is read, a deal's
        last block may be seen and the later one that removed it missed."""
        deals = self._state.deals
        for ids in self._archive.ids(DEAL):
            rows = deals.find([id for id in ids if id not in self._outdated[DEAL]])
            self._of(DEAL)[rows := rows[deals.holds(rows) & ~deals.is_merged(rows)]] = 0
            deals.drop(rows)

    def forget(self, owns: Owns) -> Indexes:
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
        if entity != DEAL:
            writes.related += zip(repeat(entity), ids, packed.each())
        elif (merged := table.is_merged(rows)).any():
            writes.related += compress(zip(repeat(DEAL), ids, packed.each()), merged)
            writes.deals.remove(rows[merged], list(compress(ids, merged)))
            kept = np.flatnonzero(~merged)
            writes.deals.put(rows[kept], list(compress(ids, ~merged)), packed.take(kept))
        else:
            writes.deals.put(rows, ids, packed)
        writes.retired += [
            (entity, ids[at], None, None) for at in np.flatnonzero(known["recalled"][rows])
        ]
        known[rows] = 0
        known["bytes"][rows] = packed.sizes

    def save_related(self, entity: str, rows: Indexes, horizon: float, writes: Writes) -> None:
        """Store those that have changed, and retire those that were deleted before the horizon."""
        gone = is_long_gone(table := self._state.tables[entity], rows, horizon)
        self.retire(entity, rows[gone], writes)
        self.save(entity, rows[~gone], table.ids_of(rows[~gone]), writes)

    def retire(self, entity: str, rows: Indexes, writes: Writes) -> None:
        if not len(rows):
            return
        table = self._state.tables[entity]
        ids = table.ids_of(rows)
        stored = final_records(table, rows, table.read(rows).status == DELETED)
        filed = [(id, None, record) for id, record in zip(ids, stored, strict=True)]
        self._archive.put(entity, filed)
        writes.retired += [(entity, *it) for it in filed]
        if entity == DEAL:
            writes.deals.remove(rows, ids)
        else:
            writes.related += [(entity, id, None) for id in ids]
        table.drop(rows)
        self._of(entity)[rows] = 0

    def _of(self, entity: str) -> np.ndarray:
        grow(self._rows[entity], self._state.tables[entity].ids.size + 1)
        return self._rows[entity]


def is_long_gone(table: Table, rows: Indexes, horizon: float) -> Flags:
    """Whether each is deleted, and has had no event since a time. A later patch may have
    overtaken the record's undelete, so it starts the wait again."""
    found = table.read(rows)
    gone: Flags = (found.status == DELETED) & (found.summaries["changed_at"] < horizon)
    return gone


def final_records(table: Table, rows: Indexes, deleted: Flags) -> list[bytes]:
    """A patch may follow a delete, in case the record is undeleted. For those that are `deleted`,
    that is waited for no longer."""
    changes = table.extract(rows)
    if deleted.any():
        kept = ~deleted[changes.cells.owners] | (_event_kinds(changes.cells) == DELETE)
        changes = changes._replace(cells=changes.cells.keep(kept))
    notes = table.notes.take(rows) if table.fields.entity == DEAL else None
    return records.encode(changes, notes).to_bytes()


def _event_kinds(cells: Packed) -> Indexes:
    """For each cell, the kind of its event."""
    kinds: Indexes = cells.data["kind"]
    return kinds[np.maximum.accumulate(np.where(kinds <= UPSERT, np.arange(len(kinds)), 0))]


def _packed(stored: dict[str, bytes]) -> tuple[Packed, Packed]:
    return Packed.of_strings(list(stored)), Packed.of_bytes(list(stored.values()))
