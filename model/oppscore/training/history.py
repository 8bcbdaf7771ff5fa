"""All that exports, history and snapshots say about past deals, before anything is judged."""

import gc
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from math import ceil, floor, isfinite
from random import Random

import numpy as np

from oppscore.crm.events import Event
from oppscore.crm.records import Record
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.store import Store
from oppscore.crm.values import DAY
from oppscore.features.columns import Column, offered_columns
from oppscore.features.facts import Batch
from oppscore.training.lifecycles import Lifecycle, days, lifecycle_of
from oppscore.training.replay import Replay
from oppscore.training.table import Table, key

ROWS_A_DEAL = 3  # On average. More add little, since a deal's rows share one outcome.
MAX_ROWS = 60_000  # Above this a deal gets fewer rows, but never none.
_BATCH = 10_000
_SHARED = 5  # Days.

Snapshots = Iterable[tuple[datetime, Store]]


@dataclass(frozen=True)
class TrainingHistory:
    """A row's weight is the share of the open pipeline that it stands for."""

    schema: Schema
    lives: dict[str, Lifecycle]
    latest: Table  # Each deal as last seen. For a closed deal, that is after the close.
    replayed: Table  # Deals as they stood while open, but for the fields in `hindsight`.
    snapped: Table  # Deals exactly as they stood while open.
    hindsight: set[tuple[str, str]]
    tracked: set[str]  # The deals that have a history.
    unmatched: dict[str, dict[str, int]]
    end: float

    def without(self, ids: Collection[str]) -> "TrainingHistory":
        """As if these deals had never been."""
        lives = {id: self.lives[id] for id in self.lives.keys() - set(ids)} if ids else self.lives
        tables = (self.latest, self.replayed, self.snapped)
        latest, replayed, snapped = (table.where(lives.__contains__) for table in tables)
        tracked = self.tracked & lives.keys()
        return replace(
            self, lives=lives, latest=latest, replayed=replayed, snapped=snapped, tracked=tracked
        )


def read_history(
    schema: Schema,
    events: Iterable[Event],
    snapshots: Snapshots = (),
    *,
    also: Sequence[Column] = (),
    seed: int = 0,
) -> TrainingHistory:
    """`also` adds columns that the config no longer offers, such as an older model's."""
    collecting = gc.isenabled()
    gc.disable()  # It would walk a million records again and again, and they hold no cycles.
    try:
        return history_of(Replay(schema, events), snapshots, also=also, seed=seed)
    finally:
        if collecting:
            gc.enable()


def history_of(
    replay: Replay, snapshots: Snapshots = (), *, also: Sequence[Column] = (), seed: int = 0
) -> TrainingHistory:
    offered = offered_columns(replay.schema)
    wanted = (*offered, *(column.emptiness() for column in offered), *also)
    columns = list({key(column): column for column in wanted}.values())
    random, spans = Random(seed), replay.open_days()
    replayed = Table.join(columns, _replayed(replay, spans, columns, random))
    sights = SnapshotSampler(replay, columns, random)
    for time, store in snapshots:
        sights.add(days(time), store)
    lives = {id: _by(life, sights.end) for id, life in sights.lives.items()}
    history = TrainingHistory(
        replay.schema,
        lives,
        sights.latest(),
        _a_deal_weighs_one(replayed),
        _a_deal_weighs_one(Table.join(columns, sights.snapped)),
        replay.hindsight,
        set(spans),
        sights.store.unmatched(),
        sights.end,
    )
    return history.without(())


def _replayed(
    replay: Replay, spans: dict[str, range], columns: list[Column], random: Random
) -> Iterator[Table]:
    """Evenly spaced days of each deal's life, each weighted by the days that it stands for."""
    total = sum(map(len, spans.values()))
    step = max(total / min(MAX_ROWS, ROWS_A_DEAL * len(spans)), 1) if total else 1
    wanted: dict[int, list[str]] = defaultdict(list)
    weights = {}
    for id in sorted(spans):
        if span := spans[id]:
            count, phase = max(round(len(span) / step), 1), random.random()
            weights[id] = len(span) / count
            # Long deals share their days, since a batch costs much the same whatever its size.
            some = span[-span.start % _SHARED :: _SHARED] if weights[id] >= _SHARED else span
            for day in {some[floor((n + phase) * len(some) / count)] for n in range(count)}:
                wanted[day].append(id)
    for day, ids, batch in replay.batches(wanted):
        yield Table.read(columns, batch, ids, day + 1, [weights[id] for id in ids])


