"""Keeps the deals topic short. Kafka cannot compact the records inside a block, so this does.

Blocks are freed oldest first: the records that are still their deal's newest are stored again, and
the block's key gets a tombstone, all in one transaction.
"""

from collections import OrderedDict
from collections.abc import Collection, Iterator
from itertools import compress, count
from typing import NamedTuple

import numpy as np

from oppscore.crm.arrays import Indexes, Packed, grow
from oppscore.crm.table import Table
from oppscore.crm.values import DAY
from oppscore.stream.results import Writes
from oppscore.transport import blocks
from oppscore.transport.partitioner import Partitioner

# Each half of a day frees the blocks of the last, so that deleted values soon leave the topic.
_PERIOD = DAY // 2
# It first waits up to this long for a rescore to end, since that replaces most records anyway.
_PATIENCE = 3600
# Blocks are also freed while their replaced records outnumber the deals by this many.
_SPARE_RECORDS = 10_000
_BLOCK_COST = 16  # In records. Each block takes memory, however few it has.
_NO_BLOCK, _UNDER_DEAL_KEY = 0, -1  # Earlier versions gave each deal a message of its own.

Addressed = tuple[str, bytes | None, int]  # A key, a value and a partition.


class _Block(NamedTuple):
    number: int
    period: int
    partition: int
    records: int


class DealLog:
    """Times are the wall clock's, in seconds."""

    def __init__(self, deals: Table, partitioner: Partitioner) -> None:
        self._deals, self._partitioner = deals, partitioner
        self._blocks = OrderedDict[str, _Block]()  # By key, in order of number.
        self._numbers, self._records = count(1), 0
        self._by_row = np.zeros(0, np.int64)
        self._last_old: dict[int, int] = {}  # For this period, the last block of an earlier one.
        self._noticed = 0.0  # When this period was first seen.

    def keep(self, partitions: Collection[int]) -> None:
        for key in [key for key, it in self._blocks.items() if it.partition not in partitions]:
            self._remove(key)

    def restore(self, lot: blocks.Lot, partition: int) -> None:
        """Take note of messages whose records have just been restored."""
        rows, self._last_old = self._deals.find(lot.stored.ids), {}
        self._block_of[rows] = _UNDER_DEAL_KEY
        for key, places in lot.blocks:
            self._remove(key)  # A rebalance may read it a second time.
            if places:
                self._add(key, partition, rows[places])

    def free(self, now: float, most: int, writes: Writes, *, rescoring: bool) -> Indexes:
        """Free the blocks that are due, up to about `most` records. Returns the rows of the deals
        that must be stored again with these writes."""
        is_long, last = self._is_long(), _NO_BLOCK
        if _period(now) != _period(self._noticed):
            self._noticed = now
        due = _NO_BLOCK if rescoring and now < self._noticed + _PATIENCE else self._old_until(now)
        while self._blocks and most > 0:
            key, block = next(iter(self._blocks.items()))
            if not is_long and block.number > due:
                break
            self._remove(key)
            writes.freed_blocks[key], last = block.partition, block.number
            most -= block.records + _BLOCK_COST
        if last == _NO_BLOCK:
            return np.zeros(0, np.int64)
        rows = np.flatnonzero((self._block_of > _NO_BLOCK) & (self._block_of <= last))
        self._block_of[rows] = _NO_BLOCK
        return rows[self._deals.holds(rows) & ~self._deals.is_merged(rows)]

    def messages(self, writes: Writes, now: float) -> Iterator[Addressed]:
        if deals := writes.deals:
            rows, records = np.concatenate(deals.rows), Packed.join(deals.records)
            # A tombstone removes its deal, so it comes before the block that brings it back.
            alone = list(compress(deals.ids, (self._block_of[rows] == _UNDER_DEAL_KEY).tolist()))
            yield from ((id, None, at) for id, at in self._partitioner.by_key(alone).items())
            for block in blocks.pack(deals.ids, records, self._partitioner, _period(now)):
                self._add(block.key, block.partition, rows[block.places])
                yield block.key, block.value, block.partition
        yield from ((key, None, partition) for key, partition in writes.freed_blocks.items())

    @property
    def _block_of(self) -> Indexes:
        """By row, the number of the block that has the deal's newest record."""
        grow(self._by_row, self._deals.ids.size)
        return self._by_row

    def _is_long(self) -> bool:
        """Only what freeing is sure to remove counts, or it might never end."""
        replaced = self._records - len(self._deals)
        cost = replaced + _BLOCK_COST * min(len(self._blocks), replaced)
        return cost > len(self._deals) + _SPARE_RECORDS

    def _old_until(self, now: float) -> int:
        """After a rebalance, another partition's old blocks may come after new ones."""
        if (period := _period(now)) not in self._last_old:
            old = (it.number for it in self._blocks.values() if it.period != period)
            self._last_old = {period: max(old, default=_NO_BLOCK)}
        return self._last_old[period]

    def _add(self, key: str, partition: int, rows: Indexes) -> None:
        block = _Block(next(self._numbers), blocks.period_of(key), partition, len(rows))
        self._blocks[key], self._block_of[rows] = block, block.number
        self._records += block.records

    def _remove(self, key: str) -> None:
        if block := self._blocks.pop(key, None):
            self._records -= block.records


def _period(now: float) -> int:
    return int(now) // _PERIOD * _PERIOD
