"""Ways round faults of kafka-python 3.0. No other module touches its internals.

tests/transport/test_workarounds.py shows each fault in the library as it comes. When one of those
tests fails, the fault has been mended and its workaround can go.
"""

import logging
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from kafka import errors
from kafka.consumer.fetcher import Fetcher
from kafka.record.default_records import DefaultRecordBatch

from oppscore.transport.deadlines import Background


def read_any_batch(consumer: Any) -> None:
    """Two things that Kafka allows would stop a partition for good: a transaction marker that
    compaction has emptied, and a header name that is not UTF-8."""
    consumer._fetcher.PartitionRecords = _PartitionRecords


class _PartitionRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    def _contains_abort_marker(self, batch: Any) -> bool:
        return bool(batch.records_count and super()._contains_abort_marker(batch))

    def _unpack_records(self, partition: Any, batches: Any, *deserializers: Any) -> Any:
        return super()._unpack_records(partition, _Batches(batches), *deserializers)


class _Batches:
    def __init__(self, batches: Any) -> None:
        self._batches = batches

    def next_batch(self) -> Any:
        if isinstance(batch := self._batches.next_batch(), DefaultRecordBatch):
            batch.__class__ = _Batch
        return batch


class _Batch(DefaultRecordBatch):  # type: ignore[misc]
    __slots__ = ()

    def _read_msg(self: Any) -> Any:
        try:
            return DefaultRecordBatch._read_msg(self)
        except UnicodeDecodeError:
            self._buffer = _Lenient(self._buffer)
            return DefaultRecordBatch._read_msg(self)


class _Lenient(bytearray):
    """Bytes whose slices always decode."""

    def __getitem__(self, at: Any) -> Any:
        found = super().__getitem__(at)
        return _Lenient(found) if isinstance(at, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def rejoin(consumer: Any, background: Background) -> Future[None] | None:
    """Keep a consumer in its group, in place of its `poll`. Returns the join, if one is due.

    `poll` discards a join that ends between two calls and starts another, which can go on for
    minutes. This one runs to its end.
    """
    coordinator = consumer._coordinator
    if coordinator.need_rejoin():
        return background.submit(coordinator.ensure_active_group)
    coordinator.poll_heartbeat()
    return None


def close_now(producer: Any) -> None:
    """`close` gives up at an undelivered record, and leaves its thread trying to send it."""
    try:
        producer.close(timeout=0)
    except errors.KafkaTimeoutError:
        producer._sender.force_close()


class Complaints(logging.Handler):
    last = "no answer"

    def emit(self, record: logging.LogRecord) -> None:
        for cause in record.args or ():
            if isinstance(
                cause, errors.SaslAuthenticationFailedError | errors.UnsupportedSaslMechanismError
            ):
                raise cause
            if isinstance(cause, errors.KafkaConnectionError):
                self.last = " ".join(map(str, cause.args))


@contextmanager
def connection_complaints() -> Iterator[Complaints]:
    """A client only logs why it cannot connect, and retries even a wrong password."""
    log, complaints = logging.getLogger("kafka.net.manager"), Complaints()
    log.addHandler(complaints)
    try:
        yield complaints
    finally:
        log.removeHandler(complaints)