def _a_deal_weighs_one(table: Table) -> Table:
    """On average. That puts days of history and counts of snapshots on one scale."""
    return replace(table, weight=table.weight * len(set(table.ids)) / (table.weight.sum() or 1))


def _newest_date(lives: Collection[Lifecycle]) -> float:
    """About when undated exports were taken, whatever a stray date far ahead says."""
    dates = [life.opened for life in lives] + [life.closed for life in lives if life.won]
    return float(np.quantile(list(filter(isfinite, dates)) or [0], 0.999, method="higher"))


def _by(life: Lifecycle, end: float) -> Lifecycle:
    """A lost deal often keeps a close date that is yet to come."""
    return life._replace(closed=end) if life.won is not None and life.closed > end else life


class SnapshotSampler:
    """Follows the deals from the exports through the snapshots."""

    def __init__(self, replay: Replay, columns: list[Column], random: Random) -> None:
        self.store, self.lives = replay.store, dict(replay.lives)
        self.snapped: list[Table] = []
        self._schema, self._columns, self._random = replay.schema, columns, random
        self._times_open: Counter[str] = Counter()
        self._settled: dict[str, int] = {}  # The hash of each closed deal's state.
        self._open: list[str] = []
        self.end = max(replay.end, _newest_date(self.lives.values()))
        self._latest = list(self._read(list(self.lives), self.end))

    def add(self, time: float, store: Store) -> None:
        self.store, self._open, self.end, ended = store, [], max(self.end, time), []
        for id, state in store.states[DEAL].items():
            if self._settled.get(id) == hash(state):
                continue
            deal = Record.load(state)
            if deal.deleted:
                self.lives.pop(id, None)
            elif deal.exists and self._note(id, deal, time):
                ended.append(id)
            if id in self.lives and self.lives[id].won is not None:
                self._settled[id] = hash(state)
        self._latest += self._read(sorted(ended), time)
        self._snap(time)

    def latest(self) -> Table:
        table = Table.join(self._columns, [*self._latest, *self._read(self._open, self.end)])
        newest = {id: row for row, id in enumerate(table.ids)}
        return table.take(np.array([newest[id] for id in sorted(newest)], np.int64))

    def _note(self, id: str, deal: Record, time: float) -> bool:
        """Say whether the deal's outcome is news."""
        outcome, before = self._schema.outcome, self.lives.get(id)
        stamps = [deal.patched[name] for name in outcome.won | outcome.lost if name in deal.patched]
        life = lifecycle_of(self._schema, deal, max(stamps)[0] / DAY if stamps else None)
        if life.won is None:
            changed = max([deal.whole or [0], *deal.patched.values()])[0] / DAY
            # An export can be newer than the snapshot, and know how the deal ended.
            if not (before and before.won is not None and not changed > before.closed):
                self.lives[id] = life
            self._open.append(id)
        elif before is None or before.won != life.won:
            self.lives[id] = life if life.closed <= time else life._replace(closed=time)
            return True
        return False

    def _snap(self, time: float) -> None:
        """A deal's first sights all become rows. Later ones are sampled, and weigh more."""
        weights = {}
        for id in sorted(self._open):
            self._times_open[id] += 1
            weight = ceil(self._times_open[id] / ROWS_A_DEAL)
            if self._random.random() * weight < 1 and time <= self.lives[id].closed:
                weights[id] = weight
        self._open = [id for id in self._open if self.lives[id].won is None]
        for table in self._read(list(weights), time):
            self.snapped.append(replace(table, weight=np.array([weights[i] for i in table.ids])))

    def _read(self, ids: list[str], time: float) -> Iterator[Table]:
        for start in range(0, len(ids), _BATCH):
            some = ids[start : start + _BATCH]
            deals = [Record.load(self.store.states[DEAL][id]) for id in some]
            batch = Batch(self._schema, self.store, some, deals, floor(time))
            yield Table.read(self._columns, batch, some, time)
