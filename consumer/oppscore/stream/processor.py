"""The processor: events and a time in, scores and changed state out. It has no client or clock."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import compress

import numpy as np

from oppscore.crm.arrays import Flags, Indexes, distinct
from oppscore.crm.cells import AHEAD
from oppscore.crm.changes import Changes
from oppscore.crm.events import Event, PlainEvent
from oppscore.crm.reading import DELETED, MERGED
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.state import GONE, OPEN, State
from oppscore.crm.values import DAY, day_of
from oppscore.features.builder import Deals
from oppscore.scoring.model import Model
from oppscore.scoring.scorer import CHUNK, Scorer
from oppscore.scoring.settings import ScoringSettings, WritebackSettings
from oppscore.stream import limits
from oppscore.stream.changelog import Changelog, Writes
from oppscore.stream.outbox import Messages, Outbox, Triggers
from oppscore.stream.waiting import SWEEP, Waiting, related


@dataclass
class Results:
    """One batch's effects. They must be committed together, or the processor thrown away."""

    scores: Messages = field(default_factory=list)
    writebacks: Messages = field(default_factory=list)
    state: Writes = field(default_factory=Writes)
    follow_ups: list[Event] = field(default_factory=list)
    refused: list[tuple[int, str]] = field(default_factory=list)  # A place in the events, and why.
    applied: int = 0
    ahead: list[Event] = field(default_factory=list)  # Applied, though dated in the future.
    newest: dict[str, float] = field(default_factory=dict)  # By table, the last event's time.
    missing: Counter[str] = field(default_factory=Counter)


