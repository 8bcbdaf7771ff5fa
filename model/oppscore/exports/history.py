"""History as patches: from a table of past states, or a table of changes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from oppscore.base import UserError
from oppscore.crm.categorical import Indices
from oppscore.crm.cells import PATCH, FieldIndex
from oppscore.crm.files import Dialect, History
from oppscore.crm.schema import DEAL, FieldType, Schema
from oppscore.exports.cells import CellReader
from oppscore.exports.columns import Column, Floats, Mask, Typed, texts_of
from oppscore.exports.fields import long_ids, read_fields, require, spellings
from oppscore.exports.formats import open_sheet
from oppscore.exports.rows import Rows
from oppscore.exports.sheet import Sheet, slug


def history_rows(schema: Schema, history: History, deals: Rows | None) -> list[Rows]:
    """Each part is in order of time. `deals` date what a field held before its first change."""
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
        opened = _opened(schema, deals, ids)
        return list(_FieldChanges(schema, sheet, dialect, ids, at, opened).rows(field, old, new))
    chosen = {name: headers[column] for name, column in history.columns.items()}
    return [_states(schema, sheet, deal, time, history.dialect, chosen)]


def _keys(
    schema: Schema, sheet: Sheet, deal: str, time: str, dialect: Dialect, others: dict[str, str]
) -> tuple[Column, Floats, Dialect]:
    """Each row's deal and time, and the dialect with the date order that the file shows."""
    types: dict[str, FieldType] = {h: schema.deal.fields[name].type for name, h in others.items()}
    reader = CellReader(sheet, types | {deal: "id", time: "date"}, dialect, None)
    ids = reader.read(deal)
    assert isinstance(ids, Column)
    require(sheet, deal, ids.filled, "id")
    at = reader.read(time)
    assert not isinstance(at, Column)
    require(sheet, time, ~np.isnan(at), "date")
    shown = dialect.model_copy(update={"date_order": reader.order_shown or dialect.date_order})
    return long_ids(schema, ids), at, shown


def _states(
    schema: Schema, sheet: Sheet, deal: str, time: str, dialect: Dialect, headers: dict[str, str]
) -> Rows:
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
    return _patches(schema, ids, at, columns).take(_chronological(at))


def _patches(schema: Schema, ids: Column, at: Floats, columns: Mapping[str, Typed]) -> Rows:
    return Rows(FieldIndex(schema, DEAL), ids, np.full(len(at), PATCH), at, columns)


def _chronological(at: Floats) -> Indices:
    """Rows by time. A file that lists the newest first is taken to do so within one time too."""
    steps = np.diff(at)
    if (steps < 0).any() and (steps <= 0).all():
        return np.arange(len(at))[::-1]
    return np.argsort(at, kind="stable")


def _opened(schema: Schema, deals: Rows | None, ids: Column) -> Floats:
    """When each row's deal was created, or NaN."""
    created = deals.columns.get(schema.roles.created or "") if deals else None
    if deals is None or not isinstance(created, np.ndarray):
        return np.full(len(ids.codes), np.nan)
    by_deal = np.full(len(deals.ids.texts) + 1, np.nan)  # The last is for ids that no deal has.
    by_deal[deals.ids.codes] = created
    return by_deal[ids.places_in(deals.ids)]


@dataclass(frozen=True)
class _FieldChanges:
    """A row for each change of one field, as in Salesforce's OpportunityFieldHistory."""

    schema: Schema
    sheet: Sheet
    dialect: Dialect
    ids: Column
    at: Floats
    opened: Floats

    def rows(self, field: str, old: str | None, new: str) -> Iterator[Rows]:
        changed = self.sheet.columns[field].map(slug)
        for name, options in spellings(self.schema.stored(DEAL)).items():
            own = changed.where(set(map(slug, options)).__contains__)
            if not own.any():
                continue
            ids, at, opened = self.ids[own], self.at[own], self.opened[own]
            order = _chronological(at)
            after = _patches(self.schema, ids, at, {name: self._values(name, new, own)}).take(order)
            if old:
                firsts = order[np.unique(after.ids.codes, return_index=True)[1]]
                firsts = firsts[opened[firsts] < at[firsts]]
                before = _patches(self.schema, ids, opened, {name: self._values(name, old, own)})
                yield before.take(firsts[np.argsort(opened[firsts], kind="stable")])
            yield after

    def _values(self, name: str, header: str, rows: Mask) -> Typed:
        sheet = self.sheet
        part = replace(
            sheet, columns={header: sheet.columns[header].only(rows)}, rows=sheet.rows[rows]
        )
        read = read_fields(self.schema, DEAL, part, {name: header}, self.dialect)
        if name in read:
            return read[name]
        # The field is excluded, and its values could not be read.
        if self.schema.deal.fields[name].type in ("number", "money", "date"):
            return np.full(len(part), np.nan)
        return Column.of(texts_of([""] * len(part)))
