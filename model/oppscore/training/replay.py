"""History played back through the serving code, to see deals as they stood on past days."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import floor, inf, isnan
from operator import itemgetter

from oppscore.crm.events import UNDATED, Event
from oppscore.crm.records import Record
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.store import Store
from oppscore.features.facts import Batch
from oppscore.training.gaps import GUESSED, Closings, Openings
from oppscore.training.lifecycles import Lifecycle, days, lifecycle_of

_parse = Event.__pydantic_validator__.validate_json


class Replay:
    """`store` holds every record as it ended up, and `batches` goes back in time.

    What history does not cover is filled in from a record's first whole version, which may be a
    much later export. `hindsight` names those fields, as (table, field), for the leak guard.
    """

    def __init__(self, schema: Schema, events: Iterable[Event]) -> None:
        self.schema, self.store = schema, Store(schema)
        self.lives: dict[str, Lifecycle] = {}
        self.hindsight: set[tuple[str, str]] = set()
        self.end = 0.0  # The time of the newest event.
        self._starts: dict[str, float] = {}  # When the history of each deal that has one starts.
        self._deals: dict[str, list[bytes]] = {}
        self._related: list[tuple[float, str, str, bytes]] = []  # Each state, from its time on.
        logs = _logs(schema, events)
        self._absorb_deals(logs.pop(DEAL))
        for entity in schema.joins:
            self._absorb_related(entity, logs.pop(entity))
        self._related.sort(key=itemgetter(0))

    def open_days(self) -> dict[str, range]:
        """For each deal with a history, the days at whose end it was open."""
        return {
            id: range(floor(start), floor(min(life.closed, self.end)))
            for id, start in self._starts.items()
            if not isnan((life := self.lives[id]).closed)
        }

    def batches(
        self, wanted: Mapping[int, Sequence[str]]
    ) -> Iterator[tuple[int, list[str], Batch]]:
        """For each day, those of its wanted deals that were open at its end, as they stood then.

        Read each batch before asking for the next.
        """
        schema, store, related = self.schema, Store(self.schema), deque(self._related)
        last_wanted = {id: day for day in sorted(wanted) for id in wanted[day]}
        playing: dict[str, tuple[Record, deque[bytes]]] = {}
        for day in sorted(wanted):
            while related and related[0][0] < day + 1:
                store.put(*related.popleft()[1:])
            found = {}
            for id in wanted[day]:
                if id not in playing:
                    playing[id] = Record(), deque(self._deals[id])
                deal, coming = playing.pop(id) if last_wanted[id] == day else playing[id]
                while coming and days((event := _parse(coming[0])).time) < day + 1:
                    deal.apply(event, schema.tracked)
                    coming.popleft()
                if deal.exists and schema.outcome.of(deal.fields) is None:
                    found[id] = deal
            yield day, list(found), Batch(schema, store, list(found), list(found.values()), day)

    def _absorb_deals(self, logs: dict[str, list[bytes]]) -> None:
        schema, openings, closings = self.schema, Openings(), Closings()
        ending = {*schema.outcome.won, *schema.outcome.lost}
        for id, log in logs.items():
            events, times = self._in_order(log)
            deal, turned = self._fold(events, times, ending)
            self.store.put(DEAL, id, deal.dump())
            if not deal.exists:
                continue
            life = self.lives[id] = lifecycle_of(schema, deal, turned)
            closings.note(id, life, turned, deal.history.get(schema.roles.stage or "", []))
            if len(events) > 1 and times[-1]:
                first = times.count(0)  # Undated rows come before it.
                opening = openings.fill(events, events[first].time, inf, ending)
                self._starts[id] = times[first]
                self._deals[id] = [*map(Event.dump, opening), *log[first:]]
        self.hindsight |= {(DEAL, name) for name in openings.guessed()}
        for id, closed in closings.found():
            self.lives[id] = self.lives[id]._replace(closed=closed)

    def _fold(
        self, events: list[Event], times: list[float], ending: set[str]
    ) -> tuple[Record, float | None]:
        """A deal as it ended up, and when it was seen to close, if it was."""
        deal, turned, closed, tracked = Record(), None, False, self.schema.tracked
        for event, time in zip(events, times, strict=True):
            was_open = not closed and (deal.whole is not None or event.op == "patch")
            if not ending.isdisjoint(deal.apply(event, tracked)):
                closed, before = self.schema.outcome.of(deal.fields) is not None, closed
                turned = turned if closed == before else time if was_open and time else None
        return deal, turned

    def _absorb_related(self, entity: str, logs: dict[str, list[bytes]]) -> None:
        openings = Openings()
        # Only a log can tell a line item that was added late from one that was exported late.
        logged = sum(len(log) > 1 for log in logs.values()) > GUESSED * len(logs)
        added = logged and self.schema.joins[entity].backward
        trusted = inf if added else min(self._starts.values(), default=inf)
        for id, log in logs.items():
            events, times = self._in_order(log)
            opening = openings.fill(events, UNDATED, trusted) if self._starts else []
            record = Record()
            for event, time in zip(opening + events, [0] * len(opening) + times, strict=True):
                if (record.apply(event) or record.deleted) and self._starts:
                    self._related.append((time, entity, id, record.dump()))
            self.store.put(entity, id, record.dump())
        self.hindsight |= {(entity, name) for name in openings.guessed()}

    def _in_order(self, log: list[bytes]) -> tuple[list[Event], list[float]]:
        """A record's events and their times. The log is put in the same order."""
        events = list(map(_parse, log))
        keys = [(days(event.time), event.seq or ()) for event in events]
        if keys != sorted(keys):
            order = sorted(range(len(log)), key=keys.__getitem__)
            events, log[:] = [events[i] for i in order], [log[i] for i in order]
            keys.sort()
        self.end = max(self.end, keys[-1][0])
        return events, [time for time, _ in keys]


def _logs(schema: Schema, events: Iterable[Event]) -> dict[str, dict[str, list[bytes]]]:
    """Each record's events, as bytes: a million of them as objects would take a gigabyte."""
    logs: dict[str, dict[str, list[bytes]]] = {table: defaultdict(list) for table in schema.tables}
    merges = []
    for event in events:
        if event.op == "merge" and event.into:
            merges.append((event.entity, event.id, event.into))
        else:
            logs[event.entity][event.id].append(event.dump())
    for entity, id, into in merges:
        for event in map(_parse, logs[entity].pop(id, ())):
            if event.op != "delete":
                logs[entity][into].append(event.model_copy(update={"id": into}).dump())
    return logs
