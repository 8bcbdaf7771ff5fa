"""The columns that a schema offers a model. Each is declared once, with its type and its group."""

import re
from collections.abc import Iterator
from typing import Literal

from oppscore.base import Section
from oppscore.crm.schema import DEAL, Field, Schema

Kind = Literal["number", "category", "list", "text"]

# What a column takes from its field.
Measure = Literal[
    "value",
    "age",  # Days since the date.
    "days_since",
    "days_left",  # Days until the date; negative once it has passed.
    "days_in_stage",
    "pushes",  # How often the date moved later.
    "changes",
    "growth",  # The value against the first one seen, in percent.
    "count",  # These three and `values` run over a deal's many rows.
    "total",
    "average",
    "values",
    "empty",  # The field is known to be empty, which is not the same as unknown.
]


class Column(Section):
    table: str
    field: str
    measure: Measure
    kind: Kind
    group: str
    label: str

    @property
    def source(self) -> str:
        """The field, as users name it: `Amount` on the deal, `account.Industry` elsewhere."""
        return self.field if self.table == DEAL else f"{self.table}.{self.field}"

    @property
    def name(self) -> str:
        plain = self.measure in ("value", "values", "age", "days_since", "days_left")
        return self.source if plain else f"{self.source}:{self.measure}"

    def emptiness(self) -> "Column":
        """A companion for a field whose being empty tells something. It resets with its group."""
        return self.model_copy(update={"measure": "empty", "kind": "category"})


def offered_columns(schema: Schema) -> list[Column]:
    """Every column that the config allows. Training picks among them."""
    return [
        Column(
            table=entity,
            field=name,
            measure=measure,
            kind=kind,
            group=field.group or _default_group(schema, entity, name, field),
            label=words(entity)
            if measure == "count"
            else field.label or words(field.column or name),
        )
        for entity in (DEAL, *schema.joins)
        for name, field in schema.tables[entity].fields.items()
        for measure, kind in _measures(schema, entity, name, field)
    ]


def _measures(
    schema: Schema, entity: str, name: str, field: Field
) -> Iterator[tuple[Measure, Kind]]:
    table, route = schema.tables[entity], schema.route(entity)
    many = bool(route) and route[0].backward and schema.tables[route[0].table].many
    if field.to == DEAL:
        if many and name == route[-1].field:
            yield "count", "number"
    elif field.exclude or field.type == "id" or name in (table.id, table.modified, table.deleted):
        return
    elif many:
        yield from _MANY.get(field.type, ())
    elif entity == DEAL and field.type == "date":
        yield from _date_measures(schema, name)
    else:
        yield _ONE[field.type]
        if entity == DEAL and name == schema.roles.stage:
            yield "days_in_stage", "number"
        if entity == DEAL and name == schema.roles.amount:
            yield from (("changes", "number"), ("growth", "number"))


def _date_measures(schema: Schema, name: str) -> Iterator[tuple[Measure, Kind]]:
    if name == schema.roles.close_date:
        yield from (("days_left", "number"), ("pushes", "number"))
    elif name == schema.roles.created:
        yield "age", "number"
    elif name != schema.roles.closed:
        yield "days_since", "number"


_ONE: dict[str, tuple[Measure, Kind]] = {
    "number": ("value", "number"),
    "money": ("value", "number"),
    "date": ("days_since", "number"),
    "category": ("value", "category"),
    "link": ("value", "category"),
    "list": ("value", "list"),
    "text": ("value", "text"),
}
_MANY: dict[str, list[tuple[Measure, Kind]]] = {
    "number": [("total", "number"), ("average", "number")],
    "money": [("total", "number"), ("average", "number")],
    "category": [("values", "list")],
    "link": [("values", "list")],
    "list": [("values", "list")],
    "text": [("values", "text")],
}


def _default_group(schema: Schema, entity: str, name: str, field: Field) -> str:
    return (field.to or name) if entity == DEAL else schema.route(entity)[0].table


def words(name: str) -> str:
    """`NumberOfEmployees__c` or `number_of_employees`, as `Number of employees`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name.removesuffix("__c"))
    text = " ".join(word if word.isupper() else word.lower() for word in spaced.split())
    return text[:1].upper() + text[1:] or name
