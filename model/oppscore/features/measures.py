"""What a column can take from its field. Each measure is declared here, and nowhere else: how it
is computed, how a reason words it, and what moves it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from oppscore.crm.arrays import Floats, Indexes, Packed, bounds_of, distinct
from oppscore.crm.categorical import Categorical
from oppscore.crm.compiled import compiled
from oppscore.crm.schema import DEAL
from oppscore.crm.values import DAY, casefold
from oppscore.features.phrases import counted, format_number, lowered, relative, shortened

if TYPE_CHECKING:
    from oppscore.features.builder import FeatureBuilder
    from oppscore.features.columns import Column

Values = Floats | Categorical

MeasureName = Literal[
    "value",
    "age",
    "days_since",
    "days_left",
    "days_in_stage",
    "pushes",
    "changes",
    "growth",
    "count",
    "total",
    "average",
    "values",
    "empty",
]


@dataclass(frozen=True)
class Measure:
    compute: Callable[["FeatureBuilder", "Column"], Values]
    wording: Callable[[str, Any], str]  # From the column's label and a value.
    clock: bool = False  # It moves from day to day, with no change in the CRM.
    history: bool = False  # It reads the field's past values.
    needs_opening: bool = False  # It reads the date when the deal was opened, too.
    main: bool = False  # Its column goes by the field's name alone.


def _numbers(deals: "FeatureBuilder", table: str, field: str) -> Floats:
    numbers = deals.values(table, field)
    assert not isinstance(numbers, Categorical)
    return numbers


def _days_since(deals: "FeatureBuilder", column: "Column") -> Floats:
    return deals.today - _numbers(deals, column.table, column.field) // DAY


def _days_in_stage(deals: "FeatureBuilder", column: "Column") -> Floats:
    """Unknown if the deal was already in this stage when first seen, days after its creation."""
    bounds, times, values = deals.history(column.field)
    stages = deals.records.table.decode(column.field, values)
    codes = Categorical.of(stage and casefold(str(stage)) for stage in stages.values).codes
    created = deals.schema.roles.created
    opened = _numbers(deals, DEAL, created) if created else np.full(deals.size, np.nan)
    entered = _entered(bounds, times // DAY, codes[stages.codes].astype(np.int64), opened // DAY)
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
    """For each deal, how many steps from one value to its next count. `counts` has every step."""
    reached = bounds_of(counts)
    first, last = reached.take(bounds[:-1], mode="clip"), reached.take(bounds[1:] - 1, mode="clip")
    return np.where(bounds[1:] > bounds[:-1], last - first, np.nan)


def _pushes(deals: "FeatureBuilder", column: "Column") -> Floats:
    bounds, dates = _moves(deals, column)
    return _count_steps(bounds, np.diff(dates // DAY) > 0)


def _changes(deals: "FeatureBuilder", column: "Column") -> Floats:
    bounds, values = _moves(deals, column)
    return _count_steps(bounds, np.diff(values) != 0)


def _growth(deals: "FeatureBuilder", column: "Column") -> Floats:
    """In percent, against the first value that was not zero."""
    bounds, _, values = deals.history(column.field)
    values, bounds = Packed(values, bounds).keep(np.abs(values) > 0)
    first = np.where(bounds[1:] > bounds[:-1], np.append(values, np.nan)[bounds[:-1]], np.nan)
    growth: Floats = 100 * (deals.records.numbers(column.field) - first) / np.abs(first)
    return growth.clip(-1e6, 1e6).round()


def _count(deals: "FeatureBuilder", column: "Column") -> Floats:
    owners = deals.owners(column.table)[deals.known(column.table, column.field)]
    counts = np.bincount(owners, minlength=deals.size)
    return np.where(counts > 0, counts, np.nan)


def _total(deals: "FeatureBuilder", column: "Column") -> Floats:
    numbers = np.ascontiguousarray(_numbers(deals, column.table, column.field))
    return _sums(deals.owners(column.table), numbers, deals.size)


def _average(deals: "FeatureBuilder", column: "Column") -> Floats:
    known = ~np.isnan(_numbers(deals, column.table, column.field))
    counts = np.bincount(deals.owners(column.table)[known], minlength=deals.size)
    return np.array(_total(deals, column) / counts.clip(1))


@compiled
def _sums(owners: Indexes, numbers: Floats, size: int) -> Floats:
    """Each sum carries its rounding error along, so that the rows' order does not show in it."""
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


def _values(deals: "FeatureBuilder", column: "Column") -> Categorical:
    """The distinct values on a deal's rows: a tuple, or for text one string."""
    cells = deals.values(column.table, column.field)
    assert isinstance(cells, Categorical)
    pairs = distinct((deals.owners(column.table) << 32 | cells.codes)[cells.codes > 0])
    sizes = np.bincount(pairs >> 32, minlength=deals.size)
    sets = Categorical.of(Packed(pairs.astype(np.int32), bounds_of(sizes)).to_bytes())

    def combined(codes: bytes) -> Any:
        found = [cells.values[code] for code in memoryview(codes).cast("i")]
        items = sorted(set(chain(*found)) if found and type(found[0]) is tuple else found)
        return (" ".join(items) if column.kind == "text" else tuple(items)) or None

    return sets.map(combined)


def _empty(deals: "FeatureBuilder", column: "Column") -> Categorical:
    return Categorical([None, "empty"], np.isnan(_count(deals, column)).view(np.int8))


def _stated(label: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{label}: {format_number(value, grouped='year' not in label.lower())}"
    return f"{label}: {shortened(value if isinstance(value, str) else ', '.join(value))}"


def _due(_: str, days: float) -> str:
    return f"Due to close {relative(-days)}" if days >= 0 else f"{counted(-days, 'day')} overdue"


def _grown(label: str, percent: float) -> str:
    if percent == 0:
        return f"{label} as first entered"
    return f"{label} {'up' if percent > 0 else 'down'} {abs(percent):,.0f}%"


MEASURES: dict[MeasureName, Measure] = {
    "value": Measure(lambda deals, c: deals.values(c.table, c.field), _stated, main=True),
    "age": Measure(_days_since, lambda _, days: f"Opened {relative(days)}", clock=True, main=True),
    "days_since": Measure(
        _days_since, lambda label, days: f"{label}: {relative(days)}", clock=True, main=True
    ),
    "days_left": Measure(lambda deals, c: 0 - _days_since(deals, c), _due, clock=True, main=True),
    "days_in_stage": Measure(
        _days_in_stage,
        lambda _, days: f"{counted(days, 'day')} in stage",
        clock=True,
        history=True,
        needs_opening=True,
    ),
    "pushes": Measure(
        _pushes,
        lambda _, n: f"Close date moved {counted(n, 'time')}" if n else "Close date held",
        history=True,
    ),
    "changes": Measure(
        _changes,
        lambda label, n: f"{label} changed {counted(n, 'time')}" if n else f"{label} held",
        history=True,
    ),
    "growth": Measure(_growth, _grown, history=True),
    # These four run over a deal's many rows.
    "count": Measure(_count, lambda label, count: counted(count, lowered(label))),
    "total": Measure(_total, lambda label, total: f"{label}: {format_number(total)} in all"),
    "average": Measure(_average, lambda label, mean: f"{label}: {format_number(mean)} on average"),
    "values": Measure(_values, _stated, main=True),
    # The field is known to be empty, which is not the same as unknown.
    "empty": Measure(_empty, lambda label, _: f"{label}: none"),
}
