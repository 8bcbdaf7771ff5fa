"""Measures over a deal's many rows: its activities, line items and contact roles."""

from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from oppscore.crm.arrays import Flags, Floats, Indexes, Packed, bounds_of, distinct, whole_days
from oppscore.crm.categorical import Categorical
from oppscore.crm.compiled import compiled
from oppscore.crm.schema import DEAL
from oppscore.crm.values import casefold
from oppscore.features.activity import is_activity, tables_of

if TYPE_CHECKING:
    from oppscore.features.builder import FeatureBuilder
    from oppscore.features.columns import Column


def _has_happened(deals: "FeatureBuilder", column: "Column") -> Flags | bool:
    """An activity's fields count only once it has taken place."""
    return not is_activity(deals.schema, column.table) or deals.timing(column.table).happened


def count(deals: "FeatureBuilder", column: "Column") -> Floats:
    owners = deals.owners(column.table)[deals.known(column.table, column.field)]
    counts = np.bincount(owners, minlength=deals.size)
    return np.where(counts > 0, counts, np.nan)


def total(deals: "FeatureBuilder", column: "Column") -> Floats:
    numbers = deals.numbers(column.table, column.field)
    numbers = np.where(_has_happened(deals, column), numbers, np.nan)
    return _sums(deals.owners(column.table), numbers, deals.size)


def average(deals: "FeatureBuilder", column: "Column") -> Floats:
    known = ~np.isnan(deals.numbers(column.table, column.field)) & _has_happened(deals, column)
    counts = np.bincount(deals.owners(column.table)[known], minlength=deals.size)
    return np.array(total(deals, column) / counts.clip(1))


@compiled
def _sums(owners: Indexes, numbers: Floats, size: int) -> Floats:
    """Compensated sums, so that rounding does not depend on the rows' order."""
    sums, errors = np.zeros(size), np.full(size, np.nan)
    for owner, number in zip(owners, numbers):  # noqa: B905 - Numba has no `strict`.
        if number == number:
            total = sums[owner] + number
            part = total - sums[owner]
            error = (sums[owner] - (total - part)) + (number - part)
            errors[owner] = error + (errors[owner] if errors[owner] == errors[owner] else 0)
            sums[owner] = total
    for owner in range(size):
        sums[owner] += errors[owner]
    return sums


def values(deals: "FeatureBuilder", column: "Column") -> Categorical:
    """The distinct values on a deal's rows: a tuple, or for text one string."""
    cells = deals.values(column.table, column.field)
    assert isinstance(cells, Categorical)
    known = (cells.codes > 0) & _has_happened(deals, column)
    pairs = distinct((deals.owners(column.table) << 32 | cells.codes)[known])
    sizes = np.bincount(pairs >> 32, minlength=deals.size)
    sets = Categorical.of(Packed(pairs.astype(np.int32), bounds_of(sizes)).to_bytes())

    def combined(codes: bytes) -> Any:
        found = [cells.values[code] for code in memoryview(codes).cast("i")]
        items = sorted(set(chain(*found)) if found and type(found[0]) is tuple else found)
        return (" ".join(items) if column.kind == "text" else tuple(items)) or None

    return sets.map(combined)


def empty(deals: "FeatureBuilder", column: "Column") -> Categorical:
    return Categorical([None, "empty"], np.isnan(count(deals, column)).view(np.int8))


def rows(deals: "FeatureBuilder", column: "Column") -> Floats:
    """The rows that have happened: all of them, or those of the last days, or of one type."""
    counts = np.zeros(deals.size)
    for table in tables_of(deals.schema, column.table):
        timing = deals.timing(deals.schema.route(table)[0].table)
        counted = timing.overdue if column.measure == "overdue" else timing.happened
        if column.days:
            counted = counted & (timing.days_ago < column.days)
        if column.value is not None:
            types, wanted = deals.values(table, column.field), casefold(column.value)
            assert isinstance(types, Categorical)
            counted = counted & types.where(lambda it: it and casefold(it) == wanted)  # noqa: B023
        counts += np.bincount(timing.owners[counted], minlength=deals.size)
    return counts


def planned(deals: "FeatureBuilder", column: "Column") -> Floats:
    found = np.zeros(deals.size)
    for timing in map(deals.timing, tables_of(deals.schema, column.table)):
        found[timing.owners[timing.planned]] = 1
    return found


def days_since_last(deals: "FeatureBuilder", column: "Column") -> Floats:
    """A deal that has had no activity has been quiet since it was opened. It gets its age plus 0.5,
    and the fraction tells the wording not to speak of a last activity."""
    days, created = np.full(deals.size, np.nan), deals.schema.roles.created
    for timing in map(deals.timing, tables_of(deals.schema, column.table)):
        ago = timing.logged_days_ago if column.measure == "unlogged" else timing.days_ago
        np.fmin.at(days, timing.owners, ago)
    if created and is_activity(deals.schema, column.table):
        age = np.maximum(deals.today - whole_days(deals.numbers(DEAL, created)), 0)
        return np.where(np.isnan(days), age + 0.5, days)
    return days
