"""The processor: events and a time in, scores and changed state out. It does no I/O."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain

from oppscore.crm.events import Event
from oppscore.crm.records import MAX_RECORD_BYTES, Record, sealed
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.store import Store
from oppscore.crm.values import day_of
from oppscore.scoring.model import Model
from oppscore.scoring.scorer import Scorer, status_of
from oppscore.scoring.settings import ScoringSettings, WritebackSettings
from oppscore.stream.outbox import Outbox, Related, Trigger

# Deals scored together: enough to share the fixed costs, few enough to stay in cache.
CHUNK = 512
# Open deals that get edited stay parsed, up to this much state. Parsed, it is five times the size.
LIVE_BYTES = 128 << 20

_Work = tuple[str, list[Event], Related | None]  # A deal, its events, and why it was waiting.
_Edit = tuple[str, str, Record, bytes, list[str]]  # Entity, id, record, its body, changed fields.


@dataclass
class Results:
    """One batch's effects. They must be committed together, or the processor thrown away."""

    scores: list[tuple[str, bytes | None]]
    writebacks: list[tuple[str, bytes]]
    states: list[tuple[str, str, bytes | None]] = field(default_factory=list)
    retired: list[tuple[str, bytes | None]] = field(default_factory=list)
    follow_ups: list[Event] = field(default_factory=list)
    refused: list[tuple[Event, str]] = field(default_factory=list)
    missing: Counter[str] = field(default_factory=Counter)


