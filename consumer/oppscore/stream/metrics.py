"""What an operator can see. The stream adds to plain counters once a batch; a scrape reads them."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from oppscore.crm.events import Event
from oppscore.stream.processor import Processor, Results
from oppscore.stream.router import Routed
from oppscore.transport.client import Offsets, RecordBatch

log = logging.getLogger(__name__)

STUCK_SECONDS = 180
_WARNING_SECONDS = 10
_COUNTERS = {
    "events": "Events applied.",
    "scores": "Scores and retractions published.",
    "forwarded": "Events sent on to their owner's partition.",
    "dead_letters": "Messages that could not be applied.",
    "restarts": "Times that a failure made the scorer restore from its last commit.",
}


class Metrics(Collector):
    def __init__(self) -> None:
        self.totals: Counter[str] = Counter()
        self.commits = 0
        self.heartbeat = time.monotonic()
        self.restored, self.connected = False, True
        self.lag: Offsets = {}
        self.state_ends: Offsets = {}
        self.processor: Processor | None = None
        self._quiet_until = 0.0
        self._missing: Counter[str] = Counter()
        self._freshest: dict[str, float] = {}
        self._latency = Histogram(
            "oppscore_latency_seconds",
            "From the sending of a batch's first message, on each partition, to its commit.",
            buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 300),
            registry=None,
        )

    @property
    def live(self) -> bool:
        return time.monotonic() - self.heartbeat < STUCK_SECONDS

    @property
    def ready(self) -> bool:
        return self.live and self.restored and self.connected

    def restarted(self) -> None:
        self.totals["restarts"] += 1
        self.processor, self.restored, self.heartbeat = None, False, time.monotonic()

    def count(
        self, inputs: list[RecordBatch], events: list[Event], routed: Routed, results: Results
    ) -> None:
        """Count a batch that has been committed."""
        self.totals["events"] += len(events) - len(results.refused)
        self.totals["scores"] += len(results.scores)
        self.totals["forwarded"] += len(routed.forwards)
        self.totals["dead_letters"] += len(routed.dead_letters)
        self._missing.update(results.missing)
        for table, last in {event.entity: event for event in events}.items():
            self._freshest[table] = max(last.time.timestamp(), self._freshest.get(table, 0))
        for batch in inputs:
            self._latency.observe(max(0, time.time() - batch.message(0).timestamp))
        if routed.dead_letters and time.monotonic() > self._quiet_until:
            self._quiet_until, letter = time.monotonic() + _WARNING_SECONDS, routed.dead_letters[-1]
            so_far = self.totals["dead_letters"]
            log.warning(
                "Dead letters so far: %d. The last, %s: %s", so_far, letter.origin, letter.reason
            )

    def collect(self) -> Iterator[Metric]:
        for name, help in _COUNTERS.items():
            yield CounterMetricFamily(f"oppscore_{name}", help, self.totals[name])
        yield from self._latency.collect()
        lag = GaugeMetricFamily(
            "oppscore_lag", "Offsets the group has yet to commit.", labels=["topic", "partition"]
        )
        for (topic, number), unread in self.lag.items():
            lag.add_metric([topic, str(number)], unread)
        yield lag
        yield GaugeMetricFamily("oppscore_ready", "1 while restored and connected.", self.ready)
        help = "Scorings of a deal that lacked its record in a table."
        yield _by("table", self._missing, CounterMetricFamily, "missing_enrichment", help)
        help = "When the newest event that this instance applied to a table was made."
        yield _by("table", self._freshest, GaugeMetricFamily, "last_event_timestamp_seconds", help)
        if processor := self.processor:
            held = {table: len(states) for table, states in processor.store.states.items()}
            yield _by("table", held, GaugeMetricFamily, "records", "Records in memory.")
            yield _by("model", {processor.model.id: 1}, GaugeMetricFamily, "model_info", "In use.")
            yield GaugeMetricFamily("oppscore_waiting", "Deals to rescore.", processor.waiting)


def _by(label: str, values: Mapping[str, float], kind: Any, name: str, help: str) -> Metric:
    family = kind(f"oppscore_{name}", help, labels=[label])
    for key, value in dict(values).items():  # Copied, because the stream may add a key meanwhile.
        family.add_metric([key], value)
    metric: Metric = family
    return metric
