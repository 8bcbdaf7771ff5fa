"""Exported tables as events: an upsert for each row, already in the form that Intake admits."""

from collections.abc import Collection, Container, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from oppscore.base import UserError
from oppscore.crm.categorical import Categorical, Indices
from oppscore.crm.events import UNDATED, Event
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.values import YES, casefold, label
from oppscore.exports.fields import (
    depended_on,
    read_fields,
    required,
    rows_of,
    spellings,
    structural,
    times,
)
from oppscore.exports.formats import frame_sheet, open_sheet
from oppscore.exports.history import history_events
from oppscore.exports.sheet import CellError, Sheet

MAX_ID_LENGTH = 512


def export_events(schema: Schema, exported_at: datetime | None = None) -> Iterator[Event]:
    """Every configured file: related tables, then history, then the deals.

    The tables are all checked before the first event, so a bad one never leaves half a load.
    """
    tables = {
        entity: TableRows(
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
        yield from rows.events(exported_at)
    opened = deals.opened() if deals and any(h.old for h in schema.history) else {}
    last_change: dict[str, datetime] = {}
    for history in schema.history:
        for event in history_events(schema, history, opened):
            if event.entity == DEAL and event.time > last_change.get(event.id, UNDATED):
                last_change[event.id] = event.time
            yield event
    if deals:
        yield from deals.events(exported_at, last_change)


def file_events(
    schema: Schema,
    path: Path,
    exported_at: datetime | None = None,
    needed: Collection[str] | None = None,
) -> Iterator[Event]:
    return deal_rows(schema, path, needed).events(exported_at)


def deal_rows(schema: Schema, path: Path, needed: Collection[str] | None) -> "TableRows":
    """One more table of deals. `needed` names the features to read, which it must have: by
    default all, though it may lack those that closing a deal fills in."""
    return _more_deals(schema, _open(schema, DEAL, path), needed)


def frame_events(
    schema: Schema, frame: Any, needed: Collection[str] | None = None
) -> Iterator[Event]:
    """The same, for a pandas DataFrame."""
    return _more_deals(schema, frame_sheet(frame), needed).events(None)


def _open(schema: Schema, entity: str, path: Path) -> Sheet:
    table = schema.tables[entity]
    expected = [name for options in spellings(table.fields).values() for name in options]
    return open_sheet(path, table.dialect, expected)


def _more_deals(schema: Schema, sheet: Sheet, needed: Collection[str] | None) -> "TableRows":
    deal, roles, outcome = schema.deal, schema.roles, schema.outcome
    links = (name for name, field in deal.fields.items() if field.to)
    read = deal.fields.keys() if needed is None else {*needed, *links, *structural(schema, DEAL)}
    if needed is None:
        spared = {deal.modified, roles.name, roles.closed, roles.close_date, roles.probability}
        needed = depended_on(schema, DEAL) - spared
    wanted = {*needed, deal.currency} - {deal.id, deal.deleted, *outcome.won, *outcome.lost}
    # Numbered rows would be taken for the deals that other tables' rows point at.
    if any(join.backward for join in schema.joins.values()):
        wanted.add(deal.id)
    return TableRows(schema, DEAL, sheet, set(filter(None, wanted)), read)


class TableRows:
    def __init__(
        self,
        schema: Schema,
        entity: str,
        sheet: Sheet,
        needed: Container[str],
        read: Container[str],
    ) -> None:
        table = schema.tables[entity]
        headers = sheet.match(spellings(table.fields))
        absent = [n for n in table.fields if n in needed and n not in headers]
        if absent or not headers:
            names = [f"`{table.fields[n].column or n}`" for n in absent or table.fields]
            raise UserError(
                f"{sheet.source} has no column {', '.join(names[:8])}. Export it too, or correct "
                f"[tables.{entity}.fields] in the config: `column` gives a field's header."
            )
        self._entity, self._created, self._lines = entity, schema.roles.created, sheet.rows
        self._deleted = table.deleted
        headers = {name: header for name, header in headers.items() if name in read}
        self._columns = read_fields(schema, entity, sheet, headers, table.dialect)
        modified = self._columns.get(table.modified or "")
        self._times = (
            times(modified) if modified else Categorical([None], np.zeros(len(sheet), int))
        )
        if table.id in headers:
            self._ids = self._columns[table.id]
            self._check_ids(sheet, headers[table.id])
        else:
            self._ids = Categorical(list(map(str, range(1, len(sheet) + 1))), np.arange(len(sheet)))

    def events(
        self,
        exported_at: datetime | None,
        last_change: Mapping[str, datetime] = {},
        rows: Indices | None = None,
    ) -> Iterator[Event]:
        """An undated row follows its history. Otherwise its last values would seem its first."""
        names = list(self._columns)
        event = {"entity": self._entity, "op": "upsert", "read_at": exported_at}
        build = Event.__pydantic_validator__.validate_python
        for row in rows_of([*self._columns.values(), self._ids, self._times], rows):
            time = row[-1] or exported_at or last_change.get(row[-2], UNDATED)
            upsert = build({**event, "id": row[-2], "time": time})
            fields = upsert.__dict__["fields"] = dict(zip(names, row, strict=False))
            if self._deleted and casefold(label(fields.get(self._deleted) or "") or "") in YES:
                upsert.op = "delete"
            yield upsert

    def __len__(self) -> int:
        return len(self._lines)

    def latest(self) -> Indices:
        """Each record's newest row. A table may list one twice, as it stood at two times."""
        ids = self._ids.cells()
        if len(set(ids)) == len(ids):
            return np.arange(len(ids))
        times = [time or UNDATED for time in self._times.cells()]
        newest = {ids[row]: row for row in sorted(range(len(ids)), key=times.__getitem__)}
        return np.array(sorted(newest.values()))

    def opened(self) -> dict[str, datetime | None]:
        created = self._columns.get(self._created or "")
        return dict(zip(self._ids.cells(), times(created).cells(), strict=True)) if created else {}

    def _check_ids(self, sheet: Sheet, header: str) -> None:
        ids = required(sheet, header, self._ids, "id").values
        if max(map(len, ids), default=0) > MAX_ID_LENGTH:
            cell = max(sheet.columns[header].values, key=len)
            raise sheet.fault(header, CellError(cell, "is too long for an id."))
        if len(set(ids)) == len(sheet):
            return
        # Copies are harmless, and rows of different times are one record's versions.
        seen: dict[tuple[Any, ...], tuple[int, tuple[Any, ...]]] = {}
        rows = rows_of([self._ids, self._times, *self._columns.values()])
        for line, row in zip(sheet.rows.tolist(), rows, strict=True):
            first, earlier = seen.setdefault(row[:2], (line, row))
            if earlier != row:
                raise UserError(
                    f"{sheet.source}, rows {first} and {line}, column `{header}`: both have the "
                    f"id {row[0][:40]!r}, with different values. Keep one, or set the table's "
                    "`modified` to the date that tells them apart."
                )