class Processor:
    def __init__(
        self,
        schema: Schema,
        model: Model,
        scoring: ScoringSettings,
        writeback: WritebackSettings,
    ) -> None:
        self.store = Store(schema)
        self._schema, self._scoring, self._writeback = schema, scoring, writeback
        self._scorer = Scorer(model, self.store, scoring)
        self._today: int | None = None
        self._live: dict[str, Record] = {}  # Always equal to their states in the store.
        # Deals to rescore, with what asked for it. The newest go first, so that a small
        # account's change does not wait behind a large one's, or behind a sweep.
        self._waiting: dict[str, Related | None] = {}

    @property
    def model(self) -> Model:
        return self._scorer.model

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def use(self, model: Model) -> None:
        self._scorer = Scorer(model, self.store, self._scoring)
        self.rescore_all()

    def rescore_all(self) -> None:
        self._waiting = dict.fromkeys(self.store.states[DEAL]) | self._waiting

    def restore(self, entity: str, id: str, state: bytes | None) -> None:
        """Take a stored record. Rescoring what it affects publishes only what turns out to differ,
        which makes good any rescore that a crash cut short."""
        if entity not in self.store.states or self.store.states[entity].get(id) == state:
            return
        if entity == DEAL:
            self.store.put(entity, id, state)
            self._live.pop(id, None)
            self._waiting.setdefault(id)
        else:
            before = self._users(entity, id)
            self.store.put(entity, id, state)
            self._queue(entity, id, before)

    def forget(self, ids: Iterable[str]) -> None:
        for id in list(ids):
            self.store.put(DEAL, id, None)
            self._live.pop(id, None)
            self._waiting.pop(id, None)

    def handle(self, events: Iterable[Event], now: datetime, backlog: int = 0) -> Results:
        """Apply admitted events and score their deals, then up to `backlog` waiting deals."""
        today = day_of(now)
        if today != self._today:
            self._today = today
            self.rescore_all()
        outbox = Outbox(now, today, self._scoring, self._writeback)
        results = Results(outbox.scores, outbox.writebacks)
        related: dict[tuple[str, str], list[Event]] = {}
        edits: dict[str, list[Event]] = {}
        for event in events:
            if event.entity == DEAL:
                edits.setdefault(event.id, []).append(event)
            else:
                related.setdefault((event.entity, event.id), []).append(event)
        for (entity, id), changes in related.items():
            self._change_related(entity, id, changes, results)
        work: list[_Work] = [
            (id, changes, self._waiting.pop(id, None)) for id, changes in edits.items()
        ]
        for _ in range(min(backlog, len(self._waiting))):
            id, related_change = self._waiting.popitem()
            if id in self.store.states[DEAL]:
                work.append((id, [], related_change))
        for start in range(0, len(work), CHUNK):
            self._change_deals(work[start : start + CHUNK], outbox, results)
        return results

    def _change_related(self, entity: str, id: str, events: list[Event], results: Results) -> None:
        before = self._users(entity, id)
        record = self.store.get(entity, id) or Record()
        if self._save(self._edit(entity, id, record, events, results), results):
            self._queue(entity, id, before)

    def _change_deals(self, work: list[_Work], outbox: Outbox, results: Results) -> None:
        edits: list[_Edit] = []
        triggers: list[Trigger] = []
        for id, events, related in work:
            deal = self._live.get(id) or self.store.get(DEAL, id) or Record()
            edit = _, _, deal, body, changed = self._edit(DEAL, id, deal, events, results)
            trigger = changed if changed or (events and not related) else related
            status = status_of(deal, self._schema)
            if status == "scored":
                edits.append(edit)
                triggers.append(trigger)
                if events and len(self._live) * len(body) < LIVE_BYTES:
                    self._live[id] = deal
                continue
            self._live.pop(id, None)
            if status:
                outbox.offer(id, deal, self._scorer.unscored(id, deal, status), trigger)
            else:
                outbox.retract(id, deal)
            if not self._save(edit, results) and outbox.is_past_horizon(deal):
                self._retire(id, deal, results)
        if edits:
            _, ids, deals, _, _ = zip(*edits, strict=True)
            scores = self._scorer.score(ids, deals, outbox.today)
            results.missing.update(chain.from_iterable([score["missing"] for score in scores]))
            for id, deal, edit, score, trigger in zip(
                ids, deals, edits, scores, triggers, strict=True
            ):
                outbox.offer(id, deal, score, trigger)
                self._save(edit, results)

    def _edit(
        self, entity: str, id: str, record: Record, events: list[Event], results: Results
    ) -> _Edit:
        changed, follow_ups = self.store.change(entity, id, record, events)
        body = record.body()  # Now, while the record is in the CPU's cache.
        if len(body) > MAX_RECORD_BYTES and events:
            self._live.pop(id, None)
            record = self.store.get(entity, id) or Record()
            return self._edit(entity, id, record, self._fitting(record, events, results), results)
        results.follow_ups += follow_ups
        if len(events) > 1:
            changed = list(dict.fromkeys(changed))
        return entity, id, record, body, changed

    def _fitting(self, record: Record, events: list[Event], results: Results) -> list[Event]:
        """Refuse the events that would make a record too large for its topic."""
        state, fitting = record.dump(), []
        for event in events:
            trial = Record.load(state)
            self.store.change(event.entity, event.id, trial, [event])
            if len(trial.body()) > MAX_RECORD_BYTES:
                reason = f"The record would pass the limit of {MAX_RECORD_BYTES:,} bytes."
                results.refused.append((event, reason))
            else:
                state = trial.dump()
                fitting.append(event)
        return fitting

    def _save(self, edit: _Edit, results: Results) -> bool:
        entity, id, record, body, changed = edit
        state = sealed(body, record.memo)
        if not changed and state == self.store.states[entity].get(id):
            return False
        self.store.save(entity, id, record, state, changed)
        results.states.append((entity, id, state))
        return True

    def _retire(self, id: str, deal: Record, results: Results) -> None:
        """Free a long-closed deal's memory. Its outcome moves to where training finds it."""
        if deal.whole is not None:
            results.retired.append((id, None if deal.deleted else self.store.states[DEAL][id]))
        else:
            results.scores.append((id, None))  # Its `incomplete` has nothing behind it any more.
        self.store.put(DEAL, id, None)
        results.states.append((DEAL, id, None))

    def _users(self, entity: str, id: str) -> Collection[str] | None:
        """The deals that use a related record; None if it has yet to arrive."""
        return self.store.deals_using(entity, id) if id in self.store.states[entity] else None

    def _queue(self, entity: str, id: str, before: Collection[str] | None) -> None:
        """Queue the deals that used a related record before its change, and those that do now."""
        change = Related(entity, arrived=before is None)
        for deal in {*(before or ()), *self.store.deals_using(entity, id)}:
            self._waiting.pop(deal, None)
            self._waiting[deal] = change
