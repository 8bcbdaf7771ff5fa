from datetime import timedelta

import orjson
import pytest
from pydantic import ValidationError

from oppscore.crm.events import MAX_MESSAGE_BYTES, BadEventError, Event
from oppscore.crm.ids import long_salesforce_id
from oppscore.crm.intake import Intake
from oppscore.crm.schema import Schema
from tests.shop import NOW, SCHEMA, START


def normalized(**changes):
    message = {"entity": "opportunity", "id": "1", "op": "patch", "time": START, "fields": {}}
    return Intake(SCHEMA).normalize(Event.parse(orjson.dumps(message | changes)), NOW)


def test_names_and_values_are_made_canonical():
    fields = {"AMOUNT": "48000.5", "close date": "2026-06-30", "Stage": 1.0, "Demo": True}
    event = normalized(id=17, fields=fields | {"Tags": "b; a;b", "Notes": " ", "New": {"x": [1]}})
    assert event.id == "17"
    assert event.fields == {
        "Amount": 48000.5,
        "Close": "2026-06-30",
        "Stage": "Won",
        "Demo": "true",
        "Tags": ["a", "b"],
        "Notes": None,
    }
    assert normalized(entity="company").entity == "account"


def test_undeclared_fields_and_personal_data_are_dropped_and_counted():
    config = SCHEMA.model_dump()
    config["tables"]["account"]["fields"]["Phone"] = {"type": "text", "exclude": "personal data"}
    intake, fields = Intake(Schema.model_validate(config)), {"phone": "555", "Body": "", "Staff": 1}
    event = intake.normalize(Event(entity="account", id="1", op="patch", time=START, fields=fields))
    assert event.fields == {"Staff": 1}
    assert intake.dropped == {("account", "phone"): 1, ("account", "Body"): 1}


@pytest.mark.parametrize(
    ("dated", "sent", "ahead"),
    [
        (0, 0, False),
        (0.01, 0, False),
        (23, 0, True),
        (-1, -6, True),
        (-1, -999, False),
        (2, -999, True),
    ],
)
def test_an_event_dated_after_it_was_sent_is_marked(dated, sent, ahead):
    event = Event(entity="account", id="1", op="gap", time=NOW + timedelta(hours=dated))
    assert Intake(SCHEMA).normalize(event, NOW, NOW.timestamp() + 3600 * sent).ahead == ahead


def test_a_key_is_stored_even_if_it_is_personal_data_or_the_deal_s_name():
    config, key = SCHEMA.model_dump(), {"type": "id", "exclude": "personal data"}
    config["roles"]["name"] = "Name"
    for table in config["tables"].values():
        table["fields"]["Name"] = key
    config["tables"]["lead"]["id"] = "Name"
    schema = Schema.model_validate(config)
    assert [entity for entity in schema.tables if "Name" in schema.stored(entity)] == ["lead"]


def test_a_time_without_a_zone_is_utc():
    assert normalized(time="2026-01-01T00:00:00").time == START


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"op": "update"}, "op: Input should be 'upsert'"),
        ({"id": ""}, "id: String should have at least 1"),
        ({"time": "secret"}, "time: Input should be a valid datetime"),
        ({"time": NOW + timedelta(days=2)}, "more than a day ahead"),
        ({"time": "0001-01-01T00:00:00+01:00"}, "at the end of the calendar"),
        ({"read_at": "0001-01-01T00:00:00+01:00"}, "`read_at` is dated 0001-01-01"),
        ({"read_at": "2099-01-01T00:00:00"}, "`read_at` is dated 2099-01-01"),
        ({"entity": "invoice"}, "'invoice' is not a configured table"),
        ({"fields": None}, "has no `fields`"),
        ({"fields": {"Amount": "secret"}}, "'Amount' does not hold a finite number"),
        ({"fields": {"Amount": "NaN"}}, "'Amount' does not hold a finite number"),
        ({"fields": {"Amount": 1e300}}, "'Amount' does not hold a finite number"),
        ({"fields": {"Close": 20634}}, "'Close' does not hold an ISO 8601 date"),
        ({"fields": {"Demo": {"secret": 1}}}, "'Demo' does not hold a single value"),
        ({"fields": {"Currency": "CHF"}}, "'CHF', which has no rate"),
        ({"fields": {"Deep": nested(250)}}, "recursion limit"),
        ({"fields": {"Notes": "x" * MAX_MESSAGE_BYTES}}, "the limit is 1,048,576"),
        ({"op": "merge", "into": "1"}, "the id of another record"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_event_is_refused_with_its_cause_and_without_its_values(changes, cause):
    with pytest.raises(BadEventError) as refusal:
        normalized(**changes)
    assert cause in str(refusal.value)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("message", [b"", b"\xff", b"[]", b"[" * 100_000])
def test_bytes_that_are_no_event_are_refused(message):
    with pytest.raises(BadEventError, match="Not an event"):
        Event.parse(message)


def test_a_short_salesforce_id_gains_its_suffix():
    assert long_salesforce_id("006Ab00000XyZ12") == "006Ab00000XyZ12IAF"
    assert long_salesforce_id("006Ab00000xyZ12") == "006Ab00000xyZ12IAE"
    assert long_salesforce_id("O-17") == "O-17"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"roles": {"amount": "Amont"}}, "roles.amount names `Amont`, which is not in"),
        ({"roles": {"created": "Amount"}}, "needs a date, but `Amount` is money"),
        ({"tables": {"opportunity": SCHEMA.deal}}, "links to `account`, which is no table"),
    ],
)
def test_a_schema_that_contradicts_itself_is_refused(changes, cause):
    with pytest.raises(ValidationError, match=cause):
        Schema.model_validate(SCHEMA.model_dump() | changes)
