"""Personal data, and fields that the config does not declare, reach no topic and no snapshot."""

import json
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from oppscore.cli.app import app
from oppscore.config import load_config
from oppscore.crm.schema import DEAL
from oppscore.scoring.settings import WritebackSettings
from oppscore.transport.topics import Topic
from tests import shop
from tests.service.harness import drain, scores, send, shop_with, write_config

pytestmark = pytest.mark.broker

SECRET = "secret"
PHONE = {"Phone": {"type": "text", "exclude": "personal data"}}
PRIVATE = {"Phone": f"{SECRET} number", "Body": f"Dear Sir, this is {SECRET}."}


def oppscore(*arguments):
    CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def messages(id):
    """An open deal, a won one and their account, each with fields that must be kept and not."""
    rows = [
        (DEAL, id, {"Stage": "Open", "Account": id, "Notes": f"kept by {id}"}),
        (DEAL, f"won {id}", {"Stage": "Won"}),
        ("account", id, {"Staff": 5}),
    ]
    usual = {"op": "upsert", "time": shop.START.isoformat()}
    return [
        json.dumps(usual | {"entity": entity, "id": id, "fields": fields | PRIVATE}).encode()
        for entity, id, fields in rows
    ]


def test_by_no_way_in(cluster, setup, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    raw, schema = (
        Topic(f"{setup.kafka.prefix}-crm", {}),
        shop_with(opportunity=PHONE, account=PHONE),
    )
    tables = schema.model_dump(mode="json", exclude_defaults=True)["tables"]
    tables[DEAL] |= {"file": "deals.csv", "id": "Id"}
    tables[DEAL]["fields"] = {"Id": {"type": "id"}} | tables[DEAL]["fields"]
    sources = [{"topic": raw.name, "format": "rows", "entity": DEAL}]
    config = load_config(write_config(tmp_path, setup.kafka, tables=tables, sources=sources))

    def row(id):
        return {"Id": id, "Stage": "Open", "Notes": f"kept by {id}"} | PRIVATE

    blanks = {field.column or name: "" for name, field in config.deal.fields.items()}
    cells = blanks | row("export")
    (tmp_path / "deals.csv").write_text("\n".join(map("\t".join, [cells, cells.values()])))
    oppscore("produce")
    (tmp_path / "events.jsonl").write_bytes(b"\n".join(messages("file")))
    oppscore("produce", "events.jsonl")
    cluster.admin.create([raw], 1)
    send(cluster, raw.name, (0, "", json.dumps(row("source")).encode()))
    changes, places = cluster.topics.changes, cluster.partitioner(cluster.topics.changes)
    astray = [((places[json.loads(it)["id"]] + 1) % 3, "theirs", it) for it in messages("astray")]
    send(cluster, changes.name, *astray)
    in_place = [(places[json.loads(it)["id"]], "theirs", it) for it in messages("direct")]
    send(cluster, changes.name, *in_place)

    writeback = WritebackSettings(enabled=True)
    setup = replace(setup, schema=config, sources=config.sources, writeback=writeback)
    drain(setup)
    drain(replace(setup, as_of=shop.NOW.replace(year=2027)))  # The won deals retire.
    oppscore("snapshot")

    ways = {"export", "file", "source", "astray", "direct"}
    assert ways <= set(scores(cluster))
    assert "won direct" in cluster.latest(cluster.topics.outcomes)
    ours = [
        it.value for topic in cluster.topics for it in cluster.read(topic) if it.key != b"theirs"
    ]
    files = [pq.read_table(path).to_pylist() for path in config.snapshots.folder.glob("*.parquet")]
    for written in (str(ours), str(files)):
        assert all(f"kept by {way}" in written for way in ways)
        assert SECRET not in written
