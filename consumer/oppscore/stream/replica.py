"""Keeps a processor's memory equal to the state topics: its own deals, and all related records."""

from collections.abc import Collection

import numpy as np

from oppscore.stream.processor import Processor
from oppscore.transport.client import Offsets, RecordBatch
from oppscore.transport.cluster import Cluster
from oppscore.transport.state import stored_records
from oppscore.transport.topics import repartitioned

_PLACES_CHECKED = 8  # Of each batch. A changed partition count moves at least half of all keys.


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
        places, own = self._places, (self._topics.deals.name, self._topics.outcomes.name)
        self._processor.own(
            lambda ids: np.isin(places.of(ids), list(numbers)),
            lost=not set(self._owned) <= set(numbers),
        )
        kept = {at: n for at, n in self.positions.items() if at[0] not in own or at[1] in numbers}
        self.positions = {(topic, number): 0 for topic in own for number in numbers} | kept
        self._owned = numbers

    def followed(self) -> Offsets:
        """The partitions that other instances write."""
        return {at: offset for at, offset in self.positions.items() if at[1] not in self._owned}

    def load(self, batch: RecordBatch) -> None:
        retired = batch.topic == self._topics.outcomes.name
        restore = self._processor.restore_retired if retired else self._processor.restore
        for entity, (ids, records) in stored_records(batch, self._topics).items():
            if any(self._places[id] != batch.partition for id in ids[:_PLACES_CHECKED]):
                raise repartitioned(f"Partitions were added to {batch.topic}")
            restore(entity, ids, records)

    def read_to(self, positions: Offsets) -> None:
        self.positions |= {at: offset for at, offset in positions.items() if at in self.positions}

    def wrote_to(self, ends: Offsets) -> None:
        """Take end offsets from before a commit that succeeded. That proves nobody else wrote to
        the owned partitions meanwhile, so the next rebalance need not read them again."""
        for at, offset in self.positions.items():
            if at[1] in self._owned:
                self.positions[at] = max(offset, ends.get(at, 0))
