"""The processor: events and a time in, scores and changed state out. It does no I/O."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain

import orjson

from oppscore.crm.events import Event
from oppscore.crm.records import MAX_RECORD_BYTES, Record
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.store import Store
from oppscore.crm.values import day_of
from oppscore.scoring.model import Model
from oppscore.scoring.scorer import Scorer, status_of
from oppscore.scoring.settings import ScoringSettings, WritebackSettings
from oppscore.stream.outbox import DAY, Outbox, Trigger

CHUNK = 256  # Deals scored together: enough to share the fixed costs, few enough to stay in cache.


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
        # Deals to rescore, with the table that asked. The newest go first, so that a small
        # account's change does not wait behind a large one's, or behind a sweep.
        self._waiting: dict[str, str | None] = {}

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
            self._waiting.setdefault(id)
        else:
            before = self.store.deals_using(entity, id)
            self.store.put(entity, id, state)
            self._queue(entity, id, before)

    def forget(self, ids: Iterable[str]) -> None:
        for id in list(ids):
            self.store.put(DEAL, id, None)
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
        work: list[tuple[str, list[Event], str | None]] = [
            (id, changes, self._waiting.pop(id, None)) for id, changes in edits.items()
        ]
        for _ in range(min(backlog, len(self._waiting))):
            id, table = self._waiting.popitem()
            if id in self.store.states[DEAL]:
                work.append((id, [], table))
        for start in range(0, len(work), CHUNK):
            self._change_deals(work[start : start + CHUNK], outbox, results)
        return results

    def _change_related(self, entity: str, id: str, events: list[Event], results: Results) -> None:
        before = self.store.deals_using(entity, id)
        record, _ = self._apply(entity, id, events, results)
        if self._save(entity, id, record, results):
            self._queue(entity, id, before)

    def _change_deals(
        self, work: list[tuple[str, list[Event], str | None]], outbox: Outbox, results: Results
    ) -> None:
        open_deals: list[tuple[str, Record, list[Event], Trigger]] = []
        for id, events, table in work:
            deal, changed = self._apply(DEAL, id, events, results)
            trigger: Trigger = changed if changed or (events and not table) else table
            status = status_of(deal, self._schema)
            if deal.merged_into:
                results.follow_ups += self.store.repointed(id, deal)
            if status == "scored":
                open_deals.append((id, deal, events, trigger))
            elif (
                outbox.offer(id, deal, self._scorer.unscored(id, deal, status), trigger)
                if status
                else outbox.retract(id, deal)
            ) or events:
                self._save(DEAL, id, deal, results)
            elif deal.memo and outbox.today - deal.memo[DAY] > self._scoring.horizon_days:
                self._retire(id, deal, results)
        if open_deals:
            ids, deals, _, _ = zip(*open_deals, strict=True)
            scores = self._scorer.score(ids, deals, outbox.today)
            results.missing.update(chain.from_iterable([score["missing"] for score in scores]))
            for (id, deal, events, trigger), score in zip(open_deals, scores, strict=True):
                if outbox.offer(id, deal, score, trigger) or events:
                    self._save(DEAL, id, deal, results)

    def _apply(
        self, entity: str, id: str, events: list[Event], results: Results
    ) -> tuple[Record, list[str]]:
        """A record with its events applied, and the fields that they changed."""
        store = self.store
        state = store.states[entity].get(id, b"")
        record = Record.load(state) if state else Record()
        if not events:
            return record, []
        links = store.links(entity, record)
        tracked = self._schema.tracked if entity == DEAL else ()
        changed: list[str] = []
        size = len(state)
        for event in events:
            if record.merged_into or event.op == "merge":
                results.follow_ups += record.hand_over(event)
            # An upper bound, since fields are also stored by name with their stamps and history.
            size += 3 * len(orjson.dumps(event.fields)) + 400 * len(event.fields or ())
            if size > MAX_RECORD_BYTES:
                trial = Record.load(record.dump())
                trial.apply(event, tracked)
                if (size := len(trial.dump())) > MAX_RECORD_BYTES:
                    reason = f"The record would pass the limit of {MAX_RECORD_BYTES:,} bytes."
                    results.refused.append((event, reason))
                    continue
            changed += record.apply(event, tracked)
        store.relink(entity, id, links, store.links(entity, record))
        return record, changed if len(events) == 1 else list(dict.fromkeys(changed))

    def _save(self, entity: str, id: str, record: Record, results: Results) -> bool:
        state = record.dump()
        if state == self.store.states[entity].get(id):
            return False
        self.store.write(entity, id, state)
        results.states.append((entity, id, state))
        return True

    def _retire(self, id: str, deal: Record, results: Results) -> None:
        """Free a long-closed deal's memory. Its outcome moves to where training finds it."""
        if deal.whole is not None:
            results.retired.append((id, None if deal.deleted else self.store.states[DEAL][id]))
        self.store.put(DEAL, id, None)
        results.states.append((DEAL, id, None))

    def _queue(self, entity: str, id: str, before: Iterable[str]) -> None:
        """Queue the deals that used a related record before its change, and those that do now."""
        for deal in {*before, *self.store.deals_using(entity, id)}:
            self._waiting.pop(deal, None)
            self._waiting[deal] = entity
