"""The rows that a model may learn from: leaks hidden, and weighted to look like a pipeline."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, isnan

import numpy as np

from oppscore.features.columns import Column
from oppscore.features.encoder import Rows
from oppscore.scoring.model import Model
from oppscore.training.history import TrainingHistory
from oppscore.training.leaks import find_leaks
from oppscore.training.lifecycles import stale_after
from oppscore.training.metrics import Outcomes
from oppscore.training.table import Flags, Floats, Indexes, Table

SETTLED = 0.9  # A cohort has matured when this share of it has closed, or been abandoned.
MAX_BOOST = 4  # The most that an outcome may count for, to make up for those not yet known.
ENOUGH = 25  # Won deals, and lost ones, for history to be worth using.

# After the close, these would tell how long the deal lasted, or what closing did to it.
_DATED = ("days_since", "days_left")
_TIMED = ("age", "days_in_stage", "pushes", "changes", "growth")


@dataclass(frozen=True)
class Examples:
    """Deals still open are here too: they show which outcomes are yet to come."""

    table: Table
    final: Flags  # The row was read after the close, for want of a history.
    opened: Floats
    closed: Floats
    won: Flags
    leaks: dict[str, str]
    stale_after: float
    end: float

    @cached_property
    def deal(self) -> Indexes:
        return np.unique(self.table.ids.astype(str), return_inverse=True)[1]

    @property
    def ended(self) -> Flags:
        ended: Flags = self.closed != inf
        return ended

    def take(self, rows: Flags | Indexes) -> "Examples":
        arrays = {name: getattr(self, name)[rows] for name in ("final", "opened", "closed", "won")}
        return replace(self, table=self.table.take(rows), **arrays)

    def of(self, ids: Collection[str]) -> "Examples":
        """The rows of those of these deals that have closed."""
        wanted = set(ids)
        return self.take(self.ended & np.array([id in wanted for id in self.table.ids], bool))

    def rows_for(self, model: Model) -> Rows:
        return model.encoder.encode(self.table.facts(model.card.columns), len(self.table))

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes(self.won, self.table.weight, self.deal)

    def weights(self, cut: float = inf) -> Floats:
        """Each row's weight for a model that knows only the outcomes from before `cut`.

        Recent cohorts hold only their fast closers. So an outcome that took long to arrive, and
        would have been missed in a recent row, counts for more (inverse probability of censoring).
        """
        known = self.ended & ~(self.closed >= cut)
        weight, time = self.table.weight * known, self.table.time
        for kind in (self.final, ~self.final):
            if (rows := np.flatnonzero(kind & (time < cut))).size:
                seen = _chance_seen(
                    time[rows], self.closed[rows], self.table.weight[rows], min(cut, self.end)
                )
                weight[rows] /= np.maximum(seen, 1 / MAX_BOOST)
        return self._levelled(weight)

    def _levelled(self, weight: Floats) -> Floats:
        """Final rows lack a stage and an age. Give them the win rate of the rows that have both,
        or lacking them would seem to tell something."""
        outcomes = Outcomes(self.won, weight, self.deal)
        final, stood = (outcomes.take(kind & (weight > 0)) for kind in (self.final, ~self.final))
        if not final.fewest or not stood.fewest:
            return weight
        tilt = np.where(self.won, stood.rate / final.rate, (1 - stood.rate) / (1 - final.rate))
        return np.where(self.final, weight * tilt, weight)

    @cached_property
    def matured(self) -> Flags:
        """The rows fit to judge by: of the best kind there is, and not from a recent cohort."""
        best = self.final if self.final.all() else ~self.final
        time = self.table.time
        rows = np.flatnonzero(best & ~np.isnan(time))
        if len(rows) <= 0.9 * best.sum():
            return best & self.ended
        settled = self.ended | (self.end - np.fmin(self.opened, time) > self.stale_after)
        ends = np.unique(np.quantile(time[rows], np.linspace(0, 1, 41)[1:], method="lower"))
        cohort, weight = np.searchsorted(ends, time[rows]), self.table.weight[rows]
        shares = np.bincount(cohort, weight * settled[rows]) / np.bincount(cohort, weight)
        until = ends[shares >= SETTLED].max(initial=-inf)
        return np.array(best & self.ended & (time <= until))


def _chance_seen(time: Floats, closed: Floats, weight: Floats, cut: float) -> Floats:
    """For each row, the share of rows that would show an outcome that took as long as its own.

    An export often holds the deals closed since some day. Then its oldest rows are all slow
    closers, and they make up for those that its newest rows lack.
    """
    order = np.argsort(time)
    totals = np.concatenate([[0], np.cumsum(weight[order])])

    def before(moments: Floats | float) -> Floats:
        return np.array(totals[np.searchsorted(time[order], moments, "right")])

    first = np.fmax(np.fmin.reduce(closed), time.min())
    span = totals[-1] - before(first - 1)
    if not span:
        return np.ones(len(time))
    waited = np.nan_to_num(closed - time, posinf=0).clip(0)
    missed = totals[-1] - before(cut - waited)
    made_up = before(first + np.minimum(waited, first - time.min())) - before(first)
    return np.array(np.minimum(1 - (missed - made_up) / span, 1))


def examples_of(history: TrainingHistory) -> Examples:
    leaks = find_leaks(history)
    kept = {
        (entity, name)
        for entity, table in history.schema.tables.items()
        for name, field in table.fields.items()
        if field.keep
    }

    def suspect(column: Column) -> bool:
        dated = column.measure in _DATED and (column.table, column.field) not in kept
        return dated or column.source in leaks

    def guessed(column: Column) -> bool:
        return (column.table, column.field) in history.hindsight and suspect(column)

    final = history.latest.blank(lambda column: suspect(column) or column.measure in _TIMED)
    final = replace(
        final, time=np.array([_first_known(*history.lives[id][:2]) for id in final.ids])
    )
    stood = Table.join(final.columns, [history.replayed.blank(guessed), history.snapped])
    # A deal whose history shows that it closed on its first day was never in a pipeline.
    instant = {
        id for id in history.tracked if not history.lives[id].closed - history.lives[id].opened >= 1
    }
    seen = instant | set(stood.ids)
    unseen = final.where(lambda id: id not in seen and history.lives[id].won is not None)
    examples = _labelled(history, stood, unseen, leaks)
    matured = examples.outcomes.take(examples.matured)
    if len(stood) and matured.fewest >= ENOUGH:
        return examples
    # Until a cohort has matured, history would teach that every slow deal is like the quick ones.
    return _labelled(history, Table.join(final.columns, []), final, leaks)


def _labelled(
    history: TrainingHistory, stood: Table, final: Table, leaks: dict[str, str]
) -> Examples:
    table = Table.join(stood.columns, [stood, final])
    lives = [history.lives[id] for id in table.ids]
    opened, closed = np.array([life[:2] for life in lives]).reshape(-1, 2).T
    won = np.array([life.won is True for life in lives], bool)
    is_final = np.arange(len(table)) >= len(stood)
    stale = stale_after(history.lives.values())
    return Examples(table, is_final, opened, closed, won, leaks, stale, history.end)


def _first_known(opened: float, closed: float) -> float:
    return closed if isnan(opened) and closed != inf else opened
