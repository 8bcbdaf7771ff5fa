from datetime import UTC, datetime

import pytest

from oppscore.crm.events import BadEventError, Event
from tests.sources.harness import NOON, brief, decode, stored
from tests.sources.samples import COMETD, CONFLUENT, DEAL, PUBSUB, SALESFORCE, change
from tests.states import children, record

EDIT = {"StageName": "Proposal", "CloseDate": "2026-09-30", "NextStep": None}
CREATE = change("CREATE", {"Amount": 10, "Description": "old"}, commitTimestamp=NOON - 60_000)
DIFF = f"--- \n+++ {'ab' * 32}\n@@ -1,1 +1,1 @@\n-old\n+new"


def fields(message, schema=None):
    [event] = decode("salesforce", message, schema=schema)
    return event.fields


def with_header(message, **header):
    return message | {"ChangeEventHeader": message["ChangeEventHeader"] | header}


@pytest.mark.parametrize("schema", [None, SALESFORCE])
@pytest.mark.parametrize(
    "message",
    [
        COMETD,
        COMETD["data"],
        COMETD["data"]["payload"],
        PUBSUB,
        {"replayId": 8812, "payload": PUBSUB},
        CONFLUENT,
        {"schema": {"type": "struct"}, "payload": CONFLUENT},
    ],
)
def test_every_shape_tells_cleared_from_unchanged(message, schema):
    [event] = decode("salesforce", message, schema=schema)
    assert brief([event]) == [("opportunity", DEAL, "patch", EDIT)]
    assert event.time == datetime(2026, 6, 1, 12, tzinfo=UTC)
    assert event.seq == (1780315200987654321, 2)


def test_avro_unions_may_stay_wrapped():
    wrapped = {"StageName": {"string": "Proposal"}, "CloseDate": {"long": 1790726400000}}
    assert fields(PUBSUB | wrapped) == EDIT


def test_confluent_update_without_changed_fields_is_not_guessed():
    with pytest.raises(BadEventError, match="no changedFields"):
        fields(with_header(CONFLUENT, changedFields=[]))


@pytest.mark.parametrize("bitmap", ["0x80", "3-0x04"])
@pytest.mark.parametrize("name", ["nulledFields", "diffFields"])
def test_bitmap_is_refused_with_the_remedy(name, bitmap):
    with pytest.raises(BadEventError, match=f"{name} is a bitmap.*expand it to field names"):
        fields(with_header(PUBSUB, **{name: [bitmap]}))


def test_bitmap_is_not_needed_when_nothing_was_cleared():
    message = with_header(PUBSUB, changedFields=["0x50"], nulledFields=["0x00"])
    assert fields(message) == {"StageName": "Proposal", "CloseDate": "2026-09-30"}


def test_enriched_field_counts_though_it_is_not_listed_as_changed():
    assert fields(PUBSUB | {"Amount": 5.0}) == EDIT | {"Amount": 5.0}


def test_each_id_gets_the_change_in_its_long_form():
    events = decode("salesforce", change(ids=["006Qr00000aBc45", "006Qr00000ABC45"]))
    assert [event.id for event in events] == [DEAL, "006Qr00000ABC45IAH"]


def test_config_tells_which_custom_numbers_are_dates():
    message = change(fields={"Demo__c": NOON + 250, "Seats__c": NOON})
    assert fields(message) == {"Demo__c": NOON + 250, "Seats__c": NOON}
    assert fields(message, SALESFORCE) == {
        "Demo__c": "2026-06-01T12:00:00.250000Z",
        "Seats__c": NOON,
    }


@pytest.mark.parametrize(
    "message",
    [
        change(fields={"BillingAddress": {"City": "Lyon", "Country": None}}),
        change(
            fields={"BillingAddress": {"Street": None, "City": "Lyon", "Country": None}},
            nulledFields=["BillingAddress.Country"],
        ),
        change(
            fields={
                "BillingAddress": None,
                "BillingStreet": None,
                "BillingCity": "Lyon",
                "BillingCountry": None,
                "ReplayId": "1",
            },
            changedFields=["BillingAddress", "BillingAddress.City", "BillingAddress.Country"],
        ),
    ],
)
def test_address_is_split_into_the_columns_of_an_export(message):
    assert fields(message) == {"BillingCity": "Lyon", "BillingCountry": None}


