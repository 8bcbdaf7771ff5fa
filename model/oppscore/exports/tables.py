"""Exports as a state, as changes to one, or as events to publish."""

import heapq
from collections.abc import Collection, Iterator
from datetime import datetime
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from oppscore.crm.arrays import Floats, Packed
from oppscore.crm.changes import Changes, Codes
from oppscore.crm.events import Event
from oppscore.crm.schema import Schema
from oppscore.crm.state import State
from oppscore.crm.values import utc
from oppscore.exports.columns import Column, Typed, packed
from oppscore.exports.reading import deal_rows, frame_rows, read_exports
from oppscore.exports.rows import Rows


def load_exports(schema: Schema, exported_at: datetime | None = None) -> State:
    """Every configured table and history."""
    state = State(schema)
    logged: dict[str, set[str]] = {entity: set() for entity in schema.tables}

    def noted(events: Iterator[Event]) -> Iterator[Event]:
        for event in events:
            logged[event.entity].add(event.id)
            yield event

    for export in read_exports(schema, exported_at):
        if isinstance(export, Rows):
            applied = state.apply(_changes(export))
            state.tables[export.fields.entity].exported = applied.changed
            state.apply_all(applied.follow_ups)
        elif isinstance(export, list):
            state.load(map(_changes, export))
        else:
            state.apply_all(noted(export))
    for entity, table in state.tables.items():
        table.exported = table.exported[~np.isin(table.exported, table.find([*logged[entity]]))]
    return state


def deal_changes(
    schema: Schema,
    path: Path,
    exported_at: datetime | None = None,
    needed: Collection[str] | None = None,
) -> Changes:
    """One more table of deals, a run for each row. `needed` names the features to read, which it
    must have: by default all, though it may lack those that closing a deal fills in."""
    return _changes(deal_rows(schema, path, exported_at, needed))


def frame_changes(schema: Schema, frame: Any, needed: Collection[str] | None = None) -> Changes:
    """The same, for a pandas DataFrame."""
    return _changes(frame_rows(schema, frame, needed))


def export_events(schema: Schema, exported_at: datetime | None = None) -> Iterator[Event]:
    """What `load_exports` applies, in the same order."""
    for export in read_exports(schema, exported_at):
        if isinstance(export, Rows):
            yield from export.events()
        elif isinstance(export, list):
            yield from heapq.merge(*map(Rows.events, export), key=attrgetter("time"))
        else:
            yield from export


def file_events(
    schema: Schema,
    path: Path,
    exported_at: datetime | None = None,
    needed: Collection[str] | None = None,
) -> Iterator[Event]:
    """What `deal_changes` holds."""
    return deal_rows(schema, path, exported_at, needed).events()


def _changes(rows: Rows) -> Changes:
    columns = {name: _held(column) for name, column in rows.columns.items()}
    ids = _packed(rows.ids).take(rows.ids.codes.astype(np.int64))
    read_at = utc(rows.read_at).timestamp() if rows.read_at else None
    return Changes.of_columns(rows.fields, ids, rows.ops, rows.times, columns, read_at)


def _held(column: Typed) -> Floats | Codes:
    if not isinstance(column, Column):
        return column
    return Codes(_packed(column), np.where(column.filled, column.codes, np.int64(-1)))


def _packed(column: Column) -> Packed:
    data, bounds = packed(column.texts)
    return Packed(data.copy(), bounds)  # Numba would compile everything again for read-only bytes.
