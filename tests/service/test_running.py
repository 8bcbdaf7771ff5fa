"""Restarts, rebalances, promotions and what an operator sees."""

import gc
import json
import logging
import socket
import weakref
from collections import Counter
from dataclasses import replace

import pytest
from kafka import KafkaAdminClient

from oppscore.base import UserError
from oppscore.scoring.settings import WritebackSettings
from oppscore.stream.session import Session
from oppscore.stream.settings import StreamSettings
from oppscore.stream.waiting import Waiting
from oppscore.transport.client import OutageError
from oppscore.transport.state import load_state
from tests import shop
from tests.service.harness import (
    account,
    deals,
    drain,
    eventually,
    held,
    offline,
    page,
    running,
    scores,
    stored_deals,
)
from tests.states import ids_in

pytestmark = pytest.mark.broker


def published(cluster):
    return [json.loads(message.value) for message in cluster.read(cluster.topics.scores)]


def test_a_restart_restores_the_state_and_repeats_nothing(cluster, setup):
    cluster.publish(events := [*deals(30), account(900)])
    drain(setup)
    before = len(published(cluster))
    cluster.publish(more := [shop.event("patch", "D0", 1, Demo=True)])
    assert drain(setup).metrics.totals["events"] == 1
    assert len(published(cluster)) == before + 1
    assert scores(cluster) == offline(events + more)


def test_a_rescore_that_a_crash_cut_short_is_made_good(cluster, setup, monkeypatch):
    cluster.publish(events := deals(30))
    drain(setup)
    cluster.publish([account(900)])
    with monkeypatch.context() as patched:
        patched.setattr(Waiting, "push", lambda *_: None)  # The queue dies with its process.
        drain(setup)
    assert scores(cluster) == offline(events)
    drain(setup)
    assert scores(cluster) == offline([*events, account(900)]) != offline(events)


def test_instances_share_the_deals_and_each_sees_every_account(cluster, setup):
    kafka = setup.kafka.model_copy(update={"session_seconds": 6})
    other = kafka.model_copy(update={"client": "confluent-kafka"})
    cluster.publish(events := deals(60))
    with running(replace(setup, kafka=kafka)) as first:
        eventually(lambda: held(first) == 60)
        with running(replace(setup, kafka=other)) as second:
            eventually(lambda: 0 < (held(second) or 0) == 60 - (held(first) or 0) < 60)
            cluster.publish([account(900)])
            expected = offline([*events, account(900)])
            eventually(lambda: scores(cluster) == expected)
        eventually(lambda: held(first) == 60)
    assert len(published(cluster)) == 120
    assert not first.metrics.totals["restarts"]


def test_live_events_pass_a_large_accounts_rescore(cluster, setup):
    faster = setup.kafka.model_copy(update={"client": "confluent-kafka"})
    stream = StreamSettings(http_port=0, background_batch=1)
    cluster.publish(deals(3000))
    drain(replace(setup, kafka=faster))
    cluster.publish([account(900)])
    with running(replace(setup, kafka=faster, stream=stream)) as service:
        eventually(lambda: service.metrics.totals["scores"])
        cluster.publish([shop.event("upsert", "live", Stage="Open")])
        eventually(lambda: service.metrics.totals["events"] == 2)
        assert service.metrics.processor.waiting
    assert "live" in scores(cluster)


def test_a_promotion_rescores_and_a_broken_bundle_leaves_the_model(
    cluster, setup, tmp_path, caplog
):
    def models():
        return {json.loads(s)["model"] for s in cluster.latest(cluster.topics.scores).values()}

    cluster.publish(deals(10))
    new = shop.model(1)
    setup.registry.add(new)
    setup.registry.promote(new.id)
    with running(setup) as service:
        eventually(lambda: models() == {new.id})
        setup.registry.rollback()
        eventually(lambda: models() == {shop.model().id})

        def corrupt(id):
            raise UserError(f"Model {id} fails its checksum.")

        promote = type(setup.registry)(str(tmp_path / "models")).promote
        setup.registry.load = corrupt
        promote(new.id)
        eventually(lambda: "stays in service: Model" in caplog.text)
        cluster.publish([shop.event("upsert", "later", Stage="Open")])
        eventually(lambda: service.metrics.totals["events"] == 11)
    assert models() == {shop.model().id}


