"""The open pipeline as it stands, and as it stood on evenly spaced past days.

A past day's rows are every deal that was open then, whether or not it has closed since. A full
horizon has passed after each such day, so no row's result is censored.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import floor, inf

import numpy as np

from oppscore.base import UserError
from oppscore.crm.events import Event
from oppscore.crm.records import Record
from oppscore.crm.schema import DEAL, Schema
from oppscore.features.columns import Column, Kind, Measure
from oppscore.features.facts import Batch
from oppscore.training.examples import examples_of
from oppscore.training.feature_selection import usable_columns
from oppscore.training.history import history_of
from oppscore.training.replay import Replay
from oppscore.training.table import Flags, Floats, Indexes, Table, key

SPACING = 15  # Days between past views, roughly. The horizon is a whole number of these steps.
MAX_VIEWS = 60
COVERED = 0.9  # The share of deals that must have dates, or a history for it to be used.

# What tells how soon a deal will close, besides its age, and what sellers forecast from.
_PACE: dict[str, tuple[str, Measure, Kind]] = {
    "stage": ("stage", "value", "category"),
    "days_in_stage": ("stage", "days_in_stage", "number"),
    "days_left": ("close_date", "days_left", "number"),
    "probability": ("probability", "value", "number"),
}
_TIMELESS = ("value", "values", "count", "total", "average")


@dataclass(frozen=True)
class PipelineSnapshots:
    """Rows of open deals, each at the end of the day `table.time`, and what became of them."""

    table: Table
    deal: Indexes
    age: Floats
    closed: Floats  # Infinite while the deal is open.
    won: Flags
    amount: Floats  # As it stood; NaN where that is not known.
    final_amount: Floats

    @property
    def day(self) -> Floats:
        return self.table.time

    def take(self, rows: Flags) -> "PipelineSnapshots":
        arrays = {name: part[rows] for name, part in vars(self).items() if name != "table"}
        return PipelineSnapshots(self.table.take(rows), **arrays)

    def won_within(self, days: int) -> Flags:
        return self.won & (self.closed < self.day + 1 + days)


class Pipeline:
    def __init__(self, schema: Schema, events: Iterable[Event], days: int, clock: int) -> None:
        self.schema, self.days = schema, days
        self._replay = replay = Replay(schema, events)
        self._ids = np.array(sorted(replay.lives), object)
        self._numbers = {id: number for number, id in enumerate(self._ids)}
        lives = [replay.lives[id] for id in self._ids]
        self._opened, self._closed = np.array([life[:2] for life in lives]).reshape(-1, 2).T
        self._won = np.array([life.won is True for life in lives], bool)
        self._tracked_from = np.full(len(lives), np.nan)
        for id, span in replay.open_days().items():
            self._tracked_from[self._numbers[id]] = span.start
        self._opened = np.where(np.isnan(self._opened), self._tracked_from, self._opened)
        self._require_dates()
        self.undated = int((np.isnan(self._opened) & (self._closed == inf)).sum())
        self._past = history_of(replay)
        self._examples = examples_of(self._past)
        self.end = self._end(clock)
        self.past_days, self.replayed = self._choose_days()

    @cached_property
    def columns(self) -> list[Column]:
        """What tells whether a deal will be won: the columns that training would use."""
        leaks = self._examples.leaks
        return [
            column
            for column in usable_columns(self._past, self._examples)[0]
            if column.measure != "empty"
            and (self.replayed or (column.measure in _TIMELESS and column.source not in leaks))
        ]

    @cached_property
    def pace(self) -> dict[str, Column]:
        return {
            name: _column(field, measure, kind)
            for name, (role, measure, kind) in _PACE.items()
            if (field := getattr(self.schema.roles, role)) and self._is_replayed(field)
        }

    @cached_property
    def past(self) -> PipelineSnapshots:
        wanted = {day: self._ids[self._open_on(day)].tolist() for day in self.past_days}
        if self.replayed:
            tracked = self._past.tracked
            wanted = {day: [id for id in ids if id in tracked] for day, ids in wanted.items()}
            batches = self._replay.batches(wanted)
        else:
            batches = ((day, ids, self.batch(ids, day)) for day, ids in wanted.items())
        name = self.schema.roles.amount or ""
        hidden = name and (name in self._examples.leaks or self.schema.deal.fields[name].exclude)
        return self._views(batches, amounts=not hidden or self._is_replayed(name))

    def present(self, today: int) -> PipelineSnapshots:
        ids = self._ids[(self._closed == inf) & ~np.isnan(self._opened)].tolist()
        return self._views([(today, ids, self.batch(ids, today))], amounts=True)

    def batch(self, ids: Sequence[str], day: int) -> Batch:
        """Deals as they were last seen."""
        store = self._replay.store
        deals = [Record.load(store.states[DEAL][id]) for id in ids]
        return Batch(self.schema, store, ids, deals, day)

    def _views(
        self, batches: Iterable[tuple[int, list[str], Batch]], *, amounts: bool
    ) -> PipelineSnapshots:
        name = self.schema.roles.amount
        amount = [_column(name, "value", "number")] if name and amounts else []
        columns = list({key(c): c for c in (*self.columns, *self.pace.values(), *amount)}.values())
        parts = (Table.of(columns, batch.facts(columns), ids, day) for day, ids, batch in batches)
        table = Table.join(columns, parts)
        deal = np.array([self._numbers[id] for id in table.ids], np.int64)
        return PipelineSnapshots(
            table,
            deal,
            age=np.maximum(table.time - np.floor(self._opened[deal]), 0),
            closed=self._closed[deal],
            won=self._won[deal],
            amount=table[amount[0]].astype(float) if amount else np.full(len(table), np.nan),
            final_amount=self._final_amounts[deal],
        )

    @cached_property
    def _final_amounts(self) -> Floats:
        amounts = np.full(len(self._ids), np.nan)
        if name := self.schema.roles.amount:
            amounts[self._won] = self.batch(self._ids[self._won].tolist(), 0).values(DEAL, name)
        return amounts

    def _is_replayed(self, field: str) -> bool:
        return self.replayed and (DEAL, field) not in self._past.hindsight

    def _open_on(self, day: int) -> Flags:
        was_open: Flags = (self._opened < day + 1) & (self._closed >= day + 1)
        return was_open

    def _end(self, clock: int) -> int:
        """The day that the data ends on. Undated rows show it only by their own dates."""
        wins = self._closed[self._won & (self._closed <= clock + 1)]
        if self._replay.end or not len(wins):
            return floor(self._past.end)
        return floor(max(self._past.end, np.quantile(wins, 0.999, method="higher")))

    def _choose_days(self) -> tuple[list[int], bool]:
        """Past days, oldest first, and whether history shows the deals as they stood on them."""
        step = self.days / max(round(self.days / SPACING), 1)
        # An export usually leaves out what closed before some date, which must not pass for calm.
        first = np.nanquantile(self._closed[self._closed != inf], 0.002)
        last = self.end - 1 - self.days
        days = [day for n in range(MAX_VIEWS) if (day := last - round(n * step)) + 1 >= first][::-1]
        days = [day for day in days if self._open_on(day).any()]
        tracked = [d for d in days if (self._tracked_from[self._open_on(d)] <= d).mean() >= COVERED]
        if tracked and (tracked == days or tracked[-1] - tracked[0] >= 3 * self.days):
            return tracked, True
        return days, False

    def _require_dates(self) -> None:
        roles, ended = self.schema.roles, self._closed != inf
        if not ended.any():
            raise UserError("No deal has closed. Check the values under [outcome] in the config.")
        # Without a close date, a row's modified time would be taken for one.
        closed = self._closed if roles.closed or roles.close_date else self._tracked_from
        for verb, role, dates in (
            ("opened", "created", self._opened),
            ("closed", "closed", closed),
        ):
            if (dated := (~np.isnan(dates[ended])).mean()) < COVERED:
                raise UserError(
                    f"A forecast needs dates, and {1 - dated:.0%} of the closed deals do not say "
                    f"when they {verb}. Export that date and name it as `{role}` under [roles], "
                    "or add a [[history]]."
                )


def _column(field: str, measure: Measure, kind: Kind) -> Column:
    return Column(table=DEAL, field=field, measure=measure, kind=kind, group=field, label=field)
