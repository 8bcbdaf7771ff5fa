"""Which partition a key belongs to, as Java's client, kafka-python and Kafka Connect compute it."""

from kafka.partitioner import murmur2

GENERATION_KEYS = 150_000


class Partitioner(dict[str, int]):
    """Each key's partition. Hashing is slow, so two generations of answers are remembered.

    A key in use moves to the new generation, and the others are forgotten with the old one.
    """

    def __init__(self, partitions: int) -> None:
        self.partitions = partitions
        self._older: dict[str, int] = {}

    def __missing__(self, key: str) -> int:
        place = self[key] = self._older[key] if key in self._older else self.compute(key)
        return place

    def __setitem__(self, key: str, place: int) -> None:
        if len(self) >= GENERATION_KEYS:
            self._older = dict(self)
            self.clear()
        super().__setitem__(key, place)

    def compute(self, key: str) -> int:
        hashed: int = murmur2(key.encode())
        return (hashed & 0x7FFFFFFF) % self.partitions
