"""History as patches: from a table of past states, a table of changes, or a file of events."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from operator import attrgetter

import numpy as np

from oppscore.base import UserError
from oppscore.crm.categorical import Categorical
from oppscore.crm.events import Event
from oppscore.crm.files import Dialect, History
from oppscore.crm.ids import long_salesforce_id
from oppscore.crm.schema import DEAL, FieldType, Schema
from oppscore.exports.cells import CellReader
from oppscore.exports.fields import read_fields, required, rows_of, spellings, times
from oppscore.exports.formats import open_sheet
from oppscore.exports.lines import line_events
from oppscore.exports.sheet import Sheet, slug


def history_events(
    schema: Schema, history: History, opened: Mapping[str, datetime | None]
) -> Iterator[Event]:
    """`opened` dates what a field held before its first change."""
    if history.holds_events:
        yield from line_events(schema, history.file)
        return
    named = [history.deal, history.time, history.field, history.old, history.new]
    wanted = [*filter(None, named), *history.columns.values()]
    sheet = open_sheet(history.file, history.dialect, wanted)
    headers = sheet.match({name: (name,) for name in wanted})
    if absent := [name for name in wanted if name not in headers]:
        raise UserError(f"{sheet.source} has no column `{absent[0]}`, which [[history]] names.")
    deal, time, field, old, new = (headers.get(name or "") for name in named)
    assert deal is not None
    assert time is not None
    if field and new:
        ids, at, dialect = _keys(schema, sheet, deal, time, history.dialect, {})
        changes = _Changes(schema, sheet, dialect, ids, at)
        yield from changes.events(field, old, new, opened)
    else:
        chosen = {name: headers[column] for name, column in history.columns.items()}
        yield from _states(schema, sheet, deal, time, history.dialect, chosen)


def _keys(
    schema: Schema, sheet: Sheet, deal: str, time: str, dialect: Dialect, others: dict[str, str]
) -> tuple[Categorical, Categorical, Dialect]:
    """Each row's deal and time, and the dialect with the date order that the file shows."""
    types: dict[str, FieldType] = {h: schema.deal.fields[name].type for name, h in others.items()}
    reader = CellReader(sheet, types | {deal: "id", time: "date"}, dialect, None)
    ids = required(sheet, deal, reader.read(deal), "id")
    at = times(required(sheet, time, reader.read(time), "date"))
    shown = dialect.model_copy(update={"date_order": reader.order_shown or dialect.date_order})
    return ids.map(long_salesforce_id) if schema.crm == "salesforce" else ids, at, shown


def _states(
    schema: Schema, sheet: Sheet, deal: str, time: str, dialect: Dialect, headers: dict[str, str]
) -> Iterator[Event]:
    own = (schema.deal.id, schema.deal.modified, schema.roles.created)
    shared = {name: f for name, f in schema.deal.fields.items() if name not in own}
    if stray := headers.keys() - schema.deal.fields.keys():
        raise UserError(f"history.columns names `{min(stray)}`, which is no field of a deal.")
    headers = headers or sheet.match(spellings(shared))
    headers = {name: header for name, header in headers.items() if header not in (deal, time)}
    if not headers:
        raise UserError(f"{sheet.source} has none of a deal's fields. Set history.columns.")
    ids, at, dialect = _keys(schema, sheet, deal, time, dialect, headers)
    columns = read_fields(schema, DEAL, sheet, headers, dialect)
    order = _chronological(at)
    ordered = [Categorical(c.values, c.codes[order]) for c in (*columns.values(), ids, at)]
    for row in rows_of(ordered):
        fields = dict(zip(columns, row, strict=False))
        yield Event(entity=DEAL, id=row[-2], op="patch", time=row[-1], fields=fields)


def _chronological(at: Categorical) -> np.ndarray:
    """Rows by time. A file that lists the newest first is taken to do so within one time too."""
    seconds = np.array([moment.timestamp() for moment in at.values])[at.codes]
    steps = np.diff(seconds)
    if (steps < 0).any() and (steps <= 0).all():
        return np.arange(len(seconds))[::-1]
    return np.argsort(seconds, kind="stable")


class _Changes:
    """A row for each change of one field, as in Salesforce's OpportunityFieldHistory."""

    def __init__(
        self, schema: Schema, sheet: Sheet, dialect: Dialect, ids: Categorical, at: Categorical
    ) -> None:
        self._schema, self._sheet, self._dialect = schema, sheet, dialect
        self._ids, self._at = ids, at

    def events(
        self,
        field: str,
        old: str | None,
        new: str,
        opened: Mapping[str, datetime | None],
    ) -> list[Event]:
        events, changed = [], self._sheet.columns[field].map(slug)
        for name, options in spellings(self._schema.deal.fields).items():
            rows = changed.where(set(map(slug, options)).__contains__)
            if not rows.any():
                continue
            ids, at = self._ids.only(rows), self._at.only(rows)
            after = self._values(name, new, rows)
            before = self._values(name, old, rows) if old else None
            seen = set()
            for row in _chronological(at).tolist():
                id, time = ids.values[ids.codes[row]], at.values[at.codes[row]]
                start = opened.get(id)
                if before and id not in seen and start and start < time:
                    events.append(_patch(id, start, name, before[row]))
                seen.add(id)
                events.append(_patch(id, time, name, after[row]))
        return sorted(events, key=attrgetter("time"))

    def _values(self, name: str, header: str, rows: np.ndarray) -> list[object]:
        sheet = self._sheet
        part = replace(
            sheet, columns={header: sheet.columns[header].only(rows)}, rows=sheet.rows[rows]
        )
        read = read_fields(self._schema, DEAL, part, {name: header}, self._dialect)
        return read[name].cells() if read else [None] * len(part)


def _patch(id: str, time: datetime, name: str, value: object) -> Event:
    return Event(entity=DEAL, id=id, op="patch", time=time, fields={name: value})
