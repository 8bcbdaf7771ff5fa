"""Hands kafka-python whole record batches, which costs a tenth of calling `send` for each record.

This reaches into the producer, so the library is pinned to one minor version. Its sender still
does the rest: sequence numbers, compression, checksums and retries.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kafka.producer.producer_batch import ProducerBatch
from kafka.record.memory_records import MemoryRecordsBuilder
from kafka.record.util import encode_varint
from kafka.structs import TopicPartition

from oppscore.transport.client import BATCH_BYTES, Keyed, OutageError


class _Varints(dict[int, bytes]):
    def __missing__(self, number: int) -> bytes:
        encoded = bytearray()
        encode_varint(number, encoded.append)
        if number < 1 << 16:
            self[number] = bytes(encoded)
        return bytes(encoded)


_VARINTS = _Varints()


def enqueue(
    producer: Any, topic: str, records: Iterable[Keyed], places: Mapping[str, int]
) -> list[Any]:
    """Queue the records for sending. Returns the future of each batch."""
    by_partition = defaultdict(list)
    for record in records:
        by_partition[places[record[0]]].append(record)
    if by_partition:
        producer.partitions_for(topic)  # The sender needs the topic's leaders.
    return [
        _enqueue(producer, TopicPartition(topic, number), encoded)
        for number, its_records in by_partition.items()
        for encoded in _encoded(its_records)
    ]


def confirm(producer: Any, futures: list[Any], seconds: float) -> None:
    """The producer's own flush() and commit say nothing of a batch that it has given up on."""
    producer._sender.wakeup()
    for future in futures:
        if not future.wait(seconds):
            raise OutageError(f"Kafka did not confirm a write within {seconds:g} s.")
        _, _, error_of_record = future.value
        if error_of_record:
            raise error_of_record(0)


def _encoded(records: list[Keyed]) -> Iterator[list[bytes]]:
    """Records in Kafka's second format, a batch at a time. A large record has a batch to itself."""
    varint, batch, size = _VARINTS, list[bytes](), 0
    for id, value in records:
        key, value, length = id.encode(), value or b"", -1 if value is None else len(value)
        size += len(key) + length + 16
        if size > BATCH_BYTES and batch:
            yield batch
            batch, size = [], len(key) + length + 16
        # No attributes and no time of its own; its offset, key and value; no headers.
        body = b"\0\0%b%b%b%b%b\0" % (
            varint[len(batch)],
            varint[len(key)],
            key,
            varint[length],
            value,
        )
        batch.append(varint[len(body)] + body)
    yield batch


def _enqueue(producer: Any, partition: Any, encoded: list[bytes]) -> Any:
    records = MemoryRecordsBuilder(2, producer.config["compression_attrs"], BATCH_BYTES)
    builder = records._builder
    builder._buffer += b"".join(encoded)
    builder._num_records, builder._last_offset = len(encoded), len(encoded) - 1
    builder._first_timestamp = builder._max_timestamp = int(time.time() * 1000)
    records.skip(len(encoded))

    batch, accumulator = ProducerBatch(partition, records), producer._accumulator
    if producer._transaction_manager.is_transactional():
        producer._transaction_manager.maybe_add_partition_to_transaction(partition)
    with accumulator._tp_lock(partition):
        accumulator._incomplete.add(batch)
        accumulator._batches[partition].append(batch)
    return batch.produce_future
