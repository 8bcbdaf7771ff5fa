"""Making a state of any CRM, and reading it back as plain values."""

from math import isnan
from typing import NamedTuple

from oppscore.crm.cells import DATE, spelt
from oppscore.crm.reading import DELETED, WHOLE
from oppscore.crm.schema import DEAL
from oppscore.crm.state import State


class Record(NamedTuple):
    fields: dict  # Those that hold something, as an event would spell them.
    status: int
    gap: float | None

    @property
    def exists(self):
        return self.status == WHOLE

    @property
    def deleted(self):
        return self.status == DELETED


def loaded(schema, events):
    state = State(schema)
    state.apply_all(events)
    return state


def record(state, id, entity=DEAL):
    table = state.tables[entity]
    return next(_records(table, table.find([id])))


def ids_in(state, entity=DEAL):
    table = state.tables[entity]
    return set(table.ids_of(table.rows()))


def contents(state):
    """Every record, by entity and id."""
    return {
        (entity, id): it
        for entity, table in state.tables.items()
        for rows in [table.rows()]
        for id, it in zip(table.ids_of(rows), _records(table, rows), strict=True)
    }


def children(state, entity, link, deal):
    """The ids of the records that point at a deal."""
    rows = state.deals.find([deal])
    return set(state.tables[entity].ids_of(state.pointing_at(entity, link, rows[rows >= 0])[1]))


def _records(table, rows):
    read, columns = table.read(rows, table.fields.names), {}
    for name, form in zip(table.fields.names, table.fields.forms, strict=False):
        columns[name] = [_spelt(value, form) for value in read.column(name).tolist()]
    for place, (status, gap) in enumerate(read.summaries[["status", "gap_at"]].tolist()):
        fields = {name: it[place] for name, it in columns.items() if it[place] is not None}
        yield Record(fields, status, None if isnan(gap) else gap)


def _spelt(value, form):
    if isinstance(value, tuple):
        return list(value)
    return spelt(value, DATE) if form == DATE and value is not None else value
