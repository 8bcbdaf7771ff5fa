"""A live overview: the scores as they are published, and a copy of the state to explain them."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from itertools import chain

from pydantic import ValidationError

from oppscore.app.feeds import LOOK_SECONDS, Feed
from oppscore.app.history import Published
from oppscore.app.overview import Overview
from oppscore.app.scoring import Scoring
from oppscore.config import Config
from oppscore.scoring.score import Score
from oppscore.transport.client import Offsets, RecordBatch
from oppscore.transport.cluster import MAX_POLL, Cluster
from oppscore.transport.state import StateCopy, stored_records

log = logging.getLogger(__name__)

STALL_SECONDS = 30.0
_KEYS = {"probability", "score", "grade", "positive", "negative", "amount"}
_STALLED = "Changes are waiting, and none is being scored. Is `oppscore consume` running?"


class KafkaFeed(Feed):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._history, self._clients, self._is_loaded = Published(config), ExitStack(), False
        self._committed: Offsets = {}
        self._looked = self._moved = time.monotonic()

    @contextmanager
    def following(self) -> Iterator[None]:
        self.registry.load().check(self.config)  # Before the long wait for Kafka.
        with self._history.following(), self._clients, super().following():
            yield

    def load(self) -> None:
        self._clients.close()
        self._cluster = cluster = self._clients.enter_context(Cluster(self.config.kafka))
        self._reader = reader = self._clients.enter_context(closing(cluster.reader()))
        self._copy, scores = StateCopy(cluster, self.config), dict[str, bytes | None]()
        ends = cluster.admin.ends(self._copy.partitions + cluster.partitions(cluster.topics.scores))
        reader.assign(dict.fromkeys(ends, 0))
        self._copy.take(self._split(chain.from_iterable(cluster.read_until(reader, ends)), scores))
        now = datetime.now(UTC)
        overview = Overview(self.config, self._scoring(), self._history, now, live=True)
        overview.publish(_checked(scores))
        self.overview, self.changed_at, self._is_loaded = overview, time.time(), True

    def step(self) -> None:
        if not self._is_loaded:
            self.load()
        # A fault in here leaves the clients in doubt, and the reader perhaps ahead of the state.
        self._is_loaded = False
        if batches := self._reader.poll(0.2, MAX_POLL):
            self._take(batches)
        is_due = time.monotonic() - self._looked > LOOK_SECONDS
        is_stalled = is_due and self._is_stalled()
        self._is_loaded = True
        if is_due:
            self._renew()
            self._report(_STALLED if is_stalled else None)
        self._stop.wait(0.1)  # A batch's cost is mostly fixed, so let one gather.

    def _take(self, batches: list[RecordBatch]) -> None:
        overview, scores = self.overview, dict[str, bytes | None]()
        records = list(self._split(batches, scores))
        scores = _checked(scores)
        with overview.lock:
            self._copy.take(records)
            overview.publish(scores)
            # A new name or a new task need not change a score.
            overview.describe(list(set(self._deals_showing(records)) - scores.keys()))
            if self._copy.state.has_garbage:
                self._copy.state.collect()
        self.changed_at = time.time()

    def _deals_showing(self, batches: list[RecordBatch]) -> Iterator[str]:
        state = self._copy.state
        shown = self.overview.details.tables
        for batch in batches:
            for entity, stored in stored_records(batch, self._cluster.topics):
                if entity in shown:
                    rows = state.tables[entity].find(stored.ids)
                    yield from state.deals.ids_of(state.deals_using(entity, rows[rows >= 0]))
                    yield from filter(None, stored.deals)  # Those that a row has left, too.

    def _split(
        self, batches: Iterable[RecordBatch], scores: dict[str, bytes | None]
    ) -> Iterator[RecordBatch]:
        """Pass the state's batches on, and put the scores aside."""
        for batch in batches:
            if batch.topic != self._cluster.topics.scores.name:
                yield batch
                continue
            ids = ((key or b"").decode(errors="replace") for key in batch.keys())  # noqa: SIM118
            scores.update(zip(ids, batch.values, strict=True))

    def _scoring(self) -> Scoring:
        return Scoring(self.config, self.registry.load(), self._copy.state, log.warning, live=True)

    def _renew(self) -> None:
        if (inputs := self._inputs()) != self._seen:
            self.overview.renew(self._scoring(), datetime.now(UTC))
            self._seen, self.changed_at = inputs, time.time()

    def _is_stalled(self) -> bool:
        """A reader retries in silence, so this is also what raises when Kafka is down."""
        self._looked, cluster = time.monotonic(), self._cluster
        inputs = cluster.inputs([source.topic for source in self.config.sources])
        waiting, committed = sum(cluster.lag(inputs).values()), cluster.admin.committed()
        if not waiting or committed != self._committed:
            self._moved, self._committed = self._looked, committed
        return self._looked - self._moved > STALL_SECONDS


def _checked(scores: dict[str, bytes | None]) -> dict[str, bytes | None]:
    """A deal whose newest message is no score is left out, as after compaction it would be."""
    if bad := [id for id, value in scores.items() if value is not None and not _is_score(value)]:
        log.warning("Left out %d deals whose newest message is not a score.", len(bad))
    return scores | dict.fromkeys(bad)


def _is_score(value: bytes) -> bool:
    """Pages trust a score's shape, and anyone may have written to the topic."""
    try:
        return Score.model_validate_json(value, strict=True).model_fields_set >= _KEYS
    except ValidationError:
        return False
