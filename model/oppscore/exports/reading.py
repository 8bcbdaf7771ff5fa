"""The configured files as checked rows, in the order in which they arrive."""

from collections.abc import Collection, Container, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from oppscore.base import UserError
from oppscore.crm.categorical import Categorical
from oppscore.crm.cells import DELETE, UPSERT
from oppscore.crm.events import Event
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.values import YES, casefold, label, utc
from oppscore.exports.fields import depended_on, read_fields, required, rows_of, spellings, times
from oppscore.exports.formats import frame_sheet, open_sheet
from oppscore.exports.history import history_rows
from oppscore.exports.lines import line_events
from oppscore.exports.rows import Rows
from oppscore.exports.sheet import CellError, Sheet

MAX_ID_LENGTH = 512

# A table, a table of history, or a log. A log must be read to its end before the next file.
Export = Rows | list[Rows] | Iterator[Event]


def read_exports(schema: Schema, exported_at: datetime | None = None) -> Iterator[Export]:
    """Related tables, then history, then the deals.

    The tables are all checked before the first is given, so a bad one never leaves half a load.
    """
    tables = {
        entity: _table(
            schema,
            entity,
            _open(schema, entity, table.file),
            depended_on(schema, entity),
            table.fields,
        )
        for entity, table in schema.tables.items()
        if table.file
    }
    deals = tables.pop(DEAL, None)
    for rows in tables.values():
        yield _dated(rows, exported_at)
    last_change: dict[str, float] = {}

    def note(id: str, time: float) -> None:
        last_change[id] = max(time, last_change.get(id, 0))

    def noted(events: Iterator[Event]) -> Iterator[Event]:
        for event in events:
            if event.entity == DEAL:
                note(event.id, event.time.timestamp())
            yield event

    undated = deals is not None and not exported_at and np.isnan(deals.times).any()
    for history in schema.history:
        if history.holds_events:
            events = line_events(schema, history.file)
            yield noted(events) if undated else events
            continue
        parts = history_rows(schema, history, deals)
        for part in parts if undated else ():
            for id, time in zip(part.ids.cells(), part.times.tolist(), strict=True):
                note(id, time)
        yield parts
    if deals is not None:
        yield _dated(deals, exported_at, last_change)


def deal_rows(
    schema: Schema, path: Path, exported_at: datetime | None, needed: Collection[str] | None
) -> Rows:
    """One more table of deals. `needed` names the features to read, which it must have: by
    default all, though it may lack those that closing a deal fills in."""
    return _dated(_more_deals(schema, _open(schema, DEAL, path), needed), exported_at)


def frame_rows(schema: Schema, frame: Any, needed: Collection[str] | None) -> Rows:
    """The same, for a pandas DataFrame."""
    return _dated(_more_deals(schema, frame_sheet(frame), needed), None)


def _open(schema: Schema, entity: str, path: Path) -> Sheet:
    table = schema.tables[entity]
    expected = [name for options in spellings(table.fields).values() for name in options]
    return open_sheet(path, table.dialect, expected)


def _more_deals(schema: Schema, sheet: Sheet, needed: Collection[str] | None) -> Rows:
    deal, roles, outcome = schema.deal, schema.roles, schema.outcome
    links = (name for name, field in deal.fields.items() if field.to)
    read = deal.fields.keys() if needed is None else {*needed, *links, *schema.structural(DEAL)}
    if needed is None:
        spared = {deal.modified, roles.name, roles.closed, roles.close_date, roles.probability}
        needed = depended_on(schema, DEAL) - spared
    wanted = {*needed, deal.currency} - {deal.id, deal.deleted, *outcome.fields}
    # Numbered rows would be taken for the deals that other tables' rows point at.
    if any(join.backward for join in schema.joins.values()):
        wanted.add(deal.id)
    return _table(schema, DEAL, sheet, set(filter(None, wanted)), read)


def _table(
    schema: Schema, entity: str, sheet: Sheet, needed: Container[str], read: Container[str]
) -> Rows:
    table = schema.tables[entity]
    headers = sheet.match(spellings(table.fields))
    absent = [n for n in schema.stored(entity) if n in needed and n not in headers]
    if absent or not headers:
        names = [f"`{table.fields[n].column or n}`" for n in absent or table.fields]
        raise UserError(
            f"{sheet.source} has no column {', '.join(names[:8])}. Export it too, or correct "
            f"[tables.{entity}.fields] in the config: `column` gives a field's header."
        )
    headers = {name: header for name, header in headers.items() if name in read}
    columns = read_fields(schema, entity, sheet, headers, table.dialect)
    at = np.full(len(sheet), np.nan)
    if table.modified in columns:
        at = times(columns[table.modified])
    ops = np.full(len(sheet), UPSERT)
    if table.deleted in columns:
        ops[columns[table.deleted].where(lambda v: casefold(label(v or "") or "") in YES)] = DELETE
    if table.id not in headers:
        ids = Categorical(list(map(str, range(1, len(sheet) + 1))), np.arange(len(sheet)))
        return Rows(entity, ids, ops, at, columns)
    rows = Rows(entity, columns[table.id], ops, at, columns)
    _check_ids(rows, sheet, headers[table.id])
    return rows


def _check_ids(rows: Rows, sheet: Sheet, header: str) -> None:
    ids = required(sheet, header, rows.ids, "id").values
    if max(map(len, ids), default=0) > MAX_ID_LENGTH:
        cell = max(sheet.columns[header].values, key=len)
        raise sheet.fault(header, CellError(cell, "is too long for an id."))
    if len(set(ids)) == len(sheet):
        return
    # Copies are harmless, and rows of different times are one record's versions.
    seen: dict[tuple[Any, ...], tuple[int, tuple[Any, ...]]] = {}
    at = Categorical.of(np.nan_to_num(rows.times, nan=np.inf).tolist())
    cells = rows_of([rows.ids, at, *rows.columns.values()])
    for line, row in zip(sheet.rows.tolist(), cells, strict=True):
        first, earlier = seen.setdefault(row[:2], (line, row))
        if earlier != row:
            raise UserError(
                f"{sheet.source}, rows {first} and {line}, column `{header}`: both have the "
                f"id {row[0][:40]!r}, with different values. Keep one, or set the table's "
                "`modified` to the date that tells them apart."
            )


def _dated(rows: Rows, exported_at: datetime | None, last_change: Mapping[str, float] = {}) -> Rows:
    """An undated row follows its history. Otherwise its last values would seem its first."""
    at, undated = rows.times.copy(), np.flatnonzero(np.isnan(rows.times))
    at[undated] = utc(exported_at).timestamp() if exported_at else 0
    if last_change:
        at[undated] = [last_change.get(id, 0) for id in rows.ids.cells(undated)]
    return replace(rows, times=at, read_at=exported_at)
