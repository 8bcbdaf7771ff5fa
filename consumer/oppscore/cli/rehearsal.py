"""The demo's two ways to run the real scorer on a simulated CRM: in memory, and through Kafka."""

import uuid
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from itertools import chain
from tempfile import TemporaryDirectory

from oppscore.cli.live import Update, update, updates
from oppscore.cli.options import say
from oppscore.crm.events import Event
from oppscore.crm.records import Record
from oppscore.crm.schema import DEAL
from oppscore.scoring.model import Model
from oppscore.scoring.registry import Registry
from oppscore.scoring.settings import ScoringSettings, WritebackSettings
from oppscore.simulation.crm import Simulation
from oppscore.simulation.live import Live
from oppscore.stream.processor import Processor
from oppscore.stream.replay import replay
from oppscore.stream.service import Service
from oppscore.stream.settings import StreamSettings
from oppscore.stream.setup import Setup
from oppscore.training.history import history_of
from oppscore.training.replay import Replay
from oppscore.training.settings import QUICK
from oppscore.training.train import learn
from oppscore.transport.cluster import Cluster
from oppscore.transport.settings import KafkaSettings

Batches = Generator[list[Update], None, None]


def in_process(crm: Simulation, rate: float, count: int) -> Batches:
    model, present = _prepare(crm)
    processor = Processor(crm.schema, model, ScoringSettings(), WritebackSettings())
    processor.store.apply_all(present)
    for events in chain([[]], Live(crm, count=count).batches(rate)):
        yield [update(*score) for score in replay(processor, events, datetime.now(UTC)).items()]


def through_kafka(crm: Simulation, rate: float, count: int, kafka: KafkaSettings) -> Batches:
    """It uses topics and a group of its own, and removes the topics at the end."""
    prefix = f"{kafka.prefix[:150]}-demo-{uuid.uuid4().hex[:6]}"
    kafka = kafka.model_copy(update={"prefix": prefix, "partitions": 1})
    with Cluster(kafka) as cluster, ExitStack() as stack:
        model, present = _prepare(crm)
        say(f"Scoring from {cluster.topics.changes.name} to {cluster.topics.scores.name}...")
        stack.callback(cluster.admin.delete, list(cluster.topics))
        sent = cluster.publish(present)
        polls = cluster.follow(cluster.topics.scores, 0.01)
        stack.callback(polls.close)  # type: ignore[attr-defined]
        service, running = stack.enter_context(_scoring(crm, model, kafka))

        def catch_up() -> list[Update]:
            found, quiet = [], 0
            # Scores reach a reader a moment after the scorer has committed them.
            while quiet < 20 and not running.done():
                found += (batch := updates(next(polls)))
                quiet = 0 if batch or service.metrics.totals["events"] < sent else quiet + 1
            return found

        yield catch_up()
        for events in Live(crm, count=count).batches(rate):
            if running.done():
                break
            sent += cluster.publish(events)
            yield updates(next(polls))
        yield catch_up()


def _prepare(crm: Simulation) -> tuple[Model, list[Event]]:
    """A quick model, and the events that bring a scorer up to date without the closed deals."""
    history = Replay(crm.schema, crm.events())
    present = [
        event
        for entity, states in history.store.states.items()
        for id, state in states.items()
        if entity != DEAL or history.lives[id].won is None
        for event in Record.load(state).events(entity, id)
    ]
    return learn(history_of(history), QUICK).model, present


@contextmanager
def _scoring(
    crm: Simulation, model: Model, kafka: KafkaSettings
) -> Iterator[tuple[Service, Future[None]]]:
    """`oppscore consume`, on a thread. Its failure is raised on leaving."""
    with TemporaryDirectory() as folder, ThreadPoolExecutor(1) as thread:
        registry = Registry(folder)
        registry.add(model)
        registry.promote(model.id, "the demo")
        service = Service(Setup(crm.schema, registry, kafka, stream=StreamSettings(http_port=0)))
        running = thread.submit(service.run)
        try:
            yield service, running
        finally:
            service.stop()
        running.result()
