"""Which partition a key belongs to, as Java's client, kafka-python and Kafka Connect compute it."""

from collections.abc import Sequence

import numpy as np
from kafka.partitioner import murmur2

from oppscore.crm.arrays import Bytes, Indexes, Packed
from oppscore.crm.compiled import compiled

_SEED, _MIX, _LOW = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF
_FEW = 30  # Keys. A command that writes no more is spared the start of Numba.


class Partitioner:
    def __init__(self, partitions: int) -> None:
        self.partitions = partitions

    def __getitem__(self, key: str) -> int:
        hashed: int = murmur2(key.encode())
        return (hashed & 0x7FFFFFFF) % self.partitions

    def of(self, keys: Sequence[str]) -> list[int]:
        """The same for many keys, in one compiled loop."""
        if len(keys) < _FEW:
            return list(map(self.__getitem__, keys))
        places: list[int] = self.of_packed(Packed.of_strings(keys)).tolist()
        return places

    def of_packed(self, keys: Packed) -> Indexes:
        return (_murmur2(*keys) & 0x7FFFFFFF) % self.partitions

    def by_key(self, keys: Sequence[str]) -> dict[str, int]:
        return dict(zip(keys, self.of(keys), strict=True))


@compiled
def _murmur2(data: Bytes, bounds: Indexes) -> Indexes:
    hashes = np.empty(len(bounds) - 1, np.int64)
    for key in range(len(hashes)):
        start, end = bounds[key], bounds[key + 1]
        state = _SEED ^ (end - start)
        for first in range(start, end, 4):
            word = 0
            for at in range(first, min(first + 4, end)):
                word |= int(data[at]) << 8 * (at - first)
            if first + 4 <= end:
                word = word * _MIX & _LOW
                state = (state * _MIX ^ (word ^ word >> 24) * _MIX) & _LOW
            else:
                state = (state ^ word) * _MIX & _LOW
        state = (state ^ state >> 13) * _MIX & _LOW
        hashes[key] = state ^ state >> 15
    return hashes
