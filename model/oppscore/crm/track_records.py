"""Track records: how many deals each account and each owner has won and lost."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from oppscore.crm.arrays import Flags, Floats, Indexes, grow

LOSS, NO_RESULT, WIN = -1, 0, 1


class Closings(NamedTuple):
    """What some deals count for."""

    results: Indexes
    parties: Indexes  # A row for each deal, and a column for each field.

    @classmethod
    def of(cls, results: NDArray[Any], columns: list[NDArray[Any]]) -> Self:
        """A deal that has no result has no parties, and the reverse."""
        parties = np.array(columns, np.int64).reshape(len(columns), len(results)).T
        parties[results == NO_RESULT] = -1
        return cls(np.where((parties >= 0).any(axis=1), results, NO_RESULT), parties)

    @classmethod
    def join(cls, parts: Sequence["Closings"]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, deals: Flags | Indexes) -> "Closings":
        return Closings(self.results[deals], self.parties[deals])


class Tally(NamedTuple):
    wins: Floats
    losses: Floats


class TrackRecords:
    """One small row for each closed deal, by the deal's row. A party is an account or an owner,
    as the code that the deal's field holds, or -1.

    A deal counts as it stands now, from the time that it closed. So one that was reopened, deleted
    or handed to another owner is put right for the past too.
    """

    def __init__(self, fields: list[str]) -> None:
        self.fields = fields
        self._results = np.zeros(0, np.int8)
        self._closed = np.zeros(0)  # In seconds, or 0 where that is not known.
        self._parties = {name: np.zeros(0, np.int32) for name in fields}
        # By party: its losses, then its wins.
        self._counts = {name: np.zeros(2, np.int32) for name in fields}
        self._sorted: dict[tuple[str, int], NDArray[Any]] = {}  # Kept until the next change.

    def rows(self) -> Indexes:
        return np.flatnonzero(self._results)

    def get(self, rows: Indexes) -> Closings:
        self._reserve(rows)
        return Closings.of(self._results[rows], [it[rows] for it in self._parties.values()])

    def put(self, rows: Indexes, closings: Closings) -> None:
        """Replace what these deals, each listed once, count for."""
        self._reserve(rows)
        self._sorted.clear()
        self._count(rows, -1)
        self._results[rows] = closings.results
        for name, codes in zip(self.fields, closings.parties.T, strict=True):
            self._parties[name][rows] = codes
            grow(self._counts[name], 2 * int(codes.max(initial=0)) + 2)
        self._count(rows, 1)

    def date(self, rows: Indexes, closed: Floats) -> None:
        """Say when deals closed. Until then they count only in the present."""
        self._reserve(rows)
        self._sorted.clear()
        self._closed[rows] = np.nan_to_num(closed, posinf=0)

    def tally(self, name: str, parties: Indexes, before: Floats, but: Indexes) -> Tally:
        """Each party's deals that had closed before its time, leaving out the deal `but`."""
        self._reserve(but)
        grow(counts := self._counts[name], 2 * int(parties.max(initial=0)) + 2)
        found = Tally(*(counts[2 * parties.clip(0) + won] * 1.0 for won in (1, 0)))
        if (past := np.flatnonzero(before < np.inf)).size:
            for tally, sign in zip(found, (WIN, LOSS), strict=True):
                tally[past] = self._closed_before(name, sign, parties[past], before[past])
        closed = self._closed[but]
        own = (but >= 0) & (self._parties[name][but] == parties)
        own &= (before == np.inf) | (closed != 0) & (closed < before)
        for tally, sign in zip(found, (WIN, LOSS), strict=True):
            tally -= own & (self._results[but] == sign)
            tally *= parties >= 0
        return found

    def _closed_before(self, name: str, sign: int, parties: Indexes, before: Floats) -> Indexes:
        # Complex numbers sort by their real part, and then by their imaginary part.
        if (closings := self._sorted.get((name, sign))) is None:
            rows = np.flatnonzero((self._results == sign) & (self._closed != 0))
            closings = np.sort(self._parties[name][rows] + 1j * self._closed[rows])
            self._sorted[name, sign] = closings
        first = np.searchsorted(closings, parties + complex(0, -np.inf))
        return np.array(np.searchsorted(closings, parties + 1j * before) - first)

    def _count(self, rows: Indexes, step: int) -> None:
        for name, counts in self._counts.items():
            some = rows[(self._results[rows] != NO_RESULT) & (self._parties[name][rows] >= 0)]
            np.add.at(counts, 2 * self._parties[name][some] + (self._results[some] > 0), step)

    def _reserve(self, rows: Indexes) -> None:
        arrays: list[Any] = [self._results, self._closed, *self._parties.values()]
        for array in arrays:
            grow(array, int(rows.max(initial=0)) + 1)
