"""A record that has left memory is not forgotten, even by a scorer that starts afresh."""

from dataclasses import replace
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from oppscore.cli.app import app
from oppscore.crm.snapshots import Snapshots
from oppscore.stream import deal_log
from oppscore.transport.state import load_state
from tests import shop
from tests.service.harness import account, deals, drain, essence, scores, stored_deals, write_config
from tests.states import ids_in, record

pytestmark = pytest.mark.broker

LATER = 365  # A day past the horizon.


@pytest.fixture
def retire(setup):
    """Score what has been published, pass the horizon, and give the setup for that day."""

    def run():
        drain(setup)
        later = replace(setup, as_of=shop.START + timedelta(LATER))
        assert not ids_in(drain(later).metrics.processor.state)
        return later

    return run


def test_old_exports_reopen_nothing_and_the_outcomes_stay(
    cluster, setup, retire, tmp_path, monkeypatch
):
    def oppscore(*arguments):
        CliRunner().invoke(app, arguments, catch_exceptions=False)

    def outcomes():
        oppscore("snapshot")
        return {id: it.won for id, it in Snapshots(folder).outcomes().items()}

    monkeypatch.chdir(tmp_path)
    write_config(tmp_path, setup.kafka, snapshots={"folder": str(folder := tmp_path / "snapshots")})
    first = deals(30)
    (tmp_path / "first.jsonl").write_bytes(b"\n".join(event.dump() for event in first))
    oppscore("produce", "first.jsonl")
    drain(setup)
    won, deleted = [it.id for it in first[:20]], [it.id for it in first[20:]]
    cluster.publish(shop.event("patch", id, 1, Stage="Won") for id in won)
    cluster.publish(shop.event("delete", id, 1) for id in deleted)
    later = retire()
    assert outcomes() == dict.fromkeys(won, True)

    oppscore("produce", "first.jsonl")
    assert drain(later).metrics.totals["events"] == 30
    assert {id: it["status"] for id, it in scores(cluster).items()} == dict.fromkeys(won, "won")
    assert outcomes() == dict.fromkeys(won, True)
    assert set(cluster.latest(cluster.topics.outcomes)) >= set(won)


def test_a_reopened_deal_is_scored_with_all_that_was_known(cluster, retire):
    events = [*deals(2)[1:], account(900), shop.event("patch", "D1", 1, Stage="Lost", Demo=True)]
    cluster.publish(events)
    later = retire()
    cluster.publish([reopening := shop.event("patch", "D1", 300, Stage="Open")])
    drain(later)
    expected = shop.published(shop.processor(), *events, reopening, day=LATER)["D1"]
    assert expected["status"] == "scored"
    assert scores(cluster) == {"D1": essence(expected)}
    assert not cluster.latest(cluster.topics.outcomes)


def test_the_real_clock_frees_a_deleted_deals_blocks(cluster, setup, monkeypatch):
    def blocks():
        return b"".join(cluster.latest(cluster.topics.deals).values())

    monkeypatch.setattr(deal_log, "_PERIOD", 10**9)  # So that none ends during the test.
    cluster.publish([*deals(9), shop.event("patch", "D0", 1, Notes="private")])
    drain(setup)
    cluster.publish([shop.event("delete", "D0", 2)])
    drain(setup)
    assert b"private" in blocks()
    before = stored_deals(cluster)
    monkeypatch.setattr(deal_log, "_PERIOD", 7 * 10**8)
    drain(setup)
    assert b"private" not in blocks()
    assert stored_deals(cluster) == before


def test_a_delete_empties_the_record_in_the_outcomes_topic(cluster, retire):
    cluster.publish([shop.event("upsert", "D0", Stage="Won", Notes="private")])
    later = retire()
    assert b"private" in cluster.latest(cluster.topics.outcomes)["D0"]
    cluster.publish([shop.event("delete", "D0", 300)])
    drain(later)
    for topic in (cluster.topics.outcomes, cluster.topics.related):
        assert b"private" not in b"".join(cluster.latest(topic).values())
    assert b"private" not in stored_deals(cluster).get("D0", b"")
    assert record(load_state(cluster, shop.SCHEMA), "D0").deleted
    assert scores(cluster) == {}
