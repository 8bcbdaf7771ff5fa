"""Measures of how a deal has moved: its dates, and the history of its stage, amount and close."""

from typing import TYPE_CHECKING, Any

import numpy as np

from oppscore.crm.arrays import Floats, Indexes, Packed, bounds_of, whole_days
from oppscore.crm.categorical import Categorical
from oppscore.crm.compiled import compiled
from oppscore.crm.schema import DEAL
from oppscore.crm.values import casefold

if TYPE_CHECKING:
    from oppscore.features.builder import FeatureBuilder
    from oppscore.features.columns import Column


def days_since(deals: "FeatureBuilder", column: "Column") -> Floats:
    return deals.today - whole_days(deals.numbers(column.table, column.field))


def days_left(deals: "FeatureBuilder", column: "Column") -> Floats:
    return 0 - days_since(deals, column)


def _opened(deals: "FeatureBuilder") -> Floats:
    created = deals.schema.roles.created
    return deals.numbers(DEAL, created) if created else np.full(deals.size, np.nan)


def days_in_stage(deals: "FeatureBuilder", column: "Column") -> Floats:
    """Unknown if the deal was already in this stage when first seen, days after its creation."""
    bounds, times, values = deals.history(column.field)
    stages = deals.records.table.decode(column.field, values)
    codes = Categorical.of(stage and casefold(str(stage)) for stage in stages.values).codes
    days, opened = whole_days(times), whole_days(_opened(deals))
    entered = _entered(bounds, days, codes[stages.codes].astype(np.int64), opened)
    return np.maximum(deals.today - entered, 0)


@compiled
def _entered(bounds: Indexes, days: Floats, stages: Indexes, opened: Floats) -> Floats:
    """The day on which each deal entered its stage. Stage 0 is none."""
    entered = np.empty(len(opened))
    for deal in range(len(opened)):
        start, first = bounds[deal], bounds[deal + 1] - 1
        while first > start and stages[first - 1] == stages[first]:
            first -= 1
        known = first >= start and stages[first] != 0
        if known and first == start:
            known = abs(days[first] - opened[deal]) <= 1
        entered[deal] = days[first] if known else np.nan
    return entered


def _moves(deals: "FeatureBuilder", column: "Column") -> tuple[Indexes, Floats]:
    """A field's past values, less the empty ones, deal after deal."""
    bounds, _, values = deals.history(column.field)
    values, bounds = Packed(values, bounds).keep(~np.isnan(values))
    return bounds, values


def _count_steps(bounds: Indexes, counts: Any) -> Floats:
    """For each deal, how many of its changes are flagged. `counts` flags each pair of values."""
    reached = bounds_of(counts)
    first, last = reached.take(bounds[:-1], mode="clip"), reached.take(bounds[1:] - 1, mode="clip")
    return np.where(bounds[1:] > bounds[:-1], last - first, np.nan)


def pushes(deals: "FeatureBuilder", column: "Column") -> Floats:
    bounds, dates = _moves(deals, column)
    return _count_steps(bounds, np.diff(whole_days(dates)) > 0)


def idle(deals: "FeatureBuilder", column: "Column") -> Floats:
    """Days since the stage, amount or close date last changed, or else since the deal opened."""
    last: Floats = np.where(np.isnan(days_in_stage(deals, column)), np.nan, _opened(deals))
    for name in deals.schema.tracked:
        bounds, times, values = deals.history(name)
        owners = Packed(values, bounds).owners
        moved = np.flatnonzero((np.diff(owners) == 0) & (np.abs(np.diff(values)) > 0)) + 1
        np.fmax.at(last, owners[moved], times[moved])
    return np.maximum(deals.today - whole_days(last), 0)


def changes(deals: "FeatureBuilder", column: "Column") -> Floats:
    bounds, values = _moves(deals, column)
    return _count_steps(bounds, np.diff(values) != 0)


def growth(deals: "FeatureBuilder", column: "Column") -> Floats:
    """In percent, against the first value that was not zero."""
    bounds, _, values = deals.history(column.field)
    values, bounds = Packed(values, bounds).keep(np.abs(values) > 0)
    first = np.where(bounds[1:] > bounds[:-1], np.append(values, np.nan)[bounds[:-1]], np.nan)
    growth: Floats = 100 * (deals.records.numbers(column.field) - first) / np.abs(first)
    return growth.clip(-1e6, 1e6).round()
