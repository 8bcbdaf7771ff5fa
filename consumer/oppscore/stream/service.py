"""The scorer as a service: it waits out outages, takes up new models, and stops when asked."""

import gc
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from oppscore.stream.admission import admit, verify
from oppscore.stream.endpoints import serving
from oppscore.stream.metrics import Metrics
from oppscore.stream.monitor import Monitor
from oppscore.stream.processor import Processor
from oppscore.stream.promotions import Promotions
from oppscore.stream.session import Session
from oppscore.stream.setup import Setup
from oppscore.transport.checkpoints import Manifest
from oppscore.transport.client import NoTransactionsError, OutageError
from oppscore.transport.cluster import Cluster

log = logging.getLogger(__name__)

_MONITOR_SECONDS = 5
_RETRY_SECONDS = 1
_UNTIL_IDLE_TRIES = 8  # In a row, with no progress: a batch job must end.


class Service:
    def __init__(self, setup: Setup) -> None:
        self.metrics = Metrics()
        self._setup = setup
        self._manifest: Manifest | None = None  # Set once it has been admitted.
        self._began = self._stopping = False

    def stop(self) -> None:
        """Finish the batch in hand and leave the group. Safe from a signal handler or a thread."""
        self._stopping = True

    def run(self, *, until_idle: bool = False) -> None:
        setup, stream = self._setup, self._setup.stream
        with serving(self.metrics, stream.http_host, stream.http_port):
            if not self._await_model():
                return
            promotions = Promotions(setup.registry, self.metrics)
            with (
                _repeating(promotions.look, stream.model_poll_seconds),
                closing(Monitor(setup, self.metrics)) as monitor,
                _repeating(monitor.look, _MONITOR_SECONDS),
            ):
                self._persist(promotions, until_idle)

    def _await_model(self) -> bool:
        announced = False
        while self._setup.stream.wait_for_model and not self._setup.registry.current():
            if self._stopping:
                return False
            if not announced:
                log.info("Waiting for a first model.")
            announced, self.metrics.heartbeat = True, time.monotonic()
            time.sleep(_RETRY_SECONDS)
        return True

    def _persist(self, promotions: Promotions, until_idle: bool) -> None:
        failures = progress = 0
        while not self._stopping:
            try:
                self._work(promotions, until_idle)
                return
            except OutageError as error:
                failures = 1 if progress != (progress := self.metrics.commits) else failures + 1
                # Before anything has worked, the settings are more likely wrong than Kafka down.
                if not self._began and (until_idle or isinstance(error, NoTransactionsError)):
                    raise
                if until_idle and failures > _UNTIL_IDLE_TRIES:
                    raise
                log.warning("%s Trying again from the last commit.", str(error))
                self.metrics.restarted()
            # The failure's frames hold the whole state, in cycles that the collector seldom visits.
            gc.collect()
            time.sleep(_RETRY_SECONDS)

    @contextmanager
    def _session(self, promotions: Promotions) -> Iterator[Session]:
        setup = self._setup
        processor = Processor(setup.schema, promotions.model, setup.scoring, setup.writeback)
        self.metrics.processor = processor
        with Cluster(setup.kafka) as cluster:
            cluster.prepare(*setup.topics)
            cluster.limit_compaction_lag(*setup.topics)
            if setup.stream.history_days:
                cluster.keep_history(setup.stream.history_days)
            if manifest := self._manifest:
                verify(cluster, manifest, setup.source_topics)
            else:
                manifest = self._manifest = admit(cluster, setup.schema, setup.source_topics)
            processor.set_edition(manifest.edition)
            self.metrics.topic_ids, self.metrics.deleted = manifest.topics, []
            with closing(Session(setup, cluster, manifest, processor, self.metrics)) as session:
                yield session

    def _work(self, promotions: Promotions, until_idle: bool) -> None:
        """Only this frame names the session, so that a failure leaves nothing that holds it."""
        with self._session(promotions) as session:
            self._began = True
            for step, idle in enumerate(session.steps(0.05) if until_idle else session.steps(), 1):
                _collect_garbage(step)
                self.metrics.heartbeat = time.monotonic()
                if deleted := self.metrics.deleted:  # The next `verify` says what was lost.
                    raise OutageError(f"The topic {deleted[0]} was deleted.")
                if self._stopping or (until_idle and idle and session.caught_up()):
                    session.finish()
                    return
                promotions.offer(session.processor)


def _collect_garbage(step: int) -> None:
    """kafka-python leaves exceptions in cycles, and their frames hold whole batches. Between
    batches few objects are young, so this is quick. Older ones get a look now and then."""
    gc.collect(0 if step % 50 else 1 if step % 1000 else 2)


@contextmanager
def _repeating(task: Callable[[], None], seconds: float) -> Iterator[None]:
    """Run a task on a thread of its own, so that the stream never waits for it."""
    done = threading.Event()

    def repeat() -> None:
        wait = min(seconds, 1)
        while not done.wait(wait):
            wait = seconds
            try:
                task()
            except Exception:
                if not done.is_set():
                    log.exception("A background check failed, and will be run again.")

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        done.set()