def test_other_compound_fields_are_split_too():
    compounds = {"Name": {"LastName": "Ito"}, "Address": {"City": "Oslo"}, "At__c": {"Latitude": 1}}
    expected = {"LastName": "Ito", "City": "Oslo", "At__Latitude__s": 1}
    assert fields(change(fields=compounds, entity="Lead")) == expected


def test_cleared_address_clears_its_parts():
    assert fields(change(fields={"BillingAddress": None}))["BillingCity"] is None


@pytest.mark.parametrize(
    "update",
    [
        change(fields={"Description": {"diff": DIFF}, "Amount": 20}),
        change(fields={"Description": DIFF, "Amount": 20}),
        change(
            fields={"Description": "?", "Amount": 20}, nulledFields=[], diffFields=["Description"]
        ),
    ],
)
def test_text_diff_keeps_the_old_text_and_marks_the_deal_stale(update):
    deal = record(stored("salesforce", SALESFORCE, CREATE, update), DEAL)
    assert deal.fields == {"Amount": 20, "Description": "old"}
    assert deal.gap


def test_diff_of_an_unused_text_leaves_the_deal_fresh():
    assert fields(change(fields={"Minutes__c": {"diff": DIFF}}), SALESFORCE) == {}


def test_changes_in_one_second_are_ordered_by_commit():
    first = change(fields={"Amount": 1}, commitNumber=7, sequenceNumber=9)
    second = change(fields={"Amount": 2}, commitNumber=8, sequenceNumber=1)
    state = stored("salesforce", SALESFORCE, second, first, CREATE)
    assert record(state, DEAL).fields["Amount"] == 2


@pytest.mark.parametrize("kind", ["DELETE", "GAP_DELETE"])
def test_undelete_restores_a_deleted_deal(kind):
    history = [CREATE, change(kind), change("UNDELETE", {"Amount": 10}, sequenceNumber=3)]
    assert record(stored("salesforce", SALESFORCE, *history[:2]), DEAL).deleted
    assert record(stored("salesforce", SALESFORCE, *history), DEAL).exists


@pytest.mark.parametrize("kind", ["GAP_CREATE", "GAP_UPDATE", "GAP_UNDELETE"])
def test_gap_lasts_until_the_row_is_exported_again(kind):
    state = stored("salesforce", SALESFORCE, CREATE, change(kind, {"Amount": None}))
    deal = record(state, DEAL)
    assert deal.gap
    assert deal.fields["Amount"] == 10
    row = Event(entity="opportunity", id=DEAL, op="upsert", time="2026-06-01T12:00:00Z", fields={})
    state.apply_all([row])
    assert record(state, DEAL).gap is None


@pytest.mark.parametrize(
    "message", [change("GAP_OVERFLOW", ids=["000000000000000AAA"]), change(ids=["006*"])]
)
def test_change_to_unnamed_records_asks_for_a_new_export(message):
    with pytest.raises(BadEventError, match="Export the table again"):
        decode("salesforce", message)


def test_lead_that_converts_after_its_deal_is_joined_to_it():
    lead = {"entity": "Lead", "ids": ["00QQr00000LeAd1"]}
    state = stored(
        "salesforce",
        SALESFORCE,
        change("CREATE", {"Rating": "Hot"}, sequenceNumber=1, **lead),
        CREATE,
        change(fields={"ConvertedOpportunityId": DEAL[:15]}, sequenceNumber=4, **lead),
    )
    leads = children(state, "lead", "ConvertedOpportunityId", DEAL)
    assert [record(state, id, "lead").fields["Rating"] for id in leads] == ["Hot"]


def test_objects_come_out_under_their_tables_and_the_rest_are_skipped():
    names = ["Account", "Lead", "Product2", "OpportunityLineItem", "Partner__c", "Task"]
    messages = [change("DELETE", entity=name) for name in names]
    entities = [event.entity for event in decode("salesforce", *messages)]
    assert entities == ["account", "lead", "product", "line_item"]
    entities = [event.entity for event in decode("salesforce", *messages, schema=SALESFORCE)]
    assert entities == ["account", "lead", "partner"]


def test_message_without_a_header_points_to_the_rows_format():
    with pytest.raises(BadEventError, match='format = "rows"'):
        decode("salesforce", {"Id": DEAL, "_EventType": "updated"})


def test_many_ids_times_many_fields_is_refused():
    message = change(fields={f"F{n}": 1 for n in range(2000)}, ids=map(str, range(2000)))
    with pytest.raises(BadEventError, match="more than 1,000,000 values"):
        decode("salesforce", message)
