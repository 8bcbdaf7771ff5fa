"""`produce`, `consume`, `dead-letters` and `stale`, as a user calls them."""

import json

import pytest
from typer.testing import CliRunner

from oppscore.base import UserError
from oppscore.cli.app import app
from oppscore.sources.settings import Source
from tests import shop
from tests.service import harness

HUBSPOT = {
    "subscriptionType": "deal.propertyChange",
    "objectId": 17,
    "occurredAt": 1767225600000,
    "propertyName": "amount",
    "propertyValue": "5",
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def oppscore(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_a_dry_run_needs_no_config_and_a_bad_line_hides_no_good_one(tmp_path):
    good = json.dumps(HUBSPOT)
    (tmp_path / "in.txt").write_text(f"\ufeff{good}\r\n\r\n{{broken\r\n{good}\r\n", "utf-8")
    result = oppscore("produce", "in.txt", "--format", "hubspot", "--dry-run")
    assert [(event["id"], event["op"]) for event in lines(result)] == [("17", "patch")] * 2
    assert "in.txt, line 3:" in result.stderr
    assert isinstance(result.exception, UserError)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--format", "hubspot"], "none is given"),
        (["in.txt", "--format", "fax"], "no format 'fax'"),
        (["absent.jsonl"], "no absent.jsonl"),
        ([], "Run `oppscore init`"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    assert message in str(oppscore("produce", "--dry-run", *arguments).exception)


@pytest.mark.broker
def test_a_bad_setup_stops_before_anything_is_consumed(cluster, setup):
    cluster.publish(harness.deals(3))
    for topic, message in [("absent", "does not exist"), (cluster.topics.scores.name, "own")]:
        sources = (Source(topic=topic, format="events"),)
        with pytest.raises(UserError, match=message):
            harness.drain(harness.setup_for(setup.kafka, setup.registry, sources=sources))
    assert cluster.admin.committed() == {}


@pytest.mark.broker
def test_from_a_file_to_scores_stale_deals_and_a_replayed_dead_letter(cluster, setup, tmp_path):
    harness.write_config(tmp_path, setup.kafka)
    events = [*harness.deals(3), shop.event("gap", "D1", 1)]
    (tmp_path / "events.jsonl").write_bytes(b"\n".join(event.dump() for event in events))
    assert "Published 4 events" in oppscore("produce", "events.jsonl").stderr
    yen = shop.event("patch", "D0", 1, Currency="USD", Demo=True).dump().replace(b"USD", b"JPY")
    harness.send(cluster, cluster.topics.changes.name, (0, "D0", yen), (0, "", b"\x1b[2J"))

    code, said = harness.consume(tmp_path)
    assert (code, "and set aside 2 dead letters" in said) == (0, True)
    assert harness.scores(cluster) == harness.offline(events)
    assert [deal["id"] for deal in lines(oppscore("stale"))] == ["D1"]
    letters = lines(oppscore("dead-letters", "list"))
    assert [letter["value"] for letter in letters] == [yen.decode(), "\x1b[2J"]
    assert "[rates]" in letters[0]["reason"]

    harness.write_config(tmp_path, setup.kafka, rates={"JPY": 0.01})
    assert "Replayed 1 " in oppscore("dead-letters", "replay").stderr
    assert lines(oppscore("dead-letters", "list")) == letters[1:]
    assert b"JPY" in cluster.latest(cluster.topics.changes)["D0"]
