"""The processor: events and a time in, scores and changed state out. It has no client or clock."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from itertools import chain

import numpy as np

from oppscore.crm.arrays import Indexes, distinct
from oppscore.crm.changes import Changes
from oppscore.crm.events import Event, PlainEvent
from oppscore.crm.labels import UnknownLabels
from oppscore.crm.records import Stored
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.state import State
from oppscore.crm.values import day_of
from oppscore.features.measures import TRACK_RECORDS
from oppscore.scoring.model import Model
from oppscore.scoring.scorer import Scorer
from oppscore.scoring.settings import ScoringSettings, WritebackSettings
from oppscore.stream import limits
from oppscore.stream.archive import Owns
from oppscore.stream.causes import Triggers
from oppscore.stream.changelog import Changelog
from oppscore.stream.children import Children
from oppscore.stream.chores import Chores
from oppscore.stream.closed_deals import CLOSED_DEAL, ClosedDeals
from oppscore.stream.neighbours import Neighbours
from oppscore.stream.outbox import Outbox
from oppscore.stream.placement import Placement
from oppscore.stream.publisher import Publisher
from oppscore.stream.rescores import Rescores
from oppscore.stream.results import Results, Writes
from oppscore.stream.waiting import SWEEP, UNSURE, Waiting
from oppscore.stream.writebacks import Writebacks
from oppscore.transport.partitioner import Partitioner


class Processor:
    """Until it is told which ids it owns, it has the whole CRM, with the child rows in memory."""

    def __init__(
        self,
        schema: Schema,
        model: Model,
        scoring: ScoringSettings,
        writeback: WritebackSettings,
        state: State | None = None,
    ) -> None:
        self.state = state = state or State(schema, keep_past=False)
        self._scoring, self._outbox = scoring, Outbox(state, scoring)
        self._changelog, self._waiting = Changelog(state), Waiting()
        self._chores, self._rescores = (
            Chores(state, self._changelog),
            Rescores(state, self._waiting),
        )
        self._placement, self._children = Placement(state), Children(state)
        self._neighbours = Neighbours(state, self._rescores)
        self._closed_deals = ClosedDeals(state, self._neighbours)
        self.writebacks = (
            Writebacks(state, self._changelog, scoring, writeback) if writeback.enabled else None
        )
        self._owns: Owns = lambda ids: np.ones(len(ids), bool)
        self._placed: Collection[str] = ()  # The tables whose rows go to their deal's partition.
        self._today: int | None = None  # The day of the last sweep.
        self.use(model)

    @property
    def model(self) -> Model:
        return self._publisher.scorer.model

    @property
    def waiting(self) -> int:
        return self._waiting.size + self._chores.size + self._placement.waiting

    @property
    def postponed(self) -> int:
        """Accounts and owners whose deals wait for a pause in the closes."""
        return self._neighbours.size

    @property
    def unmoved(self) -> int:
        """Child rows that are still in the related topic. Scores would lack them."""
        return self._placement.unmoved

    def use(self, model: Model) -> None:
        scorer = Scorer(model, self.state, self._scoring)
        self._publisher = Publisher(
            scorer,
            self._outbox,
            self._changelog,
            self._children,
            self._closed_deals,
            self.writebacks,
        )
        self._labels = UnknownLabels(self.state.schema, model.card.labels)
        self._outbox.use(scorer)
        if self.writebacks:
            self.writebacks.use(model)
        self._neighbours.fields = {
            c.field for c in model.card.columns if c.measure in TRACK_RECORDS
        }
        self._waiting.push(self.state.deals.rows(), SWEEP)

    def set_edition(self, edition: int) -> None:
        """Scores that were published in another edition count as never published."""
        self._outbox.edition = edition

    def own(self, owns: Owns, *, lost: bool, partitioner: Partitioner | None = None) -> None:
        """Say which ids are this instance's from now on. If it `lost` any, it forgets them."""
        if lost:
            self._waiting.take(deals := self._changelog.forget(owns))
            self._children.forget(deals, owns)
            self._placement.forget(owns)
        self._owns, self._placed, self._today = owns, self.state.schema.children, None
        if self.writebacks:
            self.writebacks.own(owns, partitioner or Partitioner(1))

    def restore(self, entity: str, stored: Stored, now: datetime | None = None) -> None:
        """Take stored records, which with `now` have just been written. Rescoring what they affect
        publishes only what turns out to differ, and so ends a rescore that a crash cut short."""
        if entity == DEAL:
            rows = self._changelog.restore(entity, stored.ids, stored.records)
            self._children.unload(rows)
            self._rescores.of(DEAL, rows, UNSURE)
            self._follow_merges(rows)
        elif entity == CLOSED_DEAL:
            self._closed_deals.restore(stored, now.timestamp() if now else None)
        elif entity in self._placed:
            self._placement.restore_unmoved(entity, stored.ids, stored.records)
        elif entity in self.state.tables:
            rescore = self._rescores.watch(entity, self.state.tables[entity].find(stored.ids))
            rescore(rows := self._changelog.restore(entity, stored.ids, stored.records))
            self._neighbours.follow_merges(entity, rows)

    def restore_retired(self, entity: str, stored: Stored) -> None:
        if entity in self._placed:
            self._placement.restore(entity, stored)
        elif entity in self.state.tables:
            self._changelog.restore_retired(entity, stored)
        if entity == DEAL:
            self._closed_deals.restore_retired(stored)

    def restore_children(self, entity: str, stored: Stored, now: datetime | None) -> None:
        """Take copies of child rows. With `now` they are news, which the next batch scores."""
        if entity in self._placed:
            touched = self._children.restore(entity, stored)
            if now:
                self._rescores.at_once(entity, *touched, now.timestamp())

    def catch_up(self, most: int, now: datetime) -> Iterator[Results]:
        """End each restore with this. It brings up to date what an earlier version or config left
        on this instance's partitions, a lot at a time. Commit each before taking the next."""
        self._changelog.drop_retired()
        moves = self._placement.move(self._owns, most, self._horizon(now))
        for writes in chain(moves, self._closed_deals.catch_up(self._owns, most)):
            yield Results(state=writes)

    def handle(
        self,
        events: Iterable[Event | PlainEvent | None],
        now: datetime,
        backlog: int = 0,
        clock: float | None = None,
    ) -> Results:
        """Apply normalized events and score their deals, then up to `backlog` waiting deals.

        None stands for a message that is not applied. With a `clock`, in seconds, the neighbours of
        closed deals are postponed.
        """
        results, batch = Results(), self.state.changes_of(events)
        if day_of(now) != self._today:
            self._sweep(now, results)
        for entity in sorted(batch, key=DEAL.__eq__):  # Deals last: they read the rest.
            results.unknown_labels.update(self._labels.count(batch[entity][0]))
            if entity in self._placed:
                self._placement.change(*batch[entity], self._horizon(now), results)
            else:
                self._change(*batch[entity], now, results)
        self._do_chores(backlog, now, results)
        rows, reasons = self._waiting.pop(backlog)
        unedited = np.zeros((len(rows), 1 + len(self.state.deals.fields.names)), bool)
        if self.postponed:  # A close has already changed its neighbours' track records.
            reasons[reasons == SWEEP] |= self._rescores.reason(DEAL, arrived=False)
        triggers = Triggers(unedited[:, 0], unedited[:, 1:], reasons)
        self._publisher.publish(rows, triggers, now, results)
        self._neighbours.release(clock)
        if self.writebacks:
            self.writebacks.release(now, self._waiting.size, results)
        if self.state.has_garbage:
            self.state.collect()
        return results

    def store_again(self, deals: Indexes, writes: Writes) -> None:
        self._changelog.touch(DEAL, deals)
        self._changelog.save(DEAL, deals, self.state.deals.ids_of(deals), writes)

    def _horizon(self, now: datetime) -> float:
        return self._outbox.horizon(day_of(now))

    def _sweep(self, now: datetime, results: Results) -> None:
        """Once a day, and on taking partitions over, every record gets a look."""
        self._today = day_of(now)
        self._chores.plan(self._owns, self._horizon(now), results.state)
        self._placement.sweep()
        if self.writebacks:
            self.writebacks.recount(self._today)
        self._waiting.push(self.state.deals.rows(), SWEEP)

    def _do_chores(self, most: int, now: datetime, results: Results) -> None:
        self._placement.catch_up(most, self._horizon(now), results.state)
        # One lot at a time, since a recalled deal takes memory until it has been looked at.
        if self._chores.size and most and not self._waiting.size:
            entity, rows = self._chores.take(most, results.state)
            self._rescores.of(entity, rows, UNSURE)
            if entity != DEAL:
                self._changelog.save_related(entity, rows, self._horizon(now), results.state)

    def _change(self, changes: Changes, places: Indexes, now: datetime, results: Results) -> None:
        table = self.state.tables[entity := changes.fields.entity]
        rows = table.ids.add(changes.ids)
        self._changelog.recall_absent(entity, changes.ids, rows, results.state)
        sizes = self._changelog.sizes(entity, rows)
        changes = limits.admit(self.state, changes, rows, sizes, places, results)
        rows = distinct(rows)
        if entity != DEAL:
            rescore = self._rescores.watch(entity, rows)
            rescore(changed := self._apply(changes, results))
            self._neighbours.follow_merges(entity, changed)
            self._changelog.save_related(entity, rows, self._horizon(now), results.state)
            return
        before = table.read(rows, table.fields.names).values
        changed = self._apply(changes, results)
        after = table.read(rows, table.fields.names).values
        fields = (before != after) & ((before == before) | (after == after))
        triggers = Triggers(np.ones(len(rows), bool), fields, self._waiting.take(rows))
        self._publisher.publish(rows, triggers, now, results)
        self._follow_merges(changed)

    def _apply(self, changes: Changes, results: Results) -> Indexes:
        changed, follow_ups = self.state.apply(changes)
        self._changelog.touch(changes.fields.entity, changed)
        results.follow_ups += follow_ups
        return changed

    def _follow_merges(self, deals: Indexes) -> None:
        if len(merged := deals[self.state.deals.is_merged(deals)]):
            self._rescores.of(DEAL, self.state.deals.survivors(merged), UNSURE)
            self._placement.follow_merges(self.state.deals.ids_of(merged))
