"""Keeps the deals topic short. Kafka cannot compact the records inside a block, so this does.

The oldest block goes first: those of its records that are still their deal's newest are stored
again, and its key gets a tombstone, all in one transaction.
"""

from collections import OrderedDict
from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import compress, count
from typing import NamedTuple

import numpy as np

from oppscore.crm.arrays import Indexes, Packed, grow
from oppscore.crm.table import Table
from oppscore.crm.values import DAY
from oppscore.stream.results import Writes
from oppscore.transport import blocks
from oppscore.transport.partitioner import Partitioner

# No block outlives its half of the day, so a deleted value is soon up for Kafka's compaction.
_PERIOD = DAY // 2
# Blocks also go while they hold over twice as many records as there are deals, and this many more.
_SPARE_RECORDS = 10_000
_BLOCK_WEIGHT = 16  # Keeping track of a block takes as much as this many records.
_OWN_KEY = -1  # The deal is in a message of its own, as earlier versions stored it.

Addressed = tuple[str, bytes | None, int]  # A key, a value and a partition.


class _Block(NamedTuple):
    number: int
    time: int
    partition: int
    weight: int


class DealLog:
    def __init__(self, deals: Table, partitioner: Partitioner) -> None:
        self._deals, self._partitioner = deals, partitioner
        self._blocks = OrderedDict[str, _Block]()  # By key, in order of number.
        self._numbers, self._weight = count(1), 0
        self._newest = np.zeros(0, np.int64)  # By row: the number of the block that has its record.

    def keep(self, partitions: Collection[int]) -> None:
        for key in [key for key, it in self._blocks.items() if it.partition not in partitions]:
            self._remove(key)

    def restore(self, lot: blocks.Lot, partition: int) -> None:
        """Take note of messages whose records have just been restored."""
        rows = self._deals.find(lot.stored.ids)
        self._homes[rows] = _OWN_KEY
        for key, places in lot.blocks:
            self._remove(key)  # A rebalance may read it a second time.
            if places:
                self._add(key, partition, rows[places])

    def expire(self, now: datetime, most: int, writes: Writes, *, by_age: bool) -> Indexes:
        """Free the blocks that are due, up to about `most` records. Returns the rows of the deals
        that must be stored again with these writes."""
        period, last = _period(now), 0
        is_long = self._weight > 2 * len(self._deals) + _SPARE_RECORDS
        while self._blocks and most > 0:
            key, block = next(iter(self._blocks.items()))
            if not (is_long or (by_age and block.time != period)):
                break
            self._remove(key)
            writes.freed_blocks[key], most, last = (
                block.partition,
                most - block.weight,
                block.number,
            )
        if not last:
            return np.zeros(0, np.int64)
        self._homes[rows := np.flatnonzero((self._homes > 0) & (self._homes <= last))] = 0
        return rows[self._deals.holds(rows) & ~self._deals.is_merged(rows)]

    def messages(self, writes: Writes, now: datetime) -> Iterator[Addressed]:
        if deals := writes.deals:
            rows, records = np.concatenate(deals.rows), Packed.join(deals.records)
            # A tombstone removes its deal, so it comes before the block that brings it back.
            alone = list(compress(deals.ids, (self._homes[rows] == _OWN_KEY).tolist()))
            yield from ((id, None, at) for id, at in self._partitioner.by_key(alone).items())
            for block in blocks.pack(deals.ids, records, self._partitioner, _period(now)):
                self._add(block.key, block.partition, rows[block.places])
                yield block.key, block.value, block.partition
        yield from ((key, None, partition) for key, partition in writes.freed_blocks.items())

    @property
    def _homes(self) -> Indexes:
        grow(self._newest, self._deals.ids.size)
        return self._newest

    def _add(self, key: str, partition: int, rows: Indexes) -> None:
        weight = len(rows) + _BLOCK_WEIGHT
        block = _Block(next(self._numbers), blocks.time_of(key), partition, weight)
        self._blocks[key], self._homes[rows] = block, block.number
        self._weight += block.weight

    def _remove(self, key: str) -> None:
        if block := self._blocks.pop(key, None):
            self._weight -= block.weight


def _period(now: datetime) -> int:
    return int(now.timestamp()) // _PERIOD * _PERIOD