class Processor:
    def __init__(
        self,
        schema: Schema,
        model: Model,
        scoring: ScoringSettings,
        writeback: WritebackSettings,
        state: State | None = None,
    ) -> None:
        self.state = state or State(schema, keep_past=False)
        self._scoring, self._scorer = scoring, Scorer(model, self.state, scoring)
        self._changelog, self._outbox = (
            Changelog(self.state),
            Outbox(self.state, scoring, writeback),
        )
        self._waiting = Waiting()
        # Records to store afresh or to retire, besides the deals that wait: as (entity, ids).
        self._chores: list[tuple[str, list[str]]] = []
        self._owns: Callable[[list[str]], Flags] = lambda ids: np.ones(len(ids), bool)
        self._today: int | None = None  # The day of the last sweep.

    @property
    def model(self) -> Model:
        return self._scorer.model

    @property
    def waiting(self) -> int:
        return self._waiting.size + sum(len(ids) for _, ids in self._chores)

    def use(self, model: Model) -> None:
        self._scorer = Scorer(model, self.state, self._scoring)
        self._waiting.push(self.state.deals.rows(), SWEEP)

    def own(self, owns: Callable[[list[str]], Flags], *, lost: bool) -> None:
        """Say which ids are this instance's from now on. If it `lost` any, it forgets them."""
        if lost:
            self._waiting.take(self._changelog.forget(owns))
        self._owns, self._chores, self._today = owns, [], None

    def restore(self, entity: str, ids: Sequence[str], stored: Sequence[bytes | None]) -> None:
        """Take stored records. Rescoring what they affect publishes only what turns out to differ,
        which makes good any rescore that a crash cut short."""
        if entity == DEAL:
            rows = self._changelog.restore(entity, ids, stored)
            self._rescore(entity, np.append(rows, self.state.deals.survivors(rows)), SWEEP)
        elif entity in self.state.tables:
            rescore = self._watch(entity, self.state.tables[entity].find(ids))
            rescore(self._changelog.restore(entity, ids, stored))

    def restore_retired(
        self, entity: str, ids: Sequence[str], stored: Sequence[bytes | None]
    ) -> None:
        if entity in self.state.tables:
            self._changelog.restore_retired(entity, ids, stored)

    def handle(
        self,
        events: Iterable[Event | PlainEvent | None],
        now: datetime,
        backlog: int = 0,
    ) -> Results:
        """Apply normalized events and score their deals, then up to `backlog` waiting deals.

        None stands for a message that is not applied.
        """
        results, batch = Results(), self.state.changes_of(events)
        if day_of(now) != self._today:
            self._sweep(day_of(now))
        for entity in sorted(batch, key=DEAL.__eq__):  # Deals last: they read the rest.
            self._change(*batch[entity], now, results)
        self._do_chores(backlog, results)
        rows, reasons = self._waiting.pop(backlog)
        unedited = np.zeros((len(rows), 1 + len(self.state.deals.fields.names)), bool)
        self._publish(rows, Triggers(unedited[:, 0], unedited[:, 1:], reasons), now, results)
        results.missing, self._scorer.missing = self._scorer.missing, Counter()
        if self.state.has_garbage:
            self.state.collect()
        return results

    def _sweep(self, today: int) -> None:
        """Once a day, and on taking partitions over, every record gets a look."""
        self._today, self._chores = today, []
        for entity, table in self.state.tables.items():
            ids = self._changelog.outdated(entity)
            if entity != DEAL:
                rows = table.rows()
                due = self._changelog.unsaved(entity, rows) | self._is_long_gone(entity, rows)
                ids += table.ids_of(rows[due])
            if ids := list(compress(ids, self._owns(ids))):
                self._chores.append((entity, ids))
        self._waiting.push(self.state.deals.rows(), SWEEP)

    def _do_chores(self, most: int, results: Results) -> None:
        # One lot at a time, since a recalled deal takes memory until it has been looked at.
        if self._chores and most and not self._waiting.size:
            entity, ids = self._chores.pop()
            self._chores += [(entity, ids[most:])] * (len(ids) > most)
            self._changelog.recall(entity, ids[:most])
            table = self.state.tables[entity]
            rows = table.find(ids[:most])
            if entity == DEAL:
                self._rescore(DEAL, rows, SWEEP)
            else:
                self._save_related(entity, rows[table.holds(rows)], results)

    def _is_long_gone(self, entity: str, rows: Indexes) -> np.ndarray:
        records = self.state.tables[entity].read(rows)
        horizon = ((self._today or 0) - self._scoring.horizon_days) * DAY
        gone: np.ndarray = (records.status == DELETED) & (records.summaries["whole_at"] < horizon)
        return gone

    def _change(self, changes: Changes, places: Indexes, now: datetime, results: Results) -> None:
        table, times = self.state.tables[entity := changes.fields.entity], changes.times
        self._changelog.recall_absent(entity, changes.ids)
        rows = table.ids.add(changes.ids)
        if (ahead := np.flatnonzero(changes.cells.data["kind"] == AHEAD)).size:
            results.ahead += changes.take(changes.cells.owners[ahead]).events()
        sizes = self._changelog.sizes(entity, rows)
        if refused := limits.oversized(self.state, changes, rows, sizes):
            results.refused += [(int(places[run]), limits.TOO_LARGE) for run in refused]
            kept = np.delete(np.arange(changes.size), refused)
            changes = changes.take(kept)
        results.applied, results.newest[entity] = results.applied + changes.size, times[-1]
        rows = distinct(rows)
        if entity != DEAL:
            rescore = self._watch(entity, rows)
            rescore(self._apply(changes, results))
            self._save_related(entity, rows, results)
            return
        before = table.read(rows, table.fields.names).values
        changed = self._apply(changes, results)
        after = table.read(rows, table.fields.names).values
        fields = (before != after) & ((before == before) | (after == after))
        reasons = self._waiting.take(rows)
        self._publish(rows, Triggers(np.ones(len(rows), bool), fields, reasons), now, results)
        survivors = table.survivors(changed)
        self._rescore(DEAL, survivors[survivors != changed], SWEEP)

    def _apply(self, changes: Changes, results: Results) -> Indexes:
        changed, follow_ups = self.state.apply(changes)
        self._changelog.touch(changes.fields.entity, changed)
        results.follow_ups += follow_ups
        return changed

    def _watch(self, entity: str, rows: Indexes) -> Callable[[Indexes], None]:
        """Before related records change, make the function that then queues their deals."""
        table, number = self.state.tables[entity], list(self.state.tables).index(entity)
        known = distinct(rows[table.holds(rows)])
        join = self.state.schema.joins.get(entity)
        # A line item may be about to leave its deal. An account cannot.
        left = self.state.deals_using(entity, known) if join and join.backward else known[:0]

        def rescore(changed: Indexes) -> None:
            self._waiting.push(left, related(number, arrived=False))
            new = ~np.isin(changed, known)
            self._rescore(entity, changed[new], related(number, arrived=True))
            self._rescore(entity, changed[~new], related(number, arrived=False))

        return rescore

    def _rescore(self, entity: str, rows: Indexes, reason: int) -> None:
        if len(rows):
            self._waiting.push(self.state.deals_using(entity, distinct(rows)), reason)

    def _save_related(self, entity: str, rows: Indexes, results: Results) -> None:
        gone, table = self._is_long_gone(entity, rows), self.state.tables[entity]
        self._changelog.retire(entity, rows[gone], results.state)
        self._changelog.save(entity, rows[~gone], table.ids_of(rows[~gone]), results.state)

    def _publish(self, rows: Indexes, triggers: Triggers, now: datetime, results: Results) -> None:
        for start in range(0, len(rows), CHUNK):
            some = slice(start, start + CHUNK)
            self._publish_some(rows[some], triggers.take(some), now, results)

    def _publish_some(
        self, rows: Indexes, triggers: Triggers, now: datetime, results: Results
    ) -> None:
        state, changelog, today = self.state, self._changelog, day_of(now)
        records = state.deals.read(rows, state.schema.outcome.fields)
        standing, ids = state.standing(records), state.deals.ids_of(rows)
        if (shown := standing != GONE).any():
            deals = Deals.of(state, rows[shown], today)
            drafts = self._scorer.score(deals, list(compress(ids, shown.tolist())))
            offered = self._outbox.offer(
                deals.rows, drafts, triggers.take(shown), self.model.id, now
            )
            results.scores += offered.scores
            results.writebacks += offered.writebacks
            changelog.touch(DEAL, deals.rows[offered.noted])
        # Every instance holds the merged deals, and only a change to one is its owner's to tell.
        merged = records.status == MERGED
        own = state.deals.holds(rows) & (~merged | changelog.unsaved(DEAL, rows))
        retracted = self._outbox.retract(rows[own & ~shown], today)
        results.scores += [(id, None) for id in state.deals.ids_of(retracted)]
        changelog.touch(DEAL, retracted)
        quiet = own & ~merged & (standing != OPEN) & self._outbox.is_past_horizon(rows, today)
        changelog.retire(DEAL, rows[quiet], results.state)
        changelog.save(DEAL, rows, ids, results.state)
