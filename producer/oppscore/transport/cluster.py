"""The way in to Kafka: oppscore's topics on one cluster, through the client that is configured."""

import logging
import operator
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing
from importlib import import_module
from itertools import chain
from typing import Self

from oppscore.base import UserError
from oppscore.crm.events import MAX_MESSAGE_BYTES, Event
from oppscore.crm.values import DAY
from oppscore.transport.admin import Admin
from oppscore.transport.client import (
    Keyed,
    Member,
    Message,
    NoTransactionsError,
    Offsets,
    OutageError,
    Partition,
    Reader,
    RecordBatch,
    Writer,
)
from oppscore.transport.partitioner import Partitioner
from oppscore.transport.refusals import NEEDS_TRANSACTIONS
from oppscore.transport.settings import KafkaSettings
from oppscore.transport.topics import RETENTION, Topic, TopicDescription, Topics

log = logging.getLogger(__name__)

MAX_POLL = 10_000
_FLUSH_BYTES = 4 << 20
_ENVELOPE_BYTES = 4096  # The key and Kafka's own headers.
_CLIENTS = {"kafka-python": "kafka_python", "confluent-kafka": "confluent"}


class Cluster:
    """Topics are created when first needed. Leaving the `with` block closes every client."""

    def __init__(self, settings: KafkaSettings) -> None:
        try:
            self._client = import_module(f"oppscore.transport.{_CLIENTS[settings.client]}")
        except ModuleNotFoundError:
            raise UserError(
                'kafka.client is "confluent-kafka", which is not installed. '
                "Install oppscore's `confluent` extra."
            ) from None
        self.settings = settings
        self.topics = Topics(settings.prefix)
        self.descriptions: dict[str, TopicDescription] = {}
        self._publisher: Writer | None = None
        self._open = ExitStack()
        self.admin = self._open.enter_context(closing(Admin(settings)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._open.close()

    def prepare(self, *topics: Topic) -> None:
        """Create the topics that are missing, and refuse any that would lose data."""
        changes = self.topics.changes
        wanted = {topic.name: topic for topic in (changes, *topics)}
        self.descriptions |= self.admin.descriptions(wanted)
        if missing := {
            name: topic for name, topic in wanted.items() if name not in self.descriptions
        }:
            like = self.descriptions.get(changes.name)
            self.admin.create(
                missing.values(), like.partitions if like else self.settings.partitions
            )
            self.descriptions |= self.admin.descriptions(missing)
        for name, topic in wanted.items():
            topic.check(self.descriptions[name], self.descriptions[changes.name])

    def limit_compaction_lag(self, *topics: Topic) -> None:
        """Shorten the lag of prepared topics that would keep a deleted record for too long."""
        option = "max.compaction.lag.ms"
        for topic in (topic for topic in topics if option in topic.options):
            limit = int(topic.options[option])
            self._adjust(topic, option, limit, operator.le, "Deleted records may stay in it")

    def keep_history(self, days: int) -> None:
        risk = "Scores are not kept for stream.history_days"
        self._adjust(self.topics.history, RETENTION, days * DAY * 1000, operator.eq, risk)

    def _adjust(
        self, topic: Topic, option: str, wanted: int, will_do: Callable[[int, int], bool], risk: str
    ) -> None:
        """The scorer can work without this, so a refusal is only a warning."""
        try:
            if not will_do(int(self.admin.options(topic.name, option)[0]), wanted):
                self.admin.alter(topic.name, option, wanted)
                log.info("Set %s=%d on %s.", option, wanted, topic.name)
        except UserError as error:
            log.warning(
                "%s %s until you run: kafka-configs.sh --bootstrap-server %s --alter --topic %s "
                "--add-config %s=%d",
                *(error, risk, self.settings.bootstrap_servers, topic.name, option, wanted),
            )

    def description(self, topic: Topic) -> TopicDescription:
        if topic.name not in self.descriptions:
            self.prepare(topic)
        return self.descriptions[topic.name]

    def partitions(self, *topics: Topic) -> list[Partition]:
        return [
            (t.name, number) for t in topics for number in range(self.description(t).partitions)
        ]

    def inputs(self, sources: Collection[str]) -> list[Partition]:
        """The partitions that the scorer's group reads: the changes and the raw CRM topics."""
        descriptions = self.admin.descriptions(sources) if sources else {}
        for missing in set(sources) - set(descriptions):
            raise UserError(
                f"The topic {missing}, which [[sources]] names, does not exist. "
                "Check the name, and start its connector or create it."
            )
        raw = [
            (name, n)
            for name, description in descriptions.items()
            for n in range(description.partitions)
        ]
        return self.partitions(self.topics.changes) + raw

    def lag(self, inputs: Collection[Partition]) -> Offsets:
        """How many offsets of each input partition the scorer's group has yet to commit."""
        # In this order, because a commit may itself add to the changes topic.
        committed, starts = self.admin.committed(), self.admin.starts(inputs)
        return {
            partition: end - max(committed.get(partition, 0), starts[partition])
            for partition, end in self.admin.ends(inputs).items()
        }

    def partitioner(self, topic: Topic) -> Partitioner:
        return Partitioner(self.description(topic).partitions)

    def max_bytes(self, topic: Topic) -> int:
        """The size of the largest value that the topic is sure to take."""
        return self.description(topic).max_bytes - _ENVELOPE_BYTES

    def reader(self, *, strict: bool = False) -> Reader:
        """At an offset that has expired, a strict one fails. Another goes on from the oldest."""
        reader: Reader = self._client.Reader(self.settings, strict)
        return reader

    def member(self, topics: Collection[str]) -> Member:
        member: Member = self._client.Member(self.settings, topics)
        return member

    def writer(self, transactional_id: str | None = None) -> Writer:
        writer: Writer = self._client.Writer(self.settings, transactional_id)
        return writer

    def transactions(self, id: str) -> Writer:
        """Taking an id again aborts what its last holder left open."""
        for _ in range(2):  # A new cluster sets transactions up at the first request.
            try:
                return self.writer(id)
            except OutageError:
                self.admin.ends(self.partitions(self.topics.changes))  # Raises if it is down.
        raise NoTransactionsError(f"Kafka answers, but starts no transaction. {NEEDS_TRANSACTIONS}")

    def publish(self, events: Iterable[Event]) -> int:
        """Send events to the changes topic. Returns their number once all are acknowledged."""
        limit = min(MAX_MESSAGE_BYTES, self.max_bytes(self.topics.changes))

        def keyed(event: Event) -> Keyed:
            if len(value := event.dump()) > limit:
                raise UserError(
                    f"The event for {event.entity} {event.id} has {len(value):,} bytes; "
                    f"the limit is {limit:,}."
                )
            return event.id, value

        return self.write(self.topics.changes, map(keyed, events))

    def write(
        self, topic: Topic, records: Iterable[Keyed], place: Callable[[str], int] | None = None
    ) -> int:
        """Each record goes to its key's partition, unless `place` picks one for the key."""
        if self._publisher is None:
            self._publisher = self._open.enter_context(closing(self.writer()))
        count, places = 0, self.partitioner(topic)
        for chunk in _chunks(records):
            keys = [key for key, _ in chunk]
            homes = {key: place(key) for key in keys} if place else places.by_key(keys)
            self._publisher.send(topic.name, chunk, homes)
            self._publisher.flush()
            count += len(chunk)
        return count

    def read(self, topic: Topic) -> Iterator[Message]:
        """Every committed message that the topic holds now."""
        ends = self.admin.ends(self.partitions(topic))
        if not any(ends.values()):
            return
        with closing(self.reader()) as reader:
            reader.assign(dict.fromkeys(ends, 0))
            for batch in chain.from_iterable(self.read_until(reader, ends)):
                yield from batch.messages()

    def latest(self, topic: Topic) -> dict[str, bytes]:
        """The last value of each key that has not been removed."""
        values = {(it.key or b"").decode(errors="replace"): it.value for it in self.read(topic)}
        return {key: value for key, value in values.items() if value is not None}

    def follow(self, topic: Topic, seconds: float = 0.25) -> Iterator[list[Message]]:
        """Committed messages from the first on, for ever. A quiet spell gives an empty list."""
        with closing(self.reader()) as reader:
            reader.assign(dict.fromkeys(self.partitions(topic), 0))
            while True:
                yield [
                    each for batch in reader.poll(seconds, MAX_POLL) for each in batch.messages()
                ]

    def read_until(self, reader: Reader, ends: Offsets) -> Iterator[list[RecordBatch]]:
        """Poll until the reader is at or past `ends`; it may return later messages too."""
        # An open transaction holds a reader back until the broker aborts it, at its next sweep.
        patience = self.settings.timeout_seconds + 2 * self.settings.transaction_seconds + 10
        reached, since = reader.positions(), time.monotonic()
        while stuck := behind(reached, ends):
            yield reader.poll(0.05, MAX_POLL)
            if reached != (reached := reader.positions()):
                since = time.monotonic()
            elif time.monotonic() - since > patience:
                raise OutageError(f"Kafka sent nothing from {stuck[0][0]} for {patience:g} s.")


def _chunks(records: Iterable[Keyed]) -> Iterator[list[Keyed]]:
    chunk, size = list[Keyed](), 0
    for key, value in records:
        chunk.append((key, value))
        if (size := size + len(key) + len(value or b"")) > _FLUSH_BYTES:
            yield chunk
            chunk, size = [], 0
    yield chunk


def behind(positions: Offsets, ends: Offsets) -> list[Partition]:
    return [partition for partition, end in ends.items() if positions[partition] < end]
