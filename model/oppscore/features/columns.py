"""The columns that a schema offers a model. Each is declared once, with its type and its group."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from oppscore.base import Section
from oppscore.crm.schema import DEAL, Field, Schema
from oppscore.features.measures import MEASURES, MeasureName
from oppscore.features.phrases import lowered

Kind = Literal["number", "category", "list", "text"]


class Column(Section):
    table: str
    field: str
    measure: MeasureName
    kind: Kind
    group: str
    label: str

    @property
    def source(self) -> str:
        """The field, as users name it: `Amount` on the deal, `account.Industry` elsewhere."""
        return self.field if self.table == DEAL else f"{self.table}.{self.field}"

    @property
    def name(self) -> str:
        return self.source if MEASURES[self.measure].main else f"{self.source}:{self.measure}"

    @property
    def moves_daily(self) -> bool:
        return MEASURES[self.measure].clock

    @property
    def reads_history(self) -> bool:
        return MEASURES[self.measure].history

    @property
    def is_plain(self) -> bool:
        """It says what the field holds, whenever it is read."""
        return not (self.moves_daily or self.reads_history or self.measure == "empty")

    def phrase(self, value: Any) -> str:
        """The value in a seller's words. Free text is never quoted."""
        if self.kind == "text":
            return f"Wording of {lowered(self.label)}"
        return MEASURES[self.measure].wording(self.label, value)

    def emptiness(self) -> "Column":
        """An indicator for a field whose being empty tells something. It resets with its group."""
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
        for name, field in schema.stored(entity).items()
        for measure, kind in _measures(schema, entity, name, field)
    ]


def _measures(
    schema: Schema, entity: str, name: str, field: Field
) -> Iterator[tuple[MeasureName, Kind]]:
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


def _date_measures(schema: Schema, name: str) -> Iterator[tuple[MeasureName, Kind]]:
    if name == schema.roles.close_date:
        yield from (("days_left", "number"), ("pushes", "number"))
    elif name == schema.roles.created:
        yield "age", "number"
    elif name != schema.roles.closed:
        yield "days_since", "number"


_ONE: dict[str, tuple[MeasureName, Kind]] = {
    "number": ("value", "number"),
    "money": ("value", "number"),
    "date": ("days_since", "number"),
    "category": ("value", "category"),
    "link": ("value", "category"),
    "list": ("value", "list"),
    "text": ("value", "text"),
}
_MANY: dict[str, list[tuple[MeasureName, Kind]]] = {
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
