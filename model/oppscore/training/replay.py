"""History played back through the serving code, to see deals as they stood on past days."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from math import floor, inf, isnan
from operator import itemgetter
from typing import Any

from oppscore.crm.events import UNDATED, Event
from oppscore.crm.records import Record
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.store import Store
from oppscore.crm.values import DAY
from oppscore.features.facts import Batch
from oppscore.training.lives import Life, days, life_of

GUESSED = 0.02  # A field guessed for more of its table's records than this is hindsight.
PURE = 0.98  # A stage closes deals if this share of those in it have one outcome.

_parse = Event.__pydantic_validator__.validate_json


class Replay:
    """`store` holds every record as it ended up, and `batches` goes back in time.

    What history does not cover is filled in from a record's first whole version, which may be a
    much later export. `hindsight` names those fields, as (table, field), for the leak guard.
    """

    def __init__(self, schema: Schema, events: Iterable[Event]) -> None:
        self.schema, self.store = schema, Store(schema)
        self.lives: dict[str, Life] = {}
        self.hindsight: set[tuple[str, str]] = set()
        self.end = 0.0  # The time of the newest event.
        self._starts: dict[str, float] = {}  # When the history of each deal that has one starts.
        self._deals: dict[str, list[bytes]] = {}
        self._related: list[tuple[float, bytes]] = []
        logs = _logs(schema, events)
        for entity in (DEAL, *schema.joins):
            self._absorb(entity, logs.pop(entity))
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
        playing: dict[str, tuple[Record, deque[Event]]] = {}
        for day in sorted(wanted):
            while related and related[0][0] < day + 1:
                store.apply(_parse(related.popleft()[1]))
            found = {}
            for id in wanted[day]:
                if id not in playing:
                    playing[id] = Record(), deque(map(_parse, self._deals[id]))
                deal, coming = playing.pop(id) if last_wanted[id] == day else playing[id]
                while coming and coming[0].time.timestamp() < (day + 1) * DAY:
                    deal.apply(coming.popleft(), schema.tracked)
                if deal.exists and schema.outcome.of(deal.fields) is None:
                    found[id] = deal
            yield day, list(found), Batch(schema, store, list(found), list(found.values()), day)

    def _absorb(self, entity: str, logs: dict[str, list[bytes]]) -> None:
        guesses, stages = _Guesses(), _Stages()
        logged = sum(len(log) > 1 for log in logs.values()) > GUESSED * len(logs)
        # A record whose first version is from before `trusted` has a history from its start.
        # Only a log can tell a line item that was added late from one that was exported late.
        added = entity != DEAL and self.schema.joins[entity].backward and logged
        trusted = inf if added else min(self._starts.values(), default=inf)
        for id, log in logs.items():
            events = list(map(_parse, log))
            if len(log) > 1:
                order = sorted(range(len(log)), key=lambda i: (events[i].time, events[i].seq or ()))
                events, log[:] = [events[i] for i in order], [log[i] for i in order]
            self.end = max(self.end, days(events[-1].time))
            if entity == DEAL:
                self._absorb_deal(id, events, log, guesses, stages)
            else:
                self._absorb_related(events, log, guesses, trusted)
        self.hindsight |= {(entity, name) for name in guesses.fields()}
        for id, closed in stages.closings():
            self.lives[id] = self.lives[id]._replace(closed=closed)

    def _absorb_deal(
        self, id: str, events: list[Event], log: list[bytes], guesses: "_Guesses", stages: "_Stages"
    ) -> None:
        schema, deal, turned, closed = self.schema, Record(), None, False
        for event in events:
            was_open = not closed and (deal.whole is not None or event.op == "patch")
            deal.apply(event, schema.tracked)
            if closed != (closed := schema.outcome.of(deal.fields) is not None):
                turned = days(event.time) if was_open and event.time != UNDATED else None
        self.store.put(DEAL, id, deal.dump())
        if not deal.exists:
            return
        life = self.lives[id] = life_of(schema, deal, turned)
        stages.note(id, life, turned, deal.history.get(schema.roles.stage or "", []))
        dated = [event for event in events if event.time != UNDATED]
        if len(events) > 1 and dated:
            ending = {*schema.outcome.won, *schema.outcome.lost}
            opening = guesses.opening(events, dated[0].time, inf, ending)
            self._starts[id] = days(dated[0].time)
            self._deals[id] = [*opening, *log[-len(dated) :]]

    def _absorb_related(
        self, events: list[Event], log: list[bytes], guesses: "_Guesses", trusted: float
    ) -> None:
        first, record = events[0], Record()
        for event in events:
            record.apply(event)
        self.store.put(first.entity, first.id, record.dump())
        if self._starts:
            self._related += [(-inf, raw) for raw in guesses.opening(events, UNDATED, trusted)]
            self._related += [(days(e.time), raw) for e, raw in zip(events, log, strict=True)]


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


class _Guesses:
    """Fills in how records began, and counts the fields for which that was a guess."""

    def __init__(self) -> None:
        self._records = 0
        self._patched: set[str] = set()
        self._assumed: Counter[str] = Counter()  # Taken never to have changed.
        self._unknown: Counter[str] = Counter()  # Changed, and from what nobody says.

    def opening(
        self, events: list[Event], time: datetime, trusted: float, ending: Iterable[str] = ()
    ) -> list[bytes]:
        """The upsert that a record's history lacks, if it does."""
        self._records += 1
        first = events[0]
        whole = next((event for event in events if event.op == "upsert"), None)
        if whole is None or (whole is first and 0 < days(first.time) <= trusted):
            return []
        earlier = [event for event in events[: events.index(whole)] if event.op == "patch"]
        changed = {name for event in earlier for name in event.fields or ()}
        initial = {name for e in earlier if e.time == first.time for name in e.fields or ()}
        hidden = {*changed, *ending}
        fields = {name: value for name, value in (whole.fields or {}).items() if name not in hidden}
        self._patched |= changed
        self._assumed.update(fields.keys())
        self._unknown.update(changed - initial if first.entity == DEAL else changed)
        if whole.time == time == UNDATED:
            return []
        return [whole.model_copy(update={"time": time, "seq": None, "fields": fields}).dump()]

    def fields(self) -> set[str]:
        """A field that the history tracks, and that did not change, is no guess."""
        untracked = {name: n for name, n in self._assumed.items() if name not in self._patched}
        guessed = self._unknown + Counter(untracked)
        return {name for name, count in guessed.items() if count > GUESSED * self._records}


class _Stages:
    """Where history tracks the stage but not the outcome's field, a last stage marks the close."""

    def __init__(self) -> None:
        self._outcomes: dict[str, Counter[bool | None]] = defaultdict(Counter)
        self._entered: list[tuple[str, str, float]] = []

    def note(self, id: str, life: Life, turned: float | None, seen: list[Any]) -> None:
        if not seen:
            return
        stage = seen[-1][1]
        self._outcomes[stage][life.won] += 1
        others = [place for place, (_, value) in enumerate(seen) if value != stage]
        if life.won is not None and len(seen) > 1:
            entered = seen[max(others, default=-1) + 1][0][0] / DAY
            if entered:
                self._entered.append((id, stage, min(entered, turned or inf)))

    def closings(self) -> Iterator[tuple[str, float]]:
        closing = {
            stage
            for stage, counts in self._outcomes.items()
            if max(counts[True], counts[False]) >= PURE * counts.total()
        }
        return ((id, time) for id, stage, time in self._entered if stage in closing)