def test_a_batch_is_freed_without_the_garbage_collector(cluster, setup):
    """A cycle holds its batch until a collection reaches it. A library may leave one now and then,
    as when Numba compiles or a request is tried again."""
    cluster.publish(deals(40))
    with running(replace(setup, writeback=WritebackSettings(enabled=True))) as service:
        eventually(lambda: service.metrics.totals["events"] == 40)
        gc.collect()
        gc.set_debug(gc.DEBUG_SAVEALL)
        try:
            for turn in range(1, 21):
                cluster.publish(shop.event("patch", it.id, turn, Discount=turn) for it in deals(40))
                eventually(lambda done=40 + 40 * turn: service.metrics.totals["events"] == done)
            gc.collect()
            ours = Counter(
                getattr(it, "__qualname__", type(it).__name__)
                for it in gc.garbage
                if str(getattr(it, "__module__", "")).startswith("oppscore")
            )
        finally:
            gc.set_debug(0)
            gc.garbage.clear()
    assert not [name for name, count in ours.items() if count >= 15]


def test_closed_deals_leave_memory_and_stay_available_for_training(cluster, setup):
    cluster.publish([*deals(2), shop.event("patch", "D0", 1, Stage="Won")])
    drain(setup)
    service = drain(replace(setup, as_of=shop.NOW.replace(year=2027)))
    assert ids_in(service.metrics.processor.state) == {"D1"}
    assert set(stored_deals(cluster)) == {"D1"}
    assert shop.record_of(load_state(cluster, shop.SCHEMA), "D0")["Stage"] == "Won"


def test_metrics_are_served_though_the_port_is_taken(cluster, setup, caplog):
    caplog.set_level(logging.INFO, "oppscore")
    cluster.publish(deals(5))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        stream = StreamSettings(http_port=taken.getsockname()[1])
        with running(replace(setup, stream=stream)) as service:
            eventually(lambda: service.metrics.totals["events"] == 5 and service.metrics.lag)
            assert page(caplog.text, "/live")[0] == page(caplog.text, "/ready")[0] == 200
            metrics = page(caplog.text, "/metrics")[1]
            service.metrics.connected = False
            assert page(caplog.text, "/ready")[0] == 503
    for line in [
        "oppscore_events_total 5.0",
        'oppscore_missing_enrichment_total{table="account"} 5.0',
        f'oppscore_model_info{{model="{shop.model().id}"}} 1.0',
        'oppscore_last_event_timestamp_seconds{table="opportunity"} 1.7672256e+09',
        f'oppscore_lag{{partition="0",topic="{cluster.topics.changes.name}"}}',
        "oppscore_latency_seconds_count",
    ]:
        assert line in metrics


def test_added_partitions_are_refused(cluster, setup):
    cluster.publish(deals(60))
    drain(setup)
    with KafkaAdminClient(bootstrap_servers=setup.kafka.bootstrap_servers) as admin:
        names = [topic.name for topic in cluster.topics]
        admin.create_partitions(dict.fromkeys(names, 6))
        eventually(
            lambda: {it.partitions for it in cluster.admin.descriptions(names).values()} == {6}
        )
    with pytest.raises(UserError, match="Partitions were added"):
        drain(setup)


def test_each_failed_commit_frees_its_processor(cluster, setup, monkeypatch):
    processors, alive, commit = [], [], Session._commit

    def fail_thrice(session, assignment, routed, results):
        if results.scores and len(processors) < 3:
            processors.append(weakref.ref(session.processor))
            # The frame holds the error and the error the frame, as in a client's futures.
            error = OutageError("The commit failed.")
            raise error
        alive.extend(it() is not None for it in processors)
        commit(session, assignment, routed, results)

    monkeypatch.setattr(Session, "_commit", fail_thrice)
    cluster.publish(events := deals(30))
    gc.disable()  # `consume` all but does.
    try:
        assert drain(setup).metrics.totals["restarts"] == 3
    finally:
        gc.enable()
    assert set(alive) == {False}
    assert scores(cluster) == offline(events)
