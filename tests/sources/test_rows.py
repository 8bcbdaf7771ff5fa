from base64 import b64encode
from datetime import UTC, datetime

import pytest

from oppscore.crm.events import BadEventError
from tests.sources.harness import NOON, Raw, brief, decode, raw, stored
from tests.sources.samples import AIRBYTE, CLOUD_EVENT, DATABASE, DEAL, PUBSUB, WITH_SCHEMA
from tests.states import record

AT_NOON = datetime(2026, 6, 1, 12, tzinfo=UTC)
BINARY = tuple(
    (f"ce_{name}", value.encode()) for name, value in CLOUD_EVENT.items() if name != "data"
)


def airbyte(later=0, **row):
    changed = {"_airbyte_data": AIRBYTE["_airbyte_data"] | row}
    return AIRBYTE | changed | {"_airbyte_emitted_at": AIRBYTE["_airbyte_emitted_at"] + later}


def test_bare_row_is_a_deal_dated_by_kafka_unless_it_has_a_time():
    undated, dated = decode("rows", [{"id": 7}, {"ID": 8, "updated_at": "2026-06-01 12:00"}])
    assert brief([undated]) == [("opportunity", "7", "upsert", {"id": 7})]
    assert (undated.time.timestamp(), dated.time) == (Raw(None).timestamp, AT_NOON)


def test_airbyte_row_is_dated_by_its_change_not_its_extraction():
    [event] = decode("rows", raw(AIRBYTE, b"f81d4fae-7dec-11d0-a765-00a0c91e6bf6"))
    assert brief([event]) == [("opportunity", DEAL, "upsert", AIRBYTE["_airbyte_data"])]
    assert event.time == AT_NOON


def test_later_extraction_of_the_same_row_wins():
    state = stored("rows", DATABASE, airbyte(5, stage="bid"), airbyte(0, stage="new"))
    assert record(state, DEAL).fields["stage"] == "bid"


@pytest.mark.parametrize(
    "message",
    [
        CLOUD_EVENT,
        CLOUD_EVENT | {"data": None, "data_base64": b64encode(b'{"value": 7250.25}').decode()},
        raw(CLOUD_EVENT["data"], headers=BINARY),
    ],
)
def test_cloud_event_in_either_mode(message):
    [event] = decode("rows", message)
    assert brief([event]) == [("opportunity", "D-7", "upsert", {"value": 7250.25})]
    assert event.time == AT_NOON


def test_partial_rows_are_patches_except_on_creation():
    created = CLOUD_EVENT | {"type": "org.acme.opportunity.created.v1"}
    events = decode("rows", created, CLOUD_EVENT, partial=True)
    assert [event.op for event in events] == ["upsert", "patch"]


@pytest.mark.parametrize(
    "message",
    [
        airbyte(IsDeleted=True),
        airbyte(_ab_cdc_deleted_at="2026-06-02T00:00:00Z"),
        CLOUD_EVENT | {"type": "org.acme.deal.deleted", "subject": DEAL, "data": None},
        {"Id": DEAL, "_ObjectType": "Opportunity", "_EventType": "deleted"},
        raw({"Id": DEAL}, headers=(("source.operation", b"DELETE"),)),
        raw(None, {"Id": DEAL}),
    ],
)
def test_every_form_of_delete(message):
    assert brief(decode("rows", message)) == [("opportunity", DEAL, "delete", None)]


def test_table_comes_from_the_source_the_message_the_topic_or_the_columns():
    def entities(message, **options):
        return [event.entity for event in decode("rows", message, schema=DATABASE, **options)]

    assert entities(AIRBYTE, entity="account") == ["account"]
    assert entities(AIRBYTE, topic="crm.Account") == ["opportunity"]
    assert entities({"id": 1}, topic="crm.Account") == ["account"]
    assert entities({"id": 1, "sector": "Retail"}) == ["account"]
    assert entities({"id": 1}, topic="crm.Lead") == []
    assert entities(CLOUD_EVENT | {"type": "org.acme.contact.updated"}) == []
    with pytest.raises(BadEventError, match="Set `entity`"):
        entities({"id": 1})


def test_hubspot_api_row_has_its_properties_lifted():
    row = {"id": "9", "properties": {"hs_object_id": "9", "amount": "5"}}
    assert decode("rows", row)[0].fields == {"id": "9", "hs_object_id": "9", "amount": "5"}


def test_declared_date_may_be_a_number():
    [event] = decode("rows", {"id": 7, "changed": NOON}, schema=DATABASE, entity="opportunity")
    assert (event.time, event.fields["changed"]) == (AT_NOON, "2026-06-01T12:00:00Z")


def test_long_id_keeps_every_digit():
    assert decode("rows", b'{"id": 9223372036854775809}')[0].id == "9223372036854775809"
    with pytest.raises(BadEventError, match="not text or an integer"):
        decode("rows", b'{"id": 123456789012345678901234}')


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"value": 1}, "has no id"),
        (raw(AIRBYTE | {"_airbyte_data": {"Amount": 1}}, b"f81d4fae"), "has no id"),
        ({"id": 1, "updated_at": "last week"}, "ISO 8601"),
        ([1], "holds no row"),
        (PUBSUB, "change event"),
        (
            raw({"Id": DEAL, "CreatedDate": None}, headers=(("source.operation", b"UPDATE"),)),
            "cdc.full.record.on.update=true",
        ),
        (WITH_SCHEMA, "change event"),
    ],
)
def test_what_is_no_row_is_refused(message, cause):
    with pytest.raises(BadEventError, match=cause):
        decode("rows", message)
