"""Unpacks what kafka-python has fetched, in place of its own code.

That code crashes on a transaction marker that compaction has emptied and on a header name that is
not UTF-8. Either would stop a partition for good. This is also three times as fast.
"""

from collections.abc import Iterator
from typing import Any

from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record.util import decode_varint

# An offset, a key, a value, a time in milliseconds, and the headers, still packed.
Fetched = tuple[int, bytes | None, bytes | None, int, bytes]


class CommittedRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    def _maybe_skip_record(self, record: Fetched) -> bool:
        return bool(record[0] < self.fetch_offset)

    def _unpack_records(self, partition: Any, batches: Any, *_: object) -> Iterator[Fetched]:
        for batch in batches:
            if not batch.validate_crc():
                raise CorruptRecordError(f"A batch of {partition.topic} fails its checksum")
            self.bytes_read += 1  # Only tells the fetcher to give other partitions a turn.
            if batch.magic < 2:  # From before Kafka 0.11.
                for old in batch:
                    self.next_fetch_offset = old.offset + 1
                    yield old.offset, old.key, old.value, old.timestamp or 0, b"\0"
                continue
            self.leader_epoch = batch.leader_epoch
            for record in _records(batch) if self._is_committed_data(batch) else ():
                self.next_fetch_offset = record[0] + 1
                yield record
            self.next_fetch_offset = batch.next_offset
        self.drain()

    def _is_committed_data(self, batch: Any) -> bool:
        self._consume_aborted_transactions_up_to(batch.last_offset)
        if batch.is_control_batch and batch.records_count and next(iter(batch)).abort:
            self.aborted_producer_ids.discard(batch.producer_id)
        return not (batch.is_control_batch or self._is_batch_aborted(batch))


def _records(batch: Any) -> Iterator[Fetched]:
    iter(batch)  # Decompresses it.
    data, end = bytes(batch._buffer), batch._pos
    first_offset, first_time = batch.base_offset, batch.first_timestamp
    brokers_time = batch.max_timestamp if batch.timestamp_type == batch.LOG_APPEND_TIME else None
    for _ in range(batch.records_count):
        length, at = decode_varint(data, end)
        end = at + length
        time, at = decode_varint(data, at + 1)
        offset, at = decode_varint(data, at)
        key, at = _bytes(data, at)
        value, at = _bytes(data, at)
        yield first_offset + offset, key, value, brokers_time or first_time + time, data[at:end]


def _bytes(data: bytes, at: int) -> tuple[bytes | None, int]:
    length, at = decode_varint(data, at)
    return (None, at) if length < 0 else (data[at : at + length], at + length)


def headers(packed: bytes) -> Iterator[tuple[str, bytes]]:
    count, at = decode_varint(packed, 0)
    for _ in range(count):
        name, at = _bytes(packed, at)
        value, at = _bytes(packed, at)
        yield (name or b"").decode(errors="replace"), value or b""
