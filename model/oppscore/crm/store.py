"""Every record in memory, and the indexes that lead from a related record back to its deals."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from sys import intern
from typing import Any

from oppscore.crm.events import Event
from oppscore.crm.records import MAX_HOPS, Record, event_at
from oppscore.crm.schema import DEAL, Schema

Fields = dict[str, Any]


class Store:
    """Records rest as the bytes that the state topics hold: a fifth of the memory of objects,
    nothing for the garbage collector to walk, and no second format."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.states: dict[str, dict[str, bytes]] = {entity: {} for entity in schema.tables}
        self._parsed: dict[str, dict[str, Fields]] = {entity: {} for entity in schema.tables}
        # For each joined table: the id that a link holds -> the records that hold it.
        self._holders: dict[str, dict[str, set[str]]] = {table: {} for table in schema.joins}
        # For each table: a record -> those that were merged into it, and that links still name.
        self._absorbed: dict[str, dict[str, set[str]]] = {entity: {} for entity in schema.tables}
        self._links: dict[str, dict[str, dict[str, set[str]]]] = {
            entity: {} for entity in schema.tables
        }
        for join in schema.joins.values():
            holder = join.table if join.backward else join.parent
            self._links[holder][join.field] = self._holders[join.table]

    def get(self, entity: str, id: str) -> Record | None:
        state = self.states[entity].get(id)
        return None if state is None else Record.load(state)

    def apply(self, event: Event) -> Record:
        return self._apply(event.entity, event.id, [event])

    def apply_all(self, events: Iterable[Event]) -> None:
        """Events that are near each other share one parsing of their record."""
        events = iter(events)
        while batch := list(islice(events, 20_000)):
            by_record: dict[tuple[str, str], list[Event]] = {}
            for event in batch:
                by_record.setdefault((event.entity, event.id), []).append(event)
            for (entity, id), changes in by_record.items():
                self._apply(entity, id, changes)

    def _apply(self, entity: str, id: str, events: list[Event]) -> Record:
        record = self.get(entity, id) or Record()
        changed, follow_ups = self.change(entity, id, record, events)
        self.save(entity, id, record, record.dump(), changed)
        if follow_ups:
            self.apply_all(follow_ups)
        return record

    def change(
        self, entity: str, id: str, record: Record, events: Iterable[Event]
    ) -> tuple[list[str], list[Event]]:
        """Apply events to a record, without saving it. Gives the fields that they changed, and the
        events that a merge calls for on other records."""
        tracked = self.schema.tracked if entity == DEAL else ()
        changed, follow_ups = [], []
        for event in events:
            if record.merged_into or event.op == "merge":
                follow_ups += record.hand_over(event)
            changed += record.apply(event, tracked)
        if record.merged_into and entity == DEAL:
            follow_ups += self._repointed(id, record)
        return changed, follow_ups

    def save(
        self, entity: str, id: str, record: Record, state: bytes, changed: Iterable[str]
    ) -> None:
        if not self._links[entity].keys().isdisjoint(changed):
            self._relink(entity, id, record.fields)
        self.states[entity][id] = state
        self._parsed[entity].pop(id, None)

    def put(self, entity: str, id: str, state: bytes | None) -> None:
        """Replace a record with a stored one, or remove it."""
        if self._links[entity]:
            self._relink(entity, id, Record.load(state).fields if state else {})
        if state is None:
            self.states[entity].pop(id, None)
        else:
            self.states[entity][id] = state
        self._parsed[entity].pop(id, None)

    def _relink(self, entity: str, id: str, fields: Fields) -> None:
        stored = self.get(entity, id)
        for name, index in self._links[entity].items():
            if stored and (old := _key(stored.fields.get(name))):
                index[old].discard(id)
                if not index[old]:
                    del index[old]
            if new := _key(fields.get(name)):
                index.setdefault(new, set()).add(id)

    def look_up(self, entity: str, ids: Iterable[Any]) -> list[Fields | None]:
        """The fields of the records that links point at. Deals share them, so they stay parsed."""
        parsed = self._parsed[entity]
        return [
            (parsed.get(id) or self._parse(entity, id)) if id else None for id in map(_key, ids)
        ]

    def _parse(self, entity: str, id: str) -> Fields | None:
        record = self.get(entity, id)
        if record and not record.deleted:
            record.fields = self._parsed[entity][id] = {
                name: intern(value) if type(value) is str and len(value) < 32 else value
                for name, value in record.fields.items()
            }
        for _ in range(MAX_HOPS):
            if record and record.merged_into:
                self._absorbed[entity].setdefault(record.merged_into, set()).add(id)
                record = self.get(entity, record.merged_into)
        return record.fields if record and not record.deleted else None

    def pointing_at(self, table: str, deal: str) -> list[Fields]:
        """The fields of `table`'s records that point at a deal, in the order of their ids."""
        states = self.states[table]
        records = [Record.load(states[id]) for id in sorted(self._holders[table].get(deal, ()))]
        return [record.fields for record in records if not record.deleted]

    def deals_using(self, entity: str, id: str) -> Collection[str]:
        """The deals in this store whose features read a record."""
        if entity == DEAL:
            return [id] if id in self.states[DEAL] else []
        join = self.schema.joins.get(entity)
        if join is None:
            return []
        if join.backward:
            deal = _key((self.get(entity, id) or Record()).fields.get(join.field))
            return self.deals_using(DEAL, deal) if deal else []
        names = (id, *self._absorbed[entity].get(id, ()))
        holders = [holder for name in names for holder in self._holders[entity].get(name, ())]
        if join.parent == DEAL:
            return holders
        return {deal for holder in holders for deal in self.deals_using(join.parent, holder)}

    def _repointed(self, id: str, deal: Record) -> Iterator[Event]:
        """Patches that move a merged deal's leads and line items to its successor."""
        for join in self.schema.joins.values():
            for holder in self._holders[join.table].get(id, ()) if join.backward else ():
                record = Record.load(self.states[join.table][holder])
                linked = record.patched.get(join.field) or record.whole
                if deal.whole and linked and linked < deal.whole:
                    yield event_at(
                        deal.whole, join.table, holder, "patch", {join.field: deal.merged_into}
                    )

    def unmatched(self) -> dict[str, dict[str, int]]:
        """For each link, as `table.field`: the ids that no record has, with their counts."""
        found = {}
        for join in self.schema.joins.values():
            holder, target = (join.table, DEAL) if join.backward else (join.parent, join.table)
            index, known = self._holders[join.table], self.states[target]
            if counts := {id: len(ids) for id, ids in index.items() if id not in known}:
                found[f"{holder}.{join.field}"] = counts
        return found


def _key(link: Any) -> str | None:
    """A link that was stored before the config declared it may be a number, or no id at all."""
    return link if type(link) is str else str(link) if type(link) is int else None
