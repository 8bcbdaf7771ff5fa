"""Keeps a processor and the state topics equal: its own partitions, and all related records."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime

import numpy as np

from oppscore.crm.records import Stored
from oppscore.crm.schema import DEAL
from oppscore.stream.deal_log import DealLog
from oppscore.stream.processor import Processor
from oppscore.stream.results import Writes
from oppscore.transport import blocks
from oppscore.transport.client import Keyed, Offsets, Partition, RecordBatch
from oppscore.transport.cluster import Cluster
from oppscore.transport.state import related_key, retired_key, stored_records
from oppscore.transport.topics import repartitioned

_PLACES_CHECKED = 8  # Of each batch. A changed partition count moves at least half of all keys.


class Replica:
    """The state topics are partitioned like the changes, so each key has one writer.

    Reading a partition again from any earlier position gives the same memory, since messages are
    whole records. So a rebalance never has to know what happened while it was not the owner.
    """

    def __init__(self, cluster: Cluster, processor: Processor) -> None:
        self._processor, self._topics = processor, cluster.topics
        self._places = cluster.partitioner(cluster.topics.changes)
        self._owned: Collection[int] = ()
        self._log = DealLog(processor.state.deals, self._places)
        # Memory holds everything before these offsets.
        self.positions: Offsets = dict.fromkeys(cluster.partitions(cluster.topics.related), 0)

    def own(self, numbers: Collection[int]) -> None:
        places, topics = self._places, self._topics
        own = [topic.name for topic in topics.state if topic != topics.related]
        self._processor.own(
            lambda ids: np.isin(places.of(ids), list(numbers)),
            lost=not set(self._owned) <= set(numbers),
            partitioner=places,
        )
        kept = {at: n for at, n in self.positions.items() if at[0] not in own or at[1] in numbers}
        self.positions = {(topic, number): 0 for topic in own for number in numbers} | kept
        self._owned = numbers
        self._log.keep(numbers)

    def followed(self) -> Offsets:
        """The partitions that other instances write."""
        return {at: offset for at, offset in self.positions.items() if self._is_followed(at)}

    def load(self, batch: RecordBatch, now: datetime | None = None) -> None:
        """With `now`, the batch has just been written. Without, it is being restored."""
        if batch.topic == self._topics.deals.name:
            for lot in blocks.unpack(batch):
                self._restore(batch, DEAL, lot.stored, now)
                self._log.restore(lot, batch.partition)
        else:
            for entity, stored in stored_records(batch, self._topics):
                self._restore(batch, entity, stored, now)

    def _restore(
        self, batch: RecordBatch, entity: str, stored: Stored, now: datetime | None
    ) -> None:
        copies = batch.topic == self._topics.children.name
        keys = (stored.deals if copies else stored.ids)[:_PLACES_CHECKED]
        if any(self._places[key or ""] != batch.partition for key in keys):
            raise repartitioned(f"Partitions were added to {batch.topic}")
        if copies:
            self._processor.restore_children(entity, stored, now)
        elif batch.topic == self._topics.outcomes.name:
            self._processor.restore_retired(entity, stored)
        else:
            self._processor.restore(entity, stored, now)

    def free_blocks(self, writes: Writes, now: float, most: int) -> None:
        """Up to `most` records, and enough more to outrun the writes. `now` is the wall clock."""
        most, rescoring = most + 2 * len(writes.deals), bool(self._processor.waiting)
        if len(rows := self._log.free(now, most, writes, rescoring=rescoring)):
            self._processor.store_again(rows, writes)

    def messages(
        self, writes: Writes, now: float
    ) -> Iterator[tuple[str, Iterable[Keyed], Mapping[str, int]]]:
        """A topic's name, some messages for it, and the partition of each key."""
        topics, places = self._topics, self._places
        for key, value, partition in self._log.messages(writes, now):
            yield topics.deals.name, [(key, value)], {key: partition}
        related = [(related_key(entity, id), id, it) for entity, id, it in writes.related]
        retired = [(retired_key(e, id, deal), id, it) for e, id, deal, it in writes.retired]
        pairs = zip(retired, writes.retired, strict=True)
        copies = [(key, deal, it) for (key, _, it), (_, _, deal, _) in pairs if deal]
        for topic, messages in (
            (topics.children, copies),
            (topics.outcomes, retired),
            (topics.related, related),
        ):
            if messages:
                keys, ids, values = zip(*messages, strict=True)
                homes = dict(zip(keys, places.of(ids), strict=True))
                yield topic.name, list(zip(keys, values, strict=True)), homes

    def read_to(self, positions: Offsets) -> None:
        self.positions |= {at: offset for at, offset in positions.items() if at in self.positions}

    def wrote_to(self, ends: Offsets) -> None:
        """Take end offsets from before a commit that succeeded. That proves nobody else wrote to
        the owned partitions meanwhile, so the next rebalance need not read them again."""
        for at, offset in self.positions.items():
            if not self._is_followed(at):
                self.positions[at] = max(offset, ends.get(at, 0))

    def _is_followed(self, at: Partition) -> bool:
        return at[0] == self._topics.children.name or at[1] not in self._owned
