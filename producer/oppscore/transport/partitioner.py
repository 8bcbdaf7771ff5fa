"""Which partition a key belongs to, as Java's client, kafka-python and Kafka Connect compute it."""

from struct import unpack_from

_MIX, _BITS = 0x5BD1E995, 0xFFFFFFFF
_MAX_REMEMBERED = 3_000_000


def murmur2(key: bytes) -> int:
    words, tail = divmod(len(key), 4)
    state = 0x9747B28C ^ len(key)
    for word in unpack_from(f"<{words}I", key):
        word = word * _MIX & _BITS
        state = (state * _MIX ^ (word ^ word >> 24) * _MIX) & _BITS
    if tail:
        state = (state ^ int.from_bytes(key[-tail:], "little")) * _MIX & _BITS
    state = (state ^ state >> 13) * _MIX & _BITS
    return state ^ state >> 15


class Partitioner(dict[str, int]):
    """Each key's partition. Hashing costs twenty lookups, so answers are remembered."""

    def __init__(self, partitions: int) -> None:
        self.partitions = partitions

    def __missing__(self, key: str) -> int:
        if len(self) >= _MAX_REMEMBERED:
            self.clear()
        place = self[key] = self.compute(key)
        return place

    def compute(self, key: str) -> int:
        return (murmur2(key.encode()) & 0x7FFFFFFF) % self.partitions
