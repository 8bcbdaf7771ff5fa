"""The way back along a link: from a record to the records that point at it."""

import numpy as np
from numpy.typing import NDArray

from oppscore.crm.arrays import Indexes, grow
from oppscore.crm.compiled import compiled

_Numbers = NDArray[np.int32]


class Backlinks:
    """A linked list for each target. It only grows, so it gives candidates: a holder may have
    moved on, and may be listed twice. Entries and rows are stored plus one, so that 0 is none."""

    def __init__(self) -> None:
        self.size = 0
        self._first = np.zeros(0, np.int32)  # By target.
        self._last_target = np.zeros(0, np.int32)  # By holder.
        self._next, self._holder = np.zeros(0, np.int32), np.zeros(0, np.int32)  # By entry.

    def add(self, holders: Indexes, targets: Indexes) -> None:
        if len(holders):
            grow(self._first, int(targets.max()) + 1)
            grow(self._last_target, int(holders.max()) + 1)
            grow(self._next, self.size + len(holders))
            grow(self._holder, self.size + len(holders))
            lists = self._first, self._next, self._holder
            self.size = _add(holders, targets, *lists, self._last_target, self.size)

    def of(self, targets: Indexes) -> tuple[Indexes, Indexes]:
        """Pairs of a place in `targets` and a holder, in order of place, each pair once."""
        return _follow(targets, self._first, self._next, self._holder, len(self._last_target))


@compiled
def _add(
    holders: Indexes,
    targets: Indexes,
    first: _Numbers,
    following: _Numbers,
    listed: _Numbers,
    last_target: _Numbers,
    size: int,
) -> int:
    for i, holder in enumerate(holders):
        if last_target[holder] != targets[i] + 1:
            following[size], listed[size] = first[targets[i]], holder
            size += 1
            first[targets[i]], last_target[holder] = size, targets[i] + 1
    return size


@compiled
def _follow(
    targets: Indexes, first: _Numbers, following: _Numbers, listed: _Numbers, rows: int
) -> tuple[Indexes, Indexes]:
    total = 0
    for target in targets:
        entry = first[target] if 0 <= target < len(first) else 0
        while entry:
            total, entry = total + 1, following[entry - 1]
    places, holders, end = np.empty(total, np.int64), np.empty(total, np.int64), 0
    seen = np.zeros(rows // 8 + 1, np.uint8)
    for place, target in enumerate(targets):
        entry, start = first[target] if 0 <= target < len(first) else 0, end
        while entry:
            holder, entry = listed[entry - 1], following[entry - 1]
            if not seen[holder >> 3] & 1 << (holder & 7):
                seen[holder >> 3] |= 1 << (holder & 7)
                places[end], holders[end], end = place, holder, end + 1
        for holder in holders[start:end]:
            seen[holder >> 3] = 0
    return places[:end], holders[:end]
