"""Enrichment: the value of each column for each deal. Training and serving both read here."""

from collections.abc import Callable, Sequence
from itertools import chain, islice, repeat
from math import fsum
from types import NoneType
from typing import Any

from oppscore.crm.records import Record
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.store import Fields, Store
from oppscore.crm.values import PARSERS, casefold
from oppscore.features import trajectory
from oppscore.features.columns import Column
from oppscore.features.trajectory import day

# One list for each column, with one value for each deal: a number, a string, a tuple of strings
# for a list, or None for a value that is not known.
Facts = list[list[Any]]

_ABSENT: Fields = {}
_NUMBERS = {float, NoneType}
_STRINGS = {str, NoneType}


class Batch:
    """Some deals on one day, joined to their related records as each table is needed."""

    def __init__(
        self, schema: Schema, store: Store, ids: Sequence[str], deals: Sequence[Record], today: int
    ) -> None:
        self._schema, self._store, self._ids, self._deals = schema, store, ids, deals
        self._today = today
        self._rows: dict[str, list[Fields]] = {DEAL: [deal.fields for deal in deals]}
        # Where a deal has many rows in a table, they are listed deal by deal: this many for each.
        self._counts: dict[str, list[int]] = {}
        self._values: dict[tuple[str, str], list[Any]] = {}

    def facts(self, columns: Sequence[Column]) -> Facts:
        for table in {column.table for column in columns}:
            self._fetch(table, {column.field for column in columns if column.table == table})
        return [self._read(column) for column in columns]

    def missing(self) -> list[list[str]]:
        """For each deal, the tables next to it in which it has no record."""
        missing: list[list[str]] = [[] for _ in self._ids]
        for join in self._schema.joins.values():
            if join.parent == DEAL:
                for tables, found in zip(missing, self._found(join.table), strict=True):
                    if not found:
                        tables.append(join.table)
        return missing

    def values(self, table: str, name: str) -> list[Any]:
        """A field of each row, with money in the reporting currency."""
        if (table, name) not in self._values:
            self._fetch(table, {name})
        values = self._values[table, name]
        if self._schema.tables[table].fields[name].type != "money" or not (
            rates := self._rates(table)
        ):
            return values
        return [
            None if v is None or rate is None else v * rate
            for v, rate in zip(values, rates, strict=True)
        ]

    def _rates(self, table: str) -> list[float | None]:
        """What each row's money is multiplied by; nothing where rows name no currency."""
        holder = self._schema.currency_table(table)
        if holder is None:
            return []
        codes = self.values(holder, self._schema.tables[holder].currency or "")
        if holder != table:
            codes = list(chain.from_iterable(map(repeat, codes, self._counts[table])))
        known = {casefold(code): rate for code, rate in self._schema.rates.items()}
        rates = {code: known.get(casefold(code)) if code else 1.0 for code in set(codes)}
        return list(map(rates.get, codes))

    def _fetch(self, table: str, names: set[str]) -> None:
        """Row by row, so that each record is visited once."""
        cells: list[Any] = []
        for row in self._join(table):
            cells += map(row.get, names)
        fields = self._schema.tables[table].fields
        for place, name in enumerate(names):
            self._values[table, name] = _typed(cells[place :: len(names)], fields[name].type)

    def _read(self, column: Column) -> list[Any]:
        measure, today = column.measure, self._today
        if measure == "value":
            return self.values(column.table, column.field)
        if measure in _FROM_HISTORY:
            return list(map(_FROM_HISTORY[measure], self._history(column.field)))
        if measure == "days_in_stage":
            created = self._schema.roles.created
            days = map(day, self.values(DEAL, created)) if created else repeat(None)
            histories = self._history(column.field)
            return list(map(trajectory.days_in_stage, histories, days, repeat(today)))
        values = self.values(column.table, column.field)
        if measure in ("age", "days_since"):
            return [None if then is None else today - then for then in map(day, values)]
        if measure == "days_left":
            return [None if then is None else then - today for then in map(day, values)]
        if column.table in self._counts:
            rest = iter(values)
            each = [
                [v for v in islice(rest, n) if v is not None] for n in self._counts[column.table]
            ]
        else:
            each = [[] if value is None else [value] for value in values]
        if measure == "empty":
            return [None if found else "empty" for found in each]
        combine = " ".join if column.kind == "text" else _COMBINED[measure]
        return [combine(found) if found else None for found in each]

    def _history(self, name: str) -> list[Any]:
        return [deal.history.get(name, ()) for deal in self._deals]

    def _found(self, table: str) -> list[Any]:
        rows = self._join(table)
        return self._counts.get(table) or [row is not _ABSENT for row in rows]

    def _join(self, table: str) -> list[Fields]:
        if table not in self._rows:
            join = self._schema.joins[table]
            if not join.backward:
                keys = map(dict.get, self._join(join.parent), repeat(join.field))
                rows = [_ABSENT if r is None else r for r in self._store.look_up(table, keys)]
                if join.parent in self._counts:
                    self._counts[table] = self._counts[join.parent]
            elif self._schema.tables[table].many:
                each = [self._store.pointing_at(table, id) for id in self._ids]
                self._counts[table] = list(map(len, each))
                rows = list(chain.from_iterable(each))
            else:
                rows = [(self._store.pointing_at(table, id) or [_ABSENT])[0] for id in self._ids]
            self._rows[table] = rows
        return self._rows[table]


def _typed(values: list[Any], kind: str) -> list[Any]:
    """Intake has typed most values, but not those stored before the config declared their field."""
    if kind != "list" and (_NUMBERS if kind in ("number", "money") else _STRINGS).issuperset(
        map(type, values)
    ):
        return values
    return [None if value is None else _parsed(value, kind) for value in values]


def _parsed(value: Any, kind: str) -> Any:
    try:
        parsed = PARSERS[kind][0](value)
    except (ValueError, TypeError, OverflowError):
        return None
    return tuple(parsed) if isinstance(parsed, list) else parsed


def _distinct(values: list[Any]) -> tuple[str, ...]:
    return tuple(sorted(set(chain.from_iterable(values) if type(values[0]) is tuple else values)))


_FROM_HISTORY: dict[str, Callable[[Any], Any]] = {
    "pushes": trajectory.pushes,
    "changes": trajectory.changes,
    "growth": trajectory.growth,
}
_COMBINED: dict[str, Callable[[list[Any]], Any]] = {
    "count": len,
    "total": fsum,
    "average": lambda values: fsum(values) / len(values),
    "values": _distinct,
}
