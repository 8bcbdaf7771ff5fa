"""When a deal's child rows were logged, took place, and are due. All times are whole days.

A row's timing follows from its values and the clock alone. So an export, which shows a task as it
ended up, still tells whether it had been done on an earlier day.
"""

from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from oppscore.crm.arrays import Flags, Floats, Indexes, whole_days
from oppscore.crm.schema import Schema

if TYPE_CHECKING:
    from oppscore.features.builder import FeatureBuilder

ACTIVITIES = "all activities"  # Stands for every activity table together.


class Timing(NamedTuple):
    """For each row. A number of days is NaN where it is not known."""

    owners: Indexes
    happened: Flags  # A task is done, a meeting's day has come, or any other row exists.
    planned: Flags
    overdue: Flags
    days_ago: Floats  # Since it happened.
    logged_days_ago: Floats


def tables_of(schema: Schema, table: str) -> list[str]:
    if table != ACTIVITIES:
        return [table]
    return [name for name in schema.joins if is_activity(schema, name)]


def is_activity(schema: Schema, table: str) -> bool:
    join = schema.joins.get(table)
    return table == ACTIVITIES or bool(join and join.backward and schema.tables[table].activity)


def own_dates(schema: Schema, entity: str) -> list[str]:
    """A child row without a creation time dates from the earliest of these."""
    return [name for name in _dates(schema, entity) if name != schema.tables[entity].modified]


def timing_fields(schema: Schema, entity: str) -> list[str]:
    """What `timing_of` reads."""
    table = schema.tables[entity]
    names = [table.created] if table.created else own_dates(schema, entity)
    if table.activity:
        names += [*table.activity.fields, *filter(None, [_done_by(schema, entity)])]
    return list(dict.fromkeys(names))


def is_dated(schema: Schema, entity: str) -> bool:
    """Whether it is a child table with many rows for each deal, and a date on each row."""
    join = schema.joins[entity]
    has_date = not set(timing_fields(schema, entity)).isdisjoint(_dates(schema, entity))
    return join.backward and schema.tables[entity].many and has_date


def timing_of(deals: "FeatureBuilder", entity: str) -> Timing:
    schema, records, owners = deals.schema, deals.rows(entity), deals.owners(entity)
    table, today, exists = schema.tables[entity], deals.today[owners], records.found
    if deals.is_rewound:
        today = np.fmax(today, whole_days(records.summaries["changed_at"]))

    unknown = np.full(len(owners), np.nan)

    def day(*names: str | None) -> Floats:
        """The earliest of some dates."""
        dates = (records.numbers(name) for name in names if name)
        return whole_days(reduce(np.fmin, dates, unknown))

    logged = day(table.created) if table.created else day(*own_dates(schema, entity))
    since_logged = np.where(exists & (logged <= today), today - logged, np.nan)
    if not (activity := table.activity):
        never = np.zeros_like(exists)
        return Timing(owners, exists, never, never, since_logged, since_logged)
    due, completed = day(activity.date), day(activity.completed)
    held = np.fmin(np.where(np.isnan(due), logged, due), day(_done_by(schema, entity)))
    held = np.where(np.isnan(completed), held, completed)
    done = ~np.isnan(completed) | (not (activity.done or activity.completed))
    for name, marks in activity.marks:
        done |= records.column(name).where(marks)
    happened = exists & done & ~(held > today)
    pending, days_ago = exists & ~happened, np.where(happened, today - held, np.nan)
    planned, overdue = pending & (due >= today), pending & (due < today)
    return Timing(owners, happened, planned, overdue, days_ago, since_logged)


def _done_by(schema: Schema, entity: str) -> str | None:
    """The modified field, if any: a done task was done by its last edit, even if due later."""
    table = schema.tables[entity]
    is_edit = table.modified != table.created and table.modified in _dates(schema, entity)
    return table.modified if is_edit and table.activity and table.activity.done else None


def _dates(schema: Schema, entity: str) -> list[str]:
    return [name for name, field in schema.stored(entity).items() if field.type == "date"]
