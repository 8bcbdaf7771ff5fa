"""What 0.1.0 stored opens whole. Its own command wrote the files; see record.py."""

import json
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from oppscore.app import training
from oppscore.app.score_file import score_file
from oppscore.config import load_config
from oppscore.crm.schema import DEAL
from oppscore.crm.snapshots import Snapshots
from oppscore.jobs.snapshot import take_snapshot
from oppscore.scoring.registry import Registry
from oppscore.stream.dead_letters import unsettled
from oppscore.stream.settings import StreamSettings
from oppscore.stream.setup import Setup
from oppscore.training.settings import QUICK
from oppscore.transport import blocks
from oppscore.transport.cluster import Cluster
from oppscore.transport.state import load_state
from tests.service.harness import drain
from tests.shop import record_of
from tests.upgrade.record import BODY, LAST_DAY, PHONE, TOPICS, replay_topics

NOW = datetime.fromisoformat(LAST_DAY).replace(tzinfo=UTC)


@pytest.fixture
def folder(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("0.1.0.zip"), tmp_path)
    return tmp_path


@pytest.fixture
def config(folder):
    return load_config(folder / "oppscore.toml")


def assert_opens_whole(state, entity, id, stored):
    declared = state.schema.stored(entity)
    fields = {n: v for n, v in json.loads(stored)[1].items() if v is not None and n in declared}
    dates = [name for name in fields if declared[name].type == "date"]
    midnights = {name: fields[name].removesuffix("T00:00:00Z") for name in dates}
    assert record_of(state, id, entity) == fields | midnights


def unworded(score, *also):
    """Which column a reason cites may differ. Nothing else may."""
    return re.sub(rf'"({"|".join(("reason", *also))})":("[^"]*"|\{{[^}}]*\}}|[^,]*)', "", score)


def assert_only_reworded(newest, old, published):
    changed = [id for id, score in newest.items() if score != old[id]]
    assert len(changed) == published
    for id in changed:
        new, earlier = (unworded(it[id], "change", "cause") for it in (newest, old))
        assert new == earlier


def test_its_config_and_model_give_the_same_scores_and_drivers_to_the_byte(folder, config):
    batches = score_file(config, Registry(config.registry).load(), None, NOW, None, print)
    scores = [unworded(score.decode()) for batch in batches for score in batch]
    assert scores == list(map(unworded, (folder / "scores.jsonl").read_text().splitlines()))


@pytest.mark.parametrize("scrubbed", [False, True])
def test_its_snapshots_open_with_every_declared_field(config, scrubbed):
    snapshots = Snapshots(config.snapshots.folder)
    rows = pq.read_table(snapshots.path(NOW)).to_pylist()
    outcomes = pq.read_table(snapshots.folder / "outcomes.parquet").to_pylist()
    if scrubbed:
        snapshots.scrub(config)
    *_, (time, state) = snapshots.states(config)
    assert (time, len(rows) > 1000, len(outcomes)) == (NOW, True, 371)
    for row in rows[::3] + outcomes[::3]:
        assert_opens_whole(state, row.get("entity", DEAL), row.get("id", row["deal"]), row["state"])
    assert len(snapshots.scores(NOW, Registry(config.registry).current())) == 29
    files = [str(pq.read_table(path).to_pylist()) for path in snapshots.folder.glob("*.parquet")]
    assert [PHONE in text for text in files] == [not scrubbed] * 3


def test_training_goes_on_from_its_exports_and_snapshots(config):
    result = training.train(config.model_copy(update={"training": QUICK}), None, lambda _: None)
    assert (result["deals"]["won"], result["deals"]["lost"]) == (173, 198)


@pytest.mark.broker
def test_its_state_topics_carry_on(folder, config, kafka_settings):
    stream = StreamSettings(http_port=0)
    setup = Setup(config, Registry(config.registry), kafka_settings, stream=stream, as_of=NOW)
    with Cluster(kafka_settings) as cluster:
        recorded = replay_topics(folder, cluster)
        old = {topic: {key: value for _, key, value in recorded[topic]} for topic in TOPICS}
        topics = {name: getattr(cluster.topics, name) for name in TOPICS}
        drain(setup)
        scores = list(cluster.read(topics["scores"]))
        stored = [it for topic in cluster.topics.state for it in cluster.latest(topic).values()]
        state = load_state(cluster, config)
        assert "'Amount' does not hold" in next(unsettled(cluster)).reason

    # The only news is a reason's wording, and the deal that had reopened after leaving memory,
    # which 0.1.0 never scored.
    (reopened,) = (id for id in old["outcomes"] if '"incomplete"' in (old["scores"][id] or ""))
    newest = {it.key.decode(): it.value and it.value.decode() for it in scores}
    assert json.loads(newest.pop(reopened))["status"] == "scored"
    assert_only_reworded(newest, old["scores"], len(scores) - len(recorded["scores"]) - 1)

    for id, record in (old["outcomes"] | {k: v for k, v in old["deals"].items() if v}).items():
        if id != reopened:
            assert_opens_whole(state, DEAL, id, record)
    for key, record in old["related"].items():
        assert_opens_whole(state, *json.loads(key), record)
    assert {record[0] for record in stored} == {2, blocks.FORMAT}
    for secret in (PHONE, BODY):
        assert secret in str(old)
        assert not any(secret.encode() in record for record in stored)

    take_snapshot(config, kafka_settings, (), config.snapshots)
    assert len(Snapshots(config.snapshots.folder).outcomes()) == 371 - 2
