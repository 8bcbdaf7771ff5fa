"""Keeps a processor's memory equal to the state topics: its own deals, and all related records."""

from collections.abc import Collection

from oppscore.crm.schema import DEAL
from oppscore.stream.processor import Processor
from oppscore.transport.client import Offsets, RecordBatch
from oppscore.transport.cluster import Cluster
from oppscore.transport.state import states
from oppscore.transport.topics import repartitioned

_PLACES_CHECKED = 8  # Of each run. A changed partition count moves at least half of all keys.


class Replica:
    """The state topics are partitioned like the changes, so each partition has one writer.

    Reading a partition again from any earlier position gives the same memory, since messages are
    whole records. So a rebalance never has to know what happened while it was not the owner.
    """

    def __init__(self, cluster: Cluster, processor: Processor) -> None:
        self._processor, self._topics = processor, cluster.topics
        self._places = cluster.partitioner(cluster.topics.changes)
        self._owned: Collection[int] = ()
        # Memory holds everything before these offsets.
        self.positions: Offsets = dict.fromkeys(cluster.partitions(cluster.topics.related), 0)

    def own(self, numbers: Collection[int]) -> None:
        deals = self._topics.deals.name
        if lost := set(self._owned) - set(numbers):
            known = self._processor.store.states[DEAL]
            self._processor.forget([id for id in known if self._places[id] in lost])
        for number in lost:
            del self.positions[deals, number]
        self.positions = {(deals, number): 0 for number in numbers} | self.positions
        self._owned = numbers

    def followed(self) -> Offsets:
        """The partitions that other instances write."""
        return {at: offset for at, offset in self.positions.items() if at[1] not in self._owned}

    def load(self, batch: RecordBatch) -> None:
        records = list(states(batch, self._topics, self._processor.store.schema))
        if any(
            self._places.compute(id) != batch.partition for _, id, _ in records[:_PLACES_CHECKED]
        ):
            raise repartitioned(f"Partitions were added to {batch.topic}")
        restore, places, number = self._processor.restore, self._places, batch.partition
        for entity, id, state in records:
            restore(entity, id, state)
            places[id] = number  # Saves hashing it later.

    def read_to(self, positions: Offsets) -> None:
        self.positions |= {at: offset for at, offset in positions.items() if at in self.positions}

    def wrote_to(self, ends: Offsets) -> None:
        """Take end offsets from before a commit that succeeded. That proves nobody else wrote to
        the owned partitions meanwhile, so the next rebalance need not read them again."""
        for at, offset in self.positions.items():
            if at[1] in self._owned:
                self.positions[at] = max(offset, ends.get(at, 0))
