"""Deals' records as the deals topic holds them: many in one message, which is called a block.

A message for each record would cost kafka-python more than scoring does. A block of format 4 is
little-endian: its version in a byte, the number of its deals, the size of each id and then of each
record (four bytes each), the ids, and the records. An empty record removes its deal.

A deal's last record in its partition counts. Formats 1 to 3 are one record, with the id as the key.
"""

import struct
import uuid
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import orjson

from oppscore.base import UserError
from oppscore.crm import format1
from oppscore.crm.arrays import Indexes, Packed, bounds_of, order_by
from oppscore.crm.records import Stored
from oppscore.transport.client import RecordBatch
from oppscore.transport.partitioner import Partitioner
from oppscore.transport.topics import NUDGE

FORMAT = 4
_BLOCK_BYTES = 120 << 10  # A larger record has a block to itself.
_LOT_RECORDS = 8192
_HEAD, _SIZE, _KEY_START = struct.Struct("<BI"), np.dtype("<u4"), '["block",'


class Block(NamedTuple):
    key: str
    value: bytes
    partition: int
    places: Indexes  # Of its deals, among those that were packed.


class Lot(NamedTuple):
    """Consecutive messages, unpacked."""

    stored: Stored
    # Each block's key and its places in `stored`. A tombstone has None.
    blocks: list[tuple[str, slice | None]]


def pack(ids: list[str], records: Packed, partitioner: Partitioner, period: int) -> Iterator[Block]:
    """Each block has a key of its own, which has the start of its `period` in seconds."""
    names = Packed.of_strings(ids)
    homes = partitioner.of_packed(names)
    order = order_by(homes)
    homes, ends = homes[order], bounds_of((names.sizes + records.sizes + 2 * _SIZE.itemsize)[order])
    end = 0
    while (start := end) < len(order):
        fitting = int(ends.searchsorted(ends[start] + _BLOCK_BYTES, "right")) - 1
        end = min(max(fitting, start + 1), int(homes.searchsorted(homes[start], "right")))
        parts = [it.take(order[start:end]) for it in (names, records)]
        sizes = [it.sizes.astype(_SIZE).data for it in parts]
        value = b"".join([_HEAD.pack(FORMAT, end - start), *sizes, *(it.data.data for it in parts)])
        key = f'{_KEY_START}{period},"{uuid.uuid4().hex}"]'
        yield Block(key, value, int(homes[start]), order[start:end])


def period_of(key: str) -> int:
    return int(orjson.loads(key)[1])


def state_keys(batch: RecordBatch) -> list[str]:
    """A compacted topic takes no message without a key."""
    return list(map(bytes.decode, batch.keys()))  # type: ignore[arg-type]


def unpack(batch: RecordBatch) -> Iterator[Lot]:
    """A few thousand records at a time, since a batch of blocks can hold a hundred thousand."""
    ids, records, blocks = list[str](), list[bytes | None](), list[tuple[str, slice | None]]()
    keys = state_keys(batch)
    for place, (key, value) in enumerate(zip(keys, batch.values, strict=True), 1):
        if not key.startswith(_KEY_START):
            if key != NUDGE:
                ids.append(key)
                records.append(value)
        elif value is None:
            blocks.append((key, None))
        else:
            names, stored = _parsed(value, key, batch)
            blocks.append((key, slice(len(ids), len(ids) + len(names))))
            ids += names
            records += [record or None for record in stored.each()]
        if len(ids) >= _LOT_RECORDS or place == len(keys):
            yield Lot(Stored(ids, [None] * len(ids), records), blocks)
            ids, records, blocks = [], [], []


def _parsed(value: bytes, key: str, batch: RecordBatch) -> tuple[list[str], Packed]:
    try:
        version, count = _HEAD.unpack_from(value)
        if version > FORMAT:
            raise format1.too_new(version)
        bounds = bounds_of(np.frombuffer(value, _SIZE, 2 * count, _HEAD.size))
        data = np.frombuffer(value, np.uint8, offset=_HEAD.size + 2 * count * _SIZE.itemsize)
        if version == FORMAT and bounds[-1] == len(data):
            names = Packed(data[: bounds[count]], bounds[: count + 1])
            return names.to_strings(), Packed(data, bounds[count:])
    except (struct.error, ValueError):
        pass
    raise UserError(
        f"The block {key} in {batch.topic}/{batch.partition} is damaged, or oppscore did not "
        "write it. Remove it with a tombstone in that partition, and publish the deals again."
    )
