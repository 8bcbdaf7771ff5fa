from decimal import Decimal
from random import Random
from uuid import UUID

import orjson
import pytest

from oppscore.base import UserError
from oppscore.crm.events import BadEventError
from oppscore.sources.formats import decoder
from oppscore.sources.settings import Source
from tests.sources.harness import NOON, brief, decode, raw
from tests.sources.registry import avro, record, running
from tests.sources.samples import DATABASE, PLAIN_ROW, envelope
from tests.sources.test_fuzz import mutate_bytes, survives

VALUE = record(
    "erp.public.pipeline.Value",
    id="int",
    value={"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
    due={"type": "int", "connect.name": "io.debezium.time.Date"},
    changed={"type": "long", "logicalType": "timestamp-micros"},
)
ENVELOPE = record(
    "erp.public.pipeline.Envelope",
    before=VALUE,
    after=VALUE["name"],
    source=record("io.debezium.Source", table="string", ts_ms="long", lsn="long"),
    op="string",
)
ROW = {"id": 7, "value": Decimal("7250.25"), "due": 20726, "changed": NOON * 1000}
UPDATE = avro(ENVELOPE, envelope("u", ROW))
UPSERT = [("opportunity", "7", "upsert", PLAIN_ROW)]


@pytest.fixture
def registry():
    with running() as server:
        yield server


def reader(registry, **options):
    settings = {"url": registry.url, "retries": 0} | options
    read = decoder(Source(topic="raw", format="debezium", schema_registry=settings), DATABASE)
    return lambda message: brief(read(raw(message)))


def test_avro_gives_the_events_that_json_does_with_one_look_up(registry):
    read, message = reader(registry), registry.add(ENVELOPE) + UPDATE
    assert read(message) == read(message) == UPSERT
    assert len(registry.requests) == 1


def test_schema_id_may_be_a_guid_in_a_header(registry):
    guid = UUID(int=5)
    registry.pages[f"/schemas/guids/{guid}"] = {"schema": orjson.dumps(ENVELOPE).decode()}
    message = raw(UPDATE, headers=(("__value_schema_id", b"\1" + guid.bytes),))
    assert reader(registry)(message) == UPSERT


def test_schema_may_refer_to_another(registry):
    row = {"subject": "row", "version": 1, "id": 99, "schema": orjson.dumps(VALUE).decode()}
    registry.pages["/subjects/row/versions/1"] = row
    before = {"name": "before", "type": ["null", VALUE["name"]]}
    referring = ENVELOPE | {"fields": [before, *ENVELOPE["fields"][1:]]}
    references = [{"name": VALUE["name"], "subject": "row", "version": 1}]
    assert reader(registry)(registry.add(referring, references=references) + UPDATE) == UPSERT


def test_tombstone_has_an_avro_key(registry):
    key = record("erp.public.pipeline.Key", id="int")
    tombstone = raw(None, registry.add(key) + avro(key, {"id": 7}))
    assert reader(registry)(tombstone) == [("opportunity", "7", "delete", None)]


def test_json_schema_is_read_as_json(registry):
    message = registry.add({}, schemaType="JSON") + orjson.dumps(envelope("u", PLAIN_ROW))
    assert reader(registry)(message) == UPSERT


def test_credentials_come_from_a_file(registry, tmp_path):
    (tmp_path / "secret").write_text("scorer:sesame\n")
    reader(registry, credentials_file=tmp_path / "secret")(registry.add(ENVELOPE) + UPDATE)
    assert registry.requests[0]["Authorization"] == "Basic c2NvcmVyOnNlc2FtZQ=="


def test_fault_of_the_message_is_a_dead_letter(registry):
    chain = record("Chain", next="Chain")
    for message, cause in [
        (b"\0\0\0\0\x63" + UPDATE, "has no schema"),
        (b"\0\0", "cut short"),
        (registry.add(ENVELOPE) + UPDATE[:-3], "does not fit"),
        (registry.add(ENVELOPE) + UPDATE + b"more", "does not fit"),
        (registry.add("", schemaType="PROTOBUF") + b"\0", "Protobuf"),
        (registry.add({"type": "nonsense"}) + b"\0", "not valid Avro"),
        (registry.add(chain) + b"\2" * 100_000 + b"\0", "nested more than"),
    ]:
        with pytest.raises(BadEventError, match=cause):
            reader(registry)(message)


def test_avro_without_a_registry_names_the_setting():
    with pytest.raises(BadEventError, match="Set `schema_registry`"):
        decode("debezium", b"\0\0\0\0\1" + UPDATE)


@pytest.mark.parametrize("status", [401, 404, 503])
def test_failing_registry_is_an_outage_and_the_message_is_read_afterwards(registry, status):
    read, message = reader(registry), registry.add(ENVELOPE) + UPDATE
    registry.failure = status, {"error_code": status, "message": "no"}
    with pytest.raises(UserError, match=f"HTTP {status}") as error:
        read(message)
    assert not isinstance(error.value, BadEventError)
    registry.failure = None
    assert read(message) == UPSERT


def test_stopped_registry_is_an_outage():
    with running() as registry:
        read, message = reader(registry), registry.add(ENVELOPE) + UPDATE
    with pytest.raises(UserError, match="has not been skipped") as error:
        read(message)
    assert not isinstance(error.value, BadEventError)


def test_mutated_avro_yields_events_or_a_dead_letter(registry):
    source = Source(topic="raw", format="debezium", schema_registry={"url": registry.url})
    frame, random = registry.add(ENVELOPE), Random(0)
    messages = [raw(frame + mutate_bytes(UPDATE, random)) for _ in range(3000)]
    assert {*survives(source, DATABASE, messages)} == {True, False}
