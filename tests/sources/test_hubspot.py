from itertools import permutations

import pytest

from oppscore.crm.events import BadEventError
from tests.sources.harness import NOON, brief, decode, stored
from tests.sources.samples import HUBSPOT, MERGE, association, edit, notice
from tests.states import record

DEAL = 41000000007
CREATION = notice("deal.creation", objectId=DEAL)


def deal_after(*notices):
    return record(stored("hubspot", HUBSPOT, list(notices)), str(DEAL))


def test_late_retry_loses():
    late = edit("amount", "100", after=5) | {"attemptNumber": 3}
    assert deal_after(CREATION, edit("amount", "250.5", after=9), late).fields["amount"] == 250.5


def test_creation_keeps_the_properties_that_came_with_it_in_any_order():
    notices = [CREATION, edit("amount", "7"), edit("dealstage", "new", after=-800)]
    for order in permutations(notices):
        deal = deal_after(*order)
        assert deal.exists
        assert deal.fields == {
            "amount": 7,
            "dealstage": "new",
            "createdate": "2026-06-01T12:00:00Z",
        }


def test_batch_may_be_split_and_use_either_naming():
    generic = edit("amount", "7") | {"objectTypeId": "0-3", "eventType": "object.propertyChange"}
    del generic["subscriptionType"]
    expected = [("opportunity", str(DEAL), "patch", {"amount": "7"})]
    assert brief(decode("hubspot", generic)) == expected
    assert brief(decode("hubspot", [edit("amount", "7")])) == expected


def test_empty_or_absent_value_clears():
    absent = notice("deal.propertyChange", objectId=DEAL, propertyName="amount")
    events = decode("hubspot", [edit("amount", ""), absent])
    assert [event.fields for event in events] == [{"amount": None}] * 2


@pytest.mark.parametrize(
    ("name", "value", "schema", "expected"),
    [
        ("closedate", str(NOON), None, "2026-06-01T12:00:00Z"),
        ("closedate", "2026-06-01T12:00:00Z", None, "2026-06-01T12:00:00Z"),
        ("demo_on", "1790726400000", HUBSPOT, "2026-09-30"),
        ("demo_on", "1790726400000", None, "1790726400000"),
        ("amount", str(NOON), HUBSPOT, str(NOON)),
    ],
)
def test_only_dates_are_read_as_milliseconds(name, value, schema, expected):
    assert decode("hubspot", edit(name, value), schema=schema)[0].fields == {name: expected}


def test_association_sets_the_same_link_from_either_side():
    generic = notice("object.associationChange", fromObjectId=DEAL, toObjectId=90)
    generic |= {"fromObjectTypeId": "0-3", "toObjectTypeId": "0-2", "isPrimaryAssociation": True}
    sides = [association("DEAL_TO_COMPANY", DEAL, 90), association("COMPANY_TO_DEAL", 90, DEAL)]
    events = decode("hubspot", [*sides, generic], schema=HUBSPOT)
    assert brief(events) == [("opportunity", str(DEAL), "patch", {"company": "90"})] * 3
    assert decode("hubspot", sides)[0].fields == {"associatedcompanyid": "90"}


def test_line_item_holds_the_link_to_its_deal():
    added = association("DEAL_TO_LINE_ITEM", DEAL, 5, primary=False)
    expected = [("line_item", "5", "patch", {"deal": str(DEAL)})]
    assert brief(decode("hubspot", added, schema=HUBSPOT)) == expected


def test_only_the_primary_company_is_the_account():
    primary = association("DEAL_TO_COMPANY", DEAL, 90)
    joined = association("DEAL_TO_COMPANY", DEAL, 91, 10_000, primary=False)
    left = association("DEAL_TO_COMPANY", DEAL, 91, 20_000, primary=False, removed=True)
    assert deal_after(primary, joined, left).fields == {"company": "90"}
    gone = association("DEAL_TO_COMPANY", DEAL, 90, 30_000, removed=True)
    assert deal_after(primary, gone).fields == {}


def test_swapped_company_survives_the_removal_of_the_old_one():
    added = association("DEAL_TO_COMPANY", DEAL, 91)
    removed = association("DEAL_TO_COMPANY", DEAL, 90, after=40, removed=True)
    assert deal_after(added, removed).fields == {"company": "91"}


def test_merge_continues_the_primary_and_ends_the_others():
    events = decode("hubspot", [MERGE])
    assert [(event.id, event.op, event.into) for event in events] == [
        ("41000000008", "delete", None),
        (str(DEAL), "merge", "41000000009"),
    ]


@pytest.mark.parametrize("new_id", [None, DEAL])
def test_merge_without_a_new_id_leaves_the_primary_alone(new_id):
    merge = MERGE | {"newObjectId": new_id, "mergedObjectIds": [DEAL, 41000000008]}
    assert brief(decode("hubspot", merge)) == [("opportunity", "41000000008", "delete", None)]


def test_deletion_outlasts_late_changes_and_restore_asks_for_the_record():
    deletion = notice("deal.deletion", 50, objectId=DEAL)
    deal = deal_after(deletion, CREATION, edit("amount", "7", after=10))
    assert (deal.deleted, deal.fields, deal.gap) == (True, {}, None)
    assert deal_after(deletion, notice("deal.restore", 90, objectId=DEAL)).gap


def test_other_objects_are_skipped():
    notices = [
        notice("ticket.creation", objectId=1),
        notice("object.creation", objectId=1, objectTypeId="0-1"),
        association("DEAL_TO_CONTACT", DEAL, 1),
        association("COMPANY_TO_COMPANY", 90, 91),
    ]
    assert decode("hubspot", notices) == decode("hubspot", notices, schema=HUBSPOT) == []


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (notice("deal.creation"), "id is missing"),
        (notice("object.creation", objectId=1), "no objectTypeId"),
        (notice("deal.propertyChange", objectId=1), "no propertyName"),
        (notice("deal.associationChange", objectId=1), "both of its records"),
        (notice("deal.explosion", objectId=1), "not one of HubSpot's"),
    ],
)
def test_incomplete_event_is_refused(bad, cause):
    with pytest.raises(BadEventError, match=cause):
        decode("hubspot", [CREATION, bad])
