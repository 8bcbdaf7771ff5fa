"""A column in which values recur."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Categorical:
    """Each distinct value once, so that each is converted once."""

    values: list[Any]
    codes: Indices

    @classmethod
    def of(cls, cells: Iterable[Any]) -> Self:
        seen: dict[Any, int] = {}
        codes = np.fromiter((seen.setdefault(cell, len(seen)) for cell in cells), np.int32)
        return cls(list(seen), codes)

    def tolist(self, rows: slice | Indices = slice(None)) -> list[Any]:
        values: list[Any] = self._objects[self.codes[rows]].tolist()
        return values

    @cached_property
    def _objects(self) -> NDArray[np.object_]:
        return np.fromiter(self.values, object, len(self.values))

    def __getitem__(self, rows: Any) -> "Categorical":
        return Categorical(self.values, self.codes[rows])

    def array(self) -> NDArray[np.object_]:
        return self._objects[self.codes]

    def where(self, test: Callable[[Any], object]) -> NDArray[np.bool_]:
        return np.fromiter(map(test, self.values), bool, len(self.values))[self.codes]

    def map(self, change: Callable[[Any], Any]) -> "Categorical":
        return Categorical(list(map(change, self.values)), self.codes)

    @classmethod
    def join(cls, parts: Sequence["Categorical"]) -> Self:
        merged = cls.of(value for part in parts for value in part.values)
        firsts = np.cumsum([0, *(len(part.values) for part in parts)])
        codes = [part.codes + first for part, first in zip(parts, firsts, strict=False)]
        return cls(merged.values, merged.codes[np.concatenate(codes)])

    def trimmed(self) -> "Categorical":
        """A few rows of a large table need not pay for all its values."""
        return self.only() if len(self.values) > len(self.codes) + 32 else self

    def only(self, rows: NDArray[np.bool_] | slice = slice(None)) -> "Categorical":
        """These rows, without the values that only the others had."""
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.values)) > 0
        values = list(map(self.values.__getitem__, np.flatnonzero(used).tolist()))
        return Categorical(values, (np.cumsum(used, dtype=np.int32) - 1)[codes])
