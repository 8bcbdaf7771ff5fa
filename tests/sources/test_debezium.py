from datetime import UTC, datetime

import pytest

from oppscore.base import UserError
from oppscore.crm.events import BadEventError
from tests.sources.harness import NOON, brief, decode, raw, stored
from tests.sources.samples import DATABASE, FLATTENED, PLAIN_ROW, ROW, WITH_SCHEMA, envelope
from tests.states import record

TOMBSTONE = raw(None, {"id": 7})


def fields(row, **options):
    [event] = decode("debezium", envelope("u", {"id": 7} | row), schema=DATABASE, **options)
    return {name: event.fields[name] for name in row}


@pytest.mark.parametrize("message", [WITH_SCHEMA, FLATTENED])
def test_schema_makes_decimals_and_dates_plain(message):
    for schema, entity in [(DATABASE, "opportunity"), (None, "pipeline")]:
        [event] = decode("debezium", message, schema=schema)
        assert brief([event]) == [(entity, "7", "upsert", PLAIN_ROW)]
        assert (event.time, event.seq) == (datetime(2026, 6, 1, 12, tzinfo=UTC), (5000,))


def test_config_stands_in_for_a_missing_schema():
    assert fields(ROW, scales={"value": 2}) == PLAIN_ROW


@pytest.mark.parametrize("value", ["CxAh", "1234", "AQ=="])
def test_decimal_without_its_scale_is_never_guessed(value):
    with pytest.raises(BadEventError, match=r"decimal\.handling\.mode=double"):
        fields({"value": value})
    with pytest.raises(BadEventError, match="scale"):
        decode("debezium", envelope("c", {"id": 7, "amount": value}, table="opportunities"))


@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [
        ({"scale": 2, "value": "CxAh"}, {}, 7250.25),
        ({"scale": 1, "value": "/w=="}, {}, -0.1),
        ({"scale": -3, "value": "Ag=="}, {}, 2000),
        ("7250.25", {}, "7250.25"),
        ("1234", {"decimals": "string"}, "1234"),
        ("NAN", {}, None),
    ],
)
def test_decimal_that_is_certain_is_read(value, options, expected):
    assert fields({"value": value}, **options) == {"value": expected}


@pytest.mark.parametrize("count", [20726, *(1790726400 * 1000**power for power in range(4))])
def test_date_has_only_one_plausible_unit(count):
    assert fields({"due": count}) == {"due": "2026-09-30"}


@pytest.mark.parametrize("count", [20260930, 46295, 253402214400000])
def test_date_of_uncertain_unit_names_the_setting(count):
    with pytest.raises(BadEventError, match="time_units"):
        fields({"due": count})


def test_named_unit_and_infinity():
    assert fields({"due": 253402214400000}, time_units={"due": "ms"}) == {"due": "9999-12-31"}
    assert fields({"due": 9223372036825200000}) == {"due": None}


@pytest.mark.parametrize(
    "placeholder",
    [
        "__debezium_unavailable_value",
        ["__debezium_unavailable_value"],
        "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    ],
)
def test_unavailable_value_keeps_the_old_one(placeholder):
    created = envelope("c", {"id": 7, "notes": "long", "stage": "new", "value": 5})
    updated = envelope(
        "u", {"id": 7, "notes": placeholder, "stage": "bid", "value": None}, lsn=5001
    )
    deal = record(stored("debezium", DATABASE, created, updated), "7")
    assert deal.fields == {"id": "7", "notes": "long", "stage": "bid"}


@pytest.mark.parametrize(
    "message",
    [
        envelope("d", before={"id": 7, "value": "AA=="}),
        raw(envelope("d"), {"id": 7}),
        envelope("u", {"id": 7, "deleted": 1}),
        {"id": 7, "value": None, "__deleted": "true"},
        TOMBSTONE,
        raw(None, b"7"),
        raw(None, {"schema": {"name": "erp.public.pipeline.Key"}, "payload": {"id": 7}}),
    ],
)
def test_every_form_of_delete(message):
    events = decode("debezium", message, schema=DATABASE, topic="erp.public.pipeline")
    assert brief(events) == [("opportunity", "7", "delete", None)]


def test_tombstone_after_a_delete_spares_the_row_that_replaced_it():
    deleted = raw(envelope("d", before={"id": 7}), {"id": 7})
    again = envelope("c", {"id": 7}, lsn=5001)
    state = stored("debezium", DATABASE, deleted, TOMBSTONE, again, entity="opportunity")
    assert record(state, "7").exists


def test_tombstone_of_an_unknown_table_deletes_nothing():
    with pytest.raises(BadEventError, match="Set `entity`"):
        decode("debezium", TOMBSTONE, schema=DATABASE)


@pytest.mark.parametrize(
    ("source", "seq"),
    [
        ({"file": "mysql-bin.000012", "pos": 4410, "row": 1}, (12, 4410, 1)),
        ({"change_lsn": "00000027:00000758:0003"}, (0x27, 0x758, 3)),
        ({"scn": "2122185"}, (2122185,)),
        ({}, None),
    ],
)
def test_place_in_the_log_breaks_ties(source, seq):
    assert decode("debezium", envelope("u", {"id": 7}, lsn=None, **source))[0].seq == seq


def test_bare_flattened_row_is_dated_by_its_modified_column():
    [event] = decode("debezium", {"id": 7, "changed": NOON}, schema=DATABASE, entity="opportunity")
    assert event.time.timestamp() * 1000 == NOON


def test_odoo_keeps_leads_and_deals_in_one_table():
    rows = [envelope("u", {"id": 7, "type": t}, table="crm_lead") for t in ("lead", "opportunity")]
    assert [event.entity for event in decode("debezium", *rows)] == ["lead", "opportunity"]


def test_heroku_connect_row_waits_for_its_salesforce_id():
    rows = [envelope("u", {"id": 7, "sfid": id}, table="opportunity") for id in (None, "006x")]
    assert [event.id for event in decode("debezium", *rows)] == ["006x"]


def test_what_concerns_no_table_is_skipped():
    messages = [
        {"ts_ms": NOON},
        {"status": "END", "id": "571:5", "event_count": 2, "data_collections": []},
        {"op": "m", "source": {}, "message": {"prefix": "x"}},
        envelope("c", {"id": 1, "path": "/"}, table="audit_log"),
        envelope("t", table="products"),
        raw(None),
    ]
    assert decode("debezium", *messages, schema=DATABASE) == []


def test_table_that_only_lacks_its_name_in_the_config_is_reported():
    for row, topic in [({"id": 1, "sector": "x"}, "erp.all"), ({"id": 1}, "erp.public.firms")]:
        with pytest.raises(BadEventError, match="No configured table is called 'firms'"):
            decode("debezium", envelope("c", row, table="firms"), schema=DATABASE, topic=topic)


def test_truncate_is_refused():
    with pytest.raises(BadEventError, match="truncated"):
        decode("debezium", envelope("t"), schema=DATABASE)


def test_unknown_entity_stops_before_any_message():
    with pytest.raises(UserError, match="not a configured table") as error:
        decode("debezium", schema=DATABASE, entity="acount")
    assert not isinstance(error.value, BadEventError)
