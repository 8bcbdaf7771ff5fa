"""What the stream published comes back from the history, byte for byte."""

import json
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from oppscore.app.history import Published
from oppscore.base import UserError
from oppscore.cli.app import app
from oppscore.config import load_config
from oppscore.stream.history import Block
from oppscore.transport.client import OutageError
from oppscore.transport.cluster import Cluster
from oppscore.transport.topics import RETENTION
from tests import shop
from tests.service import harness
from tests.service.harness import deals, drain, eventually

pytestmark = [pytest.mark.broker, pytest.mark.slow]


@pytest.fixture
def cluster(kafka_settings):
    with Cluster(kafka_settings) as connected:
        yield connected


@pytest.fixture
def path(kafka_settings, tmp_path):
    return harness.write_config(tmp_path, kafka_settings)


@pytest.fixture
def setup(kafka_settings, tmp_path):
    return harness.setup_for(kafka_settings, harness.registry_in(tmp_path))


def oppscore(path, *arguments):
    return CliRunner().invoke(app, [*arguments, "--config", str(path)], catch_exceptions=False)


def on_day(setup, day):
    drain(replace(setup, as_of=shop.NOW + timedelta(days=day)))


def said(cluster, id):
    return [it.value for it in cluster.read(cluster.topics.scores) if it.key == id.encode()]


def in_kafka(cluster):
    blocks = [Block.parse(it.value, "") for it in cluster.read(cluster.topics.history)]
    return [
        json.loads(it)["opportunity_id"] for block in blocks for it in block.scores.splitlines()
    ]


def compact_at_once(cluster, *topics):
    for topic in topics:
        cluster.admin.alter(topic.name, "min.compaction.lag.ms", 0)
        cluster.admin.alter(topic.name, "max.compaction.lag.ms", 100)
    time.sleep(0.3)
    for topic in topics:  # Only a write closes a segment.
        harness.send(cluster, topic.name, *((number, "other", None) for number in range(3)))


def test_past_scores_outlive_compaction_and_restarts_and_erased_ones_do_not(cluster, setup, path):
    cluster.publish(deals(40))
    on_day(setup, 0)
    for day in (1, 2):
        cluster.publish([shop.event("patch", id, day, Discount=9 * day) for id in ("D1", "D2")])
        on_day(setup, day)
    published = said(cluster, "D1")
    assert len(set(published)) >= 3

    assert "past scores from Kafka" in oppscore(path, "snapshot", "--erase", "D2").stderr
    compact_at_once(cluster, cluster.topics.scores, cluster.topics.history)
    eventually(lambda: len(said(cluster, "D1")) == 1)
    shutil.rmtree(load_config(path).snapshots.folder)
    kept = lambda: [it for it in cluster.read(cluster.topics.history) if it.value]  # noqa: E731
    eventually(lambda: all(b'"D2"' not in Block.parse(it.value, "").scores for it in kept()))

    printed = oppscore(path, "history", "D1", "--live", "--json").stdout
    assert b'"scores":[%b]' % b",".join(published) in printed.encode()
    assert not json.loads(printed)["recomputed"]
    assert "Discount changed" in oppscore(path, "history", "D1", "--live").stdout
    with pytest.raises(UserError, match="no score for 'D2'"):
        oppscore(path, "history", "D2", "--live")


def test_erasure_reaches_every_copy_and_later_scores(cluster, setup, path, tmp_path):
    cluster.publish(deals(40))
    drain(setup)
    (other := tmp_path / "other").mkdir()
    paths = [path, harness.write_config(other, setup.kafka)]

    def copied(path):
        table = pq.read_table(oppscore(path, "history", "--parquet").stdout.strip())
        return sorted(table["opportunity_id"].to_pylist())

    every = copied(paths[1])
    assert copied(path) == every == sorted(in_kafka(cluster))
    assert "Removed 1 rows" in oppscore(path, "snapshot", "--erase", "D2").stderr
    cluster.publish([shop.event("patch", "D2", 1, Discount=19)])
    drain(setup)
    every.remove("D2")
    assert list(map(copied, paths)) == [every, every]

    oppscore(path, "snapshot")
    newest = cluster.latest(cluster.topics.history).values()
    assert all(b'"D2"' not in Block.parse(it, "").scores for it in newest)


@pytest.mark.parametrize("client", harness.CLIENTS)
def test_a_follower_sees_each_new_score_once_and_a_deletion(cluster, setup, path, client):
    kafka = setup.kafka.model_copy(update={"client": client})
    history = Published(load_config(path).model_copy(update={"kafka": kafka}))
    later = shop.NOW + timedelta(days=7)
    with history.following(), harness.running(replace(setup, kafka=kafka)):
        assert np.isnan(history.week_ago(["D1"], later)).all()
        cluster.publish(deals(1200))
        (first,) = eventually(lambda: history.of("D1").scores)
        assert history.week_ago(["?", "D1"], later)[1] == first.probability
        assert np.isnan(history.week_ago(["D1"], later - timedelta(days=1))).all()
        cluster.publish([shop.event("delete", "D1", 1)])
        eventually(lambda: len(history.of("D1").scores) > 1)
    assert [it.status for it in history.of("D1").scores] == ["scored", "deleted"]
    table = pq.read_table(history.folder)
    assert len(table) == 1201
    assert set(table["stage"].to_pylist()) == {"Open", None}


def test_the_setting_is_the_topics_retention_and_0_keeps_nothing(cluster, setup, path):
    def keeping(days):
        return replace(setup, stream=setup.stream.model_copy(update={"history_days": days}))

    topic = cluster.topics.history
    cluster.publish(deals(3))
    drain(keeping(0))
    assert not cluster.admin.descriptions([topic.name])
    drain(keeping(30))
    eventually(lambda: cluster.admin.options(topic.name, RETENTION) == [str(30 * 86_400_000)])


def is_gone(cluster, topic):
    with suppress(OutageError):  # It may go between being listed and being described.
        return not cluster.admin.descriptions([topic.name])


def test_a_topic_that_is_made_again_is_read_from_its_start(cluster, setup, path):
    history = Published(load_config(path))
    for discount in (0, 20):
        cluster.publish(
            [shop.event("upsert", str(n), discount, Discount=discount) for n in range(9)]
        )
        drain(setup)
        history.catch_up()
        cluster.admin.delete([topic := cluster.topics.history])
        eventually(lambda: is_gone(cluster, topic))
    assert len(history.of("1").scores) == 2


def test_accuracy_joins_the_published_scores_to_the_outcomes_of_retired_deals(cluster, setup, path):
    cluster.publish(deals(30))
    on_day(setup, 0)
    ends = [shop.event("patch", f"D{n}", 70, Stage="Won" if n < 10 else "Lost") for n in range(30)]
    cluster.publish(ends)
    on_day(setup, 1 + (7 - shop.NOW.weekday()))
    on_day(setup, 200)
    assert len(cluster.latest(cluster.topics.outcomes)) == 30
    report = json.loads(oppscore(path, "accuracy", "--live", "--json").stdout)
    assert report["source"] == "published"
    assert [report["overall"][key] for key in ("deals", "won", "lost")] == [30, 10, 20]
