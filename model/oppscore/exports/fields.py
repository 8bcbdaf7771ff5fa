"""A sheet's columns as a table's fields, in the form that Intake gives an event's."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oppscore.base import UserError
from oppscore.crm.categorical import Categorical, Indices
from oppscore.crm.events import UNDATED, BadEventError, Event
from oppscore.crm.files import Dialect
from oppscore.crm.intake import Intake
from oppscore.crm.schema import DEAL, Field, Schema
from oppscore.crm.values import seconds
from oppscore.exports.cells import CellReader
from oppscore.exports.sheet import CellError, Sheet, slug

CHUNK_ROWS = 1_000


def spellings(fields: Mapping[str, Field]) -> dict[str, tuple[str, ...]]:
    return {name: (field.column or name, name) for name, field in fields.items()}


def depended_on(schema: Schema, entity: str) -> set[str]:
    """The fields that oppscore reads for itself, the links and the features."""
    own, fields = schema.structural(entity), schema.stored(entity)
    return {name for name, field in fields.items() if name in own or field.to or not field.exclude}


def read_fields(
    schema: Schema, entity: str, sheet: Sheet, headers: Mapping[str, str], dialect: Dialect
) -> dict[str, Categorical]:
    """`headers` gives each field's column. Admitting values, not rows, is what makes this fast."""
    table = schema.tables[entity]
    types = {header: table.fields[name].type for name, header in headers.items()}
    # Where rows name their currency, the features convert them.
    reader = CellReader(
        sheet, types, dialect, None if schema.currency_table(entity) else schema.rates
    )
    intake, vital = Intake(schema), depended_on(schema, entity)

    def read(name: str, header: str) -> Categorical:
        column, field = reader.read(header), table.fields[name]
        if entity == DEAL and field.type == "category":
            column = _with_outcome_spelling(schema, name, column)
        lengthened = schema.crm == "salesforce" and field.type in ("id", "link")
        if not (field.aliases or lengthened or field.type == "list" or name == table.currency):
            return column
        event = Event(entity=entity, id="-", op="patch", time=UNDATED)

        def normalize(cell: str, value: Any) -> Any:
            vars(event)["fields"] = {name: value}
            try:
                return (intake.normalize(event).fields or {})[name]
            except BadEventError as error:
                raise sheet.fault(header, CellError(cell, f"is refused. {error}")) from None

        return Categorical(
            list(map(normalize, sheet.columns[header].values, column.values)), column.codes
        )

    columns, stored = {}, schema.stored(entity)
    for name, header in headers.items():
        if name not in stored:
            continue
        # A column that nothing reads is not worth refusing a file for.
        with suppress(*(() if name in vital else (UserError,))):
            columns[name] = read(name, header)
    return columns


def _with_outcome_spelling(schema: Schema, name: str, column: Categorical) -> Categorical:
    """A typed "won." must not pass for one more open stage."""
    closing = (*schema.outcome.won.get(name, ()), *schema.outcome.lost.get(name, ()))
    spelt = {slug(value): value for value in closing if slug(value).isalpha()}
    if not spelt:
        return column
    return column.map(lambda v: v if v is None or v in closing else spelt.get(slug(v), v))


def required(sheet: Sheet, header: str, column: Categorical, what: str) -> Categorical:
    if None in column.values:
        cell = sheet.columns[header].values[column.values.index(None)]
        raise sheet.fault(header, CellError(cell, f"is no {what}. Fill it in, or remove the row."))
    return column


def times(column: Categorical) -> NDArray[np.float64]:
    """A date column in seconds, with NaN for empty."""
    return np.array([iso and seconds(iso) for iso in column.values], float)[column.codes]


def rows_of(
    columns: Sequence[Categorical], rows: Indices | None = None
) -> Iterator[tuple[Any, ...]]:
    """Row by row, without ever holding every cell."""
    rows = np.arange(len(columns[0].codes)) if rows is None else rows
    starts = range(0, len(rows), CHUNK_ROWS)
    chunks = ([column.cells(rows[at : at + CHUNK_ROWS]) for column in columns] for at in starts)
    return chain.from_iterable(zip(*chunk, strict=True) for chunk in chunks)
