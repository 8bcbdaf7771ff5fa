import json
from collections import Counter

import pytest
from typer.testing import CliRunner

from oppscore.cli import demo
from oppscore.cli.app import app
from oppscore.crm.events import Event
from oppscore.transport.cluster import Cluster
from tests.live.test_view import score


@pytest.fixture(autouse=True)
def small_and_quick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "DEALS", 900)
    monkeypatch.setattr(demo, "RATE", 200)


@pytest.fixture
def cluster(kafka_settings, monkeypatch):
    monkeypatch.setenv("OPPSCORE_KAFKA__PREFIX", kafka_settings.prefix)
    with Cluster(kafka_settings) as cluster:
        yield cluster


def oppscore(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def assert_live_scores(output):
    rows = [line.split("\t") for line in output.splitlines()[1:]]
    assert Counter(row[1] for row in rows).keys() >= {"won", "lost"}
    assert sum(row[2].startswith(("+", "-")) for row in rows) > 5
    assert sum(bool(row[5] and row[6]) for row in rows) > 20


def test_the_demo_scores_without_a_broker_and_leaves_no_file(tmp_path):
    result = oppscore("demo", "--seconds", "1")
    assert_live_scores(result.stdout)
    assert "oppscore demo --bootstrap-servers" in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.broker
def test_the_demo_through_kafka_spares_a_deployment_and_removes_its_topics(kafka, cluster):
    result = oppscore("demo", "--seconds", "1", "--bootstrap-servers", kafka)
    assert_live_scores(result.stdout)
    its_own = result.stderr.split("Scoring from ")[1].split()[0]
    assert cluster.admin.descriptions([its_own, *(topic.name for topic in cluster.topics)]) == {}


@pytest.mark.broker
def test_watch_prints_scores_and_tombstones_and_passes_over_the_rest(kafka, cluster):
    id, first = score("O-1", 0.62, amount=100)
    messages = [(id, first.model_dump_json().encode()), (id, b"secret"), (id, None)]
    cluster.write(cluster.topics.scores, messages)
    command = ("watch", "--until-idle", "--bootstrap-servers", kafka)
    result = oppscore(*command, "--json")
    assert list(map(json.loads, result.stdout.splitlines())) == [
        json.loads(messages[0][1]),
        {"opportunity_id": "O-1", "status": "deleted"},
    ]
    assert "is not a score" in result.stderr
    assert "secret" not in result.stderr
    assert oppscore(*command).stdout.splitlines()[1].startswith("O-1\t62 B")


@pytest.mark.broker
def test_a_restarted_simulator_goes_on_where_it_stopped(kafka, cluster):
    command = ("simulate", "crm", "--deals", "100", "--rate", "inf", "--count")
    whole = [Event.parse(line.encode()) for line in oppscore(*command, "150").stdout.splitlines()]
    for _ in range(2):
        oppscore(*command, "80", "--bootstrap-servers", kafka)
    sent = [Event.parse(message.value) for message in cluster.read(cluster.topics.changes)]
    assert len(sent) == 160
    assert {(e.id, *e.fields) for e in sent} >= {(e.id, *e.fields) for e in whole}
