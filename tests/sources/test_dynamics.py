from datetime import UTC, datetime

import orjson
import pytest

from oppscore.crm.events import BadEventError
from tests.sources.harness import NOON, brief, decode, stored
from tests.sources.samples import (
    CLOSE,
    DYNAMICS,
    GUID,
    NO_GUID,
    OTHER_GUID,
    UPDATE,
    WIN,
    choice,
    context,
    entity,
    pairs,
    reference,
    typed,
)
from tests.states import record

CREATE = context("Create", {"Target": entity(statecode=choice(0), modifiedon=f"/Date({NOON})/")})


def only(message):
    [(table, id, op, fields)] = brief(decode("dynamics", message))
    assert (table, id) == ("opportunity", GUID)
    return op, fields


def test_typed_values_come_out_plain():
    on_the_wire = b"\xef\xbb\xbf" + orjson.dumps(UPDATE).replace(b"/", b"\\/")
    assert only(on_the_wire) == (
        "patch",
        {
            "estimatedvalue": 7250.25,
            "salesstage": 1,
            "new_regions": [2, 1],
            "parentaccountid": OTHER_GUID,
            "estimatedclosedate": "2026-09-30",
            "description": None,
            "decisionmaker": True,
            "modifiedon": "2026-06-01T12:00:00Z",
        },
    )


def test_time_is_modifiedon_with_no_offset_added():
    assert decode("dynamics", UPDATE)[0].time == datetime(2026, 6, 1, 12, tzinfo=UTC)


def test_date_before_1970_is_negative():
    message = context("Update", {"Target": entity(founded="/Date(-86400000)/")})
    assert only(message)[1] == {"founded": "1969-12-31"}


def test_update_that_overtakes_its_create_still_counts():
    deal = record(stored("dynamics", DYNAMICS, UPDATE, CREATE), GUID)
    assert deal.exists
    assert deal.fields["estimatedvalue"] == 7250.25
    assert deal.fields["new_regions"] == ["APAC", "EMEA"]


def test_win_names_its_deal_inside_the_closing_activity():
    closed = {"statecode": 1, "statuscode": 3, "actualclosedate": "2026-09-30", "actualvalue": 7000}
    assert only(WIN) == ("patch", closed)


@pytest.mark.parametrize(
    ("messages", "outcome"),
    [
        ([WIN], "won"),
        ([context("Lose", {"OpportunityClose": CLOSE, "Status": choice(100000002)})], "lost"),
        ([context("Win", {})], "won"),
        ([WIN, context("SetState", {"EntityMoniker": reference(), "State": choice(0)})], None),
    ],
)
def test_outcome_follows_the_state_whatever_the_status(messages, outcome):
    deal = record(stored("dynamics", DYNAMICS, CREATE, *messages), GUID)
    assert DYNAMICS.outcome.of(deal.fields) == outcome


def test_image_adds_to_an_update_but_is_no_whole_row():
    image = {"Id": GUID, "Attributes": pairs({"name": "Fleet"})}
    message = context(
        "Update",
        {"Target": entity(description=None)},
        PostEntityImages=pairs({"AsynchronousStepPrimaryName": image}),
        PreEntityImages=pairs({"Before": entity(description="old")}),
        ParentContext=UPDATE,
    )
    assert only(message) == ("patch", {"description": None, "name": "Fleet"})


@pytest.mark.parametrize(
    ("name", "op"), [("Create", "gap"), ("Update", "gap"), ("Delete", "delete")]
)
def test_trimmed_context_is_a_gap_unless_it_needs_no_values(name, op):
    trimmed = {"MessageName": name, "PrimaryEntityName": "opportunity", "PrimaryEntityId": GUID}
    assert only(trimmed) == (op, None)
    assert only(context(name, {})) == (op, None)


def test_trimmed_context_without_an_id_is_refused():
    with pytest.raises(BadEventError, match="names no record"):
        decode("dynamics", context("Win", {}, PrimaryEntityId=NO_GUID))


def test_assign_and_bulk_updates_are_patches():
    assign = context("Assign", {"Target": reference(), "Assignee": reference(OTHER_GUID, "team")})
    assert only(assign) == ("patch", {"ownerid": OTHER_GUID})
    rows = typed("EntityCollection", Entities=[entity(name="A"), entity(OTHER_GUID, name="B")])
    assert brief(decode("dynamics", context("UpdateMultiple", {"Targets": rows}))) == [
        ("opportunity", GUID, "patch", {"name": "A"}),
        ("opportunity", OTHER_GUID, "patch", {"name": "B"}),
    ]


def test_other_tables_and_messages_are_skipped():
    messages = [UPDATE | {"PrimaryEntityName": "task"}, context("GrantAccess", {})]
    assert decode("dynamics", *messages) == []
    line = UPDATE | {"PrimaryEntityName": "opportunityproduct"}
    assert decode("dynamics", line)[0].entity == "line_item"


def test_xml_is_refused_with_the_remedy():
    with pytest.raises(BadEventError, match="write UTF-8 JSON"):
        decode("dynamics", b"<RemoteExecutionContext/>")
