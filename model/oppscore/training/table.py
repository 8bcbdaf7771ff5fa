"""Facts at rest: one array for each column, and one row for each sight of a deal."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from sys import intern
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oppscore.features.columns import Column
from oppscore.features.facts import Batch, Facts

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indexes = NDArray[np.int64]

# Two models that group or label a column differently still read the same values.
Key = tuple[str, str, str]

_EMPTY = np.array(["empty", None], object)


def key(column: Column) -> Key:
    return column.source, column.measure, column.kind


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    ids: NDArray[np.object_]
    time: Floats
    weight: Floats
    values: dict[Key, NDArray[Any]]  # An unknown number is NaN, and anything else unknown None.

    @classmethod
    def of(
        cls,
        columns: Sequence[Column],
        facts: Facts,
        ids: Sequence[str],
        time: ArrayLike,
        weight: ArrayLike = 1.0,
    ) -> "Table":
        values = {key(c): _array(c, found) for c, found in zip(columns, facts, strict=True)}
        ones = np.ones(len(ids))
        times, weights = ones * np.asarray(time), ones * np.asarray(weight)
        return cls(columns, np.array(ids, object), times, weights, values)

    @classmethod
    def read(
        cls,
        columns: Sequence[Column],
        batch: Batch,
        ids: Sequence[str],
        time: float,
        weight: ArrayLike = 1.0,
    ) -> "Table":
        """Whether a field is empty shows in its first column, which saves reading it again."""
        plain = [column for column in columns if column.measure != "empty"]
        table = cls.of(plain, batch.facts(plain), ids, time, weight)
        first = {column.source: column for column in reversed(plain)}
        for column in columns:
            if column.measure == "empty":
                table.values[key(column)] = _EMPTY[table.known(first[column.source]) * 1]
        return replace(table, columns=columns)

    @classmethod
    def join(cls, columns: Sequence[Column], tables: Iterable["Table"]) -> "Table":
        parts = [cls.of(columns, [[] for _ in columns], [], 0), *tables]
        return cls(
            columns,
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.time for part in parts]),
            np.concatenate([part.weight for part in parts]),
            {key(c): np.concatenate([part[c] for part in parts]) for c in columns},
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, column: Column) -> NDArray[Any]:
        return self.values[key(column)]

    def facts(self, columns: Sequence[Column]) -> list[Any]:
        """What an encoder takes."""
        return [self[column] for column in columns]

    def known(self, column: Column) -> Flags:
        values = self[column]
        return ~np.isnan(values) if column.kind == "number" else values.astype(bool)

    def take(self, rows: Flags | Indexes) -> "Table":
        values = {name: found[rows] for name, found in self.values.items()}
        return Table(self.columns, self.ids[rows], self.time[rows], self.weight[rows], values)

    def where(self, wanted: Callable[[str], bool]) -> "Table":
        return self.take(np.fromiter(map(wanted, self.ids), bool, len(self)))

    def blank(self, hidden: Callable[[Column], bool]) -> "Table":
        blanks = {key(c): _array(c, [None]).repeat(len(self)) for c in self.columns if hidden(c)}
        return replace(self, values=self.values | blanks)


def _array(column: Column, values: list[Any]) -> NDArray[Any]:
    if column.kind == "number":
        return np.array(values, np.float32)
    shared = (intern(value) if type(value) is str else value for value in values)
    return np.fromiter(shared, object, len(values))
