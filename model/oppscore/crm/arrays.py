"""Arrays of slices: how strings and records are held without a Python object for each."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from oppscore.crm.compiled import compiled, subroutine
from oppscore.crm.values import DAY

Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Indexes = NDArray[np.int64]

SCRAMBLE = np.uint64(0x2545F4914F6CDD1D)  # Multiplying by it mixes low bits into high ones.


class Packed(NamedTuple):
    """Slices end to end, as Arrow holds strings: slice `i` is `data[bounds[i] : bounds[i + 1]]`."""

    data: NDArray[Any]
    bounds: Indexes

    @classmethod
    def of_bytes(cls, items: Sequence[bytes]) -> Self:
        return cls(np.frombuffer(bytearray().join(items), np.uint8), _bounds_by_length(items))

    @classmethod
    def of_strings(cls, strings: Sequence[str]) -> Self:
        if (joined := "".join(strings)).isascii():
            data = np.frombuffer(bytearray(joined, "ascii"), np.uint8)
            return cls(data, _bounds_by_length(strings))
        return cls.of_bytes([string.encode(errors="replace") for string in strings])

    @classmethod
    def join(cls, parts: Sequence["Packed"]) -> Self:
        if len(parts) == 1:
            return cls(*parts[0])
        data = np.concatenate([part.data for part in parts])
        return cls(data, bounds_of(np.concatenate([part.sizes for part in parts])))

    @property
    def size(self) -> int:
        return len(self.bounds) - 1

    @property
    def sizes(self) -> Indexes:
        return self.bounds[1:] - self.bounds[:-1]

    @property
    def owners(self) -> Indexes:
        """The slice that each item of `data` is in."""
        return np.repeat(np.arange(self.size), self.sizes)

    def take(self, slices: Indexes) -> "Packed":
        starts = self.bounds[slices]
        return gather(self.data, starts, self.bounds[slices + 1] - starts)

    def keep(self, items: Flags) -> "Packed":
        return Packed(self.data[items], bounds_of(items)[self.bounds])

    def to_bytes(self) -> list[bytes]:
        return list(self.each())

    def each(self) -> Iterator[bytes]:
        """Each slice, made only when it is taken."""
        data = BytesIO(self.data[self.bounds[0] : self.bounds[-1]].tobytes())
        return map(data.read, (self.sizes * self.data.itemsize).tolist())

    def to_strings(self) -> list[str]:
        if len(text := str(self.data.data, "utf-8")) == len(self.data):
            return [text[start:end] for start, end in pairwise(self.bounds.tolist())]
        return list(map(bytes.decode, self.to_bytes()))


class Heap:
    """A slice for each row, in one growing array. A new slice goes at the end, and the holes that
    old ones leave are closed once they take up a fifth of it."""

    def __init__(self, dtype: Any) -> None:
        self.data: NDArray[Any] = np.zeros(0, dtype)
        self.starts, self.sizes = np.zeros(0, np.int64), np.zeros(0, np.int32)
        self.used = self.holes = 0
        self.count = 0  # Of the rows that were given a slice, and still have it.

    def get(self, rows: Indexes) -> Packed:
        return gather(self.data, self.starts[rows], self.sizes[rows].astype(np.int64))

    def put(self, rows: Indexes, slices: Packed) -> None:
        self.clear(rows)
        self.reserve(len(slices.data))
        start, self.used = self.used, self.used + len(slices.data)
        self.data[start : self.used].view(np.uint8)[:] = slices.data.view(np.uint8)
        self.starts[rows], self.sizes[rows] = start + slices.bounds[:-1], slices.sizes
        self.count += len(rows)

    def clear(self, rows: Indexes) -> None:
        self.holes += int(self.sizes[rows].sum())
        self.count -= int(np.count_nonzero(self.sizes[rows]))
        self.sizes[rows] = 0

    def add_rows(self, count: int) -> None:
        """Have at least this many rows."""
        grow(self.starts, count)
        grow(self.sizes, count)

    def reserve(self, items: int) -> None:
        """Make room for more items at `used`."""
        if self.used + items > len(self.data) and 5 * self.holes > self.used:
            self.compact()
        grow(self.data, self.used + items)

    def compact(self) -> None:
        rows = np.flatnonzero(self.sizes)
        rows = rows[np.argsort(self.starts[rows])]
        bounds = bounds_of(self.sizes[rows])
        _move(self.data, self.starts[rows], self.data, bounds)
        self.starts[rows], self.used, self.holes = bounds[:-1], int(bounds[-1]), 0
        if len(self.data) > 2 * self.used:
            self.data.resize(self.used, refcheck=False)


def grow(array: NDArray[Any], size: int) -> None:
    """Lengthen an array with zeros. In place, since a copy would double the peak of memory: so
    nobody may keep a view of it."""
    if size > len(array):
        array.resize(max(size, len(array) * 9 // 8), refcheck=False)


def bounds_of(sizes: NDArray[Any]) -> Indexes:
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=bounds[1:])
    return bounds


def gather(data: NDArray[Any], starts: Indexes, sizes: Indexes) -> Packed:
    bounds = bounds_of(sizes)
    gathered = np.empty(bounds[-1], data.dtype)
    _move(data, starts, gathered, bounds)
    return Packed(gathered, bounds)


def whole_days(seconds: Floats) -> Floats:
    """`seconds // DAY`, without the slow floor division of floats."""
    return np.floor(seconds / DAY)


def distinct(numbers: Indexes) -> Indexes:
    """Sorted, each once. For integers this is several times as fast as `np.unique`."""
    ordered = np.sort(numbers)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def order_by(keys: Indexes) -> Indexes:
    """A stable `np.argsort`, several times as fast, for keys from 0 to 2 ** 31."""
    return np.sort(keys << 32 | np.arange(len(keys))) & 0xFFFFFFFF


def _bounds_by_length(items: Sequence[Sequence[Any]]) -> Indexes:
    return bounds_of(np.fromiter(map(len, items), np.int64, len(items)))


def _move(source: NDArray[Any], starts: Indexes, target: NDArray[Any], bounds: Indexes) -> None:
    _move_bytes(source.view(np.uint8), starts, target.view(np.uint8), bounds, source.itemsize)


@compiled
def _move_bytes(source: Bytes, starts: Indexes, target: Bytes, bounds: Indexes, width: int) -> None:
    for i in range(len(starts)):
        size = (bounds[i + 1] - bounds[i]) * width
        copy(source, starts[i] * width, target, bounds[i] * width, size)


@subroutine
def copy(source: Bytes, start: int, target: Bytes, at: int, size: int) -> None:
    for offset in range(size):  # Unsigned indexes spare Numba the check for negative ones.
        target[np.uint64(at + offset)] = source[np.uint64(start + offset)]


@subroutine
def equal(one: Bytes, start: int, other: Bytes, at: int, size: int) -> bool:
    differences = 0
    for offset in range(size):  # With no early exit, there is no branch to mispredict.
        differences |= one[np.uint64(start + offset)] ^ other[np.uint64(at + offset)]
    return differences == 0


@compiled
def factorize(numbers: Floats) -> tuple[Floats, Indexes]:
    """The distinct numbers, NaN always first, and each number's place among them."""
    capacity = 8
    while capacity < 2 * len(numbers):
        capacity *= 2
    slots, bits = np.zeros(capacity, np.int32), numbers.view(np.uint64)
    found, places, count = np.empty(len(numbers) + 1), np.zeros(len(numbers), np.int64), 1
    found[0], half = np.nan, np.uint64(32)
    for i, number in enumerate(numbers):
        if number == number:
            slot = np.int64((bits[i] ^ bits[i] >> half) * SCRAMBLE >> half) & (capacity - 1)
            while slots[slot] and found[slots[slot]] != number:
                slot = (slot + 1) & (capacity - 1)
            if not slots[slot]:
                slots[slot], found[count], count = count, number, count + 1
            places[i] = slots[slot]
    return found[:count], places
