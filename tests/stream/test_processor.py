from dataclasses import replace
from datetime import timedelta

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oppscore.base import UserError
from oppscore.crm.records import Record
from oppscore.crm.schema import DEAL, Schema
from oppscore.scoring.score import Score
from oppscore.scoring.settings import ScoringSettings, WritebackSettings
from oppscore.stream.processor import Processor
from tests.shop import NOW, SCHEMA, event, model, processor, published


def deal(id="1", day=0, **fields):
    usual = {
        "Stage": "Open",
        "Created": "2026-01-01",
        "Demo": False,
        "Discount": 10,
        "Account": "A",
    }
    return event("upsert", id, day, **usual | fields)


def account(staff, day=0):
    return event("upsert", "A", day, entity="account", Staff=staff, Region="R")


def test_a_score_follows_the_contract():
    region = event("upsert", "R", entity="region", Market="up")
    score = published(processor(), region, account(990), deal(Amount=5, Notes="gone quiet"))["1"]
    assert set(score) == set(Score.model_fields) - {"recommendations"}
    assert Score(**score).model_dump(mode="json", exclude_unset=True) == score
    assert (score["status"], score["trend"], score["as_of"]) == (
        "scored",
        "new",
        "2026-03-02T00:00:00Z",
    )
    assert score["missing"] == ["lead", "line_item"]
    assert score["positive"][0]["group"] == "account"
    assert score["positive"][0]["reason"] == "Staff: 990; Market: up"
    assert {"Demo: no", "Wording of notes"} <= {driver["reason"] for driver in score["negative"]}
    assert score["negative"] == sorted(score["negative"], key=lambda driver: driver["impact"])


def test_a_driver_s_impact_is_what_blanking_its_group_does_to_the_score():
    scores = published(processor(), deal("1", Demo=True), deal("2", Demo=None))
    impact = next(
        driver["impact"] for driver in scores["1"]["positive"] if driver["group"] == "Demo"
    )
    assert impact == pytest.approx(
        scores["1"]["probability"] - scores["2"]["probability"], abs=2e-4
    )


def test_a_deal_s_status_follows_its_life():
    scorer = processor()

    def status(change):
        score = published(scorer, change)["1"]
        assert score is None or (score["probability"] is None) == (score["status"] != "scored")
        return score and score["status"]

    assert status(event("patch", "1", 1, Demo=True)) == "incomplete"
    assert status(deal()) == "scored"
    assert status(event("patch", "1", 2, Stage="won")) == "won"
    assert status(event("patch", "1", 3, Stage="Open")) == "scored"
    assert status(event("patch", "1", 4, Stage="Lost")) == "lost"
    assert status(event("delete", "1", 5)) is None
    assert published(scorer, event("patch", "1", 6, Stage="Open")) == {}


def test_an_event_that_changes_nothing_in_the_score_publishes_none():
    scorer = processor()
    published(scorer, account(5), deal())
    unread = event("patch", "1", 1, Colour="red", Modified="2026-01-02")
    assert published(scorer, deal(), account(5, day=1), unread) == {}


def test_a_gap_flags_the_score_until_a_whole_record_arrives():
    scorer = processor()
    assert published(scorer, deal(), event("gap", "1", 1))["1"]["stale"]
    assert not published(scorer, deal(day=2))["1"]["stale"]


@pytest.mark.parametrize(
    "change",
    [
        account(990, day=1),
        event("delete", "A", 1, entity="account"),
        event("upsert", "R", entity="region", Market="up"),
        event("upsert", "L", entity="lead", Deal="1", Source="Referral"),
        event("upsert", "I", entity="line_item", Deal="1", Quantity=9),
    ],
    ids=lambda change: f"{change.op} {change.entity}",
)
def test_a_related_change_rescores_the_open_deals_that_use_it(change):
    scorer = processor()
    first = published(scorer, account(5), deal(), deal("2", Account="B"), deal("3", Stage="Won"))
    first |= published(scorer, day=61)
    scores = published(scorer, change, day=61)
    assert list(scores) == ["1"]
    assert scores["1"]["cause"] == {"kind": "related", "table": change.entity}
    assert scores["1"]["change"] == round(scores["1"]["probability"] - first["1"]["probability"], 4)
    assert scores["1"]["change"] > 0


def test_a_line_item_that_moves_rescores_both_deals():
    scorer = processor()
    published(
        scorer, deal("1"), deal("2"), event("upsert", "I", entity="line_item", Deal="1", Quantity=9)
    )
    assert set(published(scorer, event("patch", "I", 1, entity="line_item", Deal="2"))) == {
        "1",
        "2",
    }


def test_a_large_account_s_change_does_not_hold_up_live_events():
    scorer = processor()
    published(scorer, account(5), *(deal(str(id)) for id in range(500)))
    results = scorer.handle([account(990, 1), deal("new", Account="B")], NOW, backlog=10)
    assert results.scores[0][0] == "new"
    assert (len(results.scores), scorer.waiting) == (11, 490)


def test_each_score_says_what_set_it_off():
    scorer = processor()
    assert published(scorer, deal())["1"]["cause"] == {"kind": "new"}
    edit = event("patch", "1", 1, Demo=True, Discount=10)
    assert published(scorer, edit)["1"]["cause"] == {"kind": "edit", "fields": ["Demo"]}
    aged = published(scorer, day=110)["1"]
    assert (aged["cause"], aged["change"] < 0) == ({"kind": "time"}, True)
    scorer.use(model(seed=1))
    swapped = published(scorer, day=110)["1"]
    assert (swapped["cause"], swapped["model"]) == ({"kind": "model"}, model(seed=1).id)


def test_trend_looks_back_a_week_and_not_one_event():
    scorer = processor()
    published(scorer, deal(Created=None), day=60)
    assert (
        published(scorer, event("patch", "1", 61, Demo=True), day=61)["1"]["trend"] == "improving"
    )
    dip = published(scorer, event("patch", "1", 63, Discount=8), day=63)["1"]
    assert (dip["change"] < 0, dip["trend"]) == (True, "improving")
    assert published(scorer, day=70)["1"]["trend"] == "steady"


def test_a_deal_is_still_new_when_its_account_arrives_just_after_it():
    scorer = processor()
    published(scorer, deal())
    assert published(scorer, account(990)) == published(processor(), account(990), deal())
    assert published(scorer, account(5, day=1))["1"]["trend"] == "declining"


def restored(scorer, *changed):
    fresh = processor()
    for entity, states in scorer.store.states.items():
        for id, state in states.items():
            fresh.restore(entity, id, state)
    for state in changed:
        fresh.restore(*state)
    return fresh


def test_a_restore_publishes_only_what_a_crash_left_undone():
    scorer = processor()
    published(scorer, account(5), deal("1"), deal("2", Account="B"), event("delete", "3"))
    assert published(restored(scorer)) == {}
    scorer.handle([account(990, 1)], NOW, backlog=0)
    assert list(published(restored(scorer))) == ["1"]


def test_a_restored_state_replaces_the_deal_that_was_being_edited():
    scorer, other = processor(), processor()
    published(scorer, deal())
    expected = published(other, deal(), event("patch", "1", 1, Demo=True), event("gap", "1", 2))
    scorer.restore(DEAL, "1", other.store.states[DEAL]["1"])
    assert published(scorer, event("upsert", "1", -1)) == {}
    assert (
        published(scorer, event("patch", "1", 3, Amount=1))["1"]["stale"] == expected["1"]["stale"]
    )


def test_closed_deals_leave_memory_after_the_horizon_and_keep_their_outcome():
    scorer = processor(horizon_days=30)
    published(
        scorer, deal("open"), deal("won", Stage="Won"), deal("gone"), event("delete", "gone", 1)
    )
    assert scorer.handle([], NOW + timedelta(days=30), backlog=9).retired == []
    results = scorer.handle([], NOW + timedelta(days=31), backlog=9)
    retired = dict(results.retired)
    assert (Record.load(retired["won"]).fields["Stage"], retired["gone"]) == ("Won", None)
    assert {(DEAL, "won", None), (DEAL, "gone", None)} <= set(results.states)
    assert list(scorer.store.states[DEAL]) == ["open"]


def test_a_merged_deal_continues_under_its_new_id():
    late = event("patch", "1", 1, Demo=True)
    scores = published(processor(), deal(), event("merge", "1", 2, into="2"), late)
    assert scores["1"] is None
    assert scores["2"]["probability"] == published(processor(), deal(), late)["1"]["probability"]


@pytest.mark.parametrize("order", [1, -1])
def test_links_follow_a_merge_whenever_they_arrive(order):
    item = event("upsert", "I", entity="line_item", Deal="1", Quantity=9)
    merges = event("merge", "1", 2, into="2"), event("merge", "A", 2, entity="account", into="B")
    scorer, scores = processor(), {}
    for change in [item, deal(), account(5), *merges][::order]:
        scores |= published(scorer, change)
    assert scores["2"]["missing"] == ["lead"]
    scores = published(scorer, event("patch", "B", 3, entity="account", Staff=990))
    unmerged = published(processor(), item, deal(), account(990))
    assert scores["2"]["probability"] == unmerged["1"]["probability"]


def test_deals_merged_into_each_other_do_not_circle_for_ever():
    merges = event("merge", "1", 1, into="2"), event("merge", "2", 1, into="1")
    assert published(processor(), deal("1"), deal("2"), *merges) == {"1": None, "2": None}


def test_an_event_that_would_outgrow_the_state_topic_is_refused_alone():
    large = [event("patch", "1", 1, **{name: "x" * 900_000}) for name in "abc"]
    results = processor().handle([deal(), *large, event("patch", "1", 2, Demo=True)], NOW)
    assert [change for change, _ in results.refused] == large[2:]
    assert Record.load(results.states[0][2]).fields["Demo"] == "true"


def test_a_model_that_needs_a_link_the_config_lacks_is_refused():
    tables = SCHEMA.model_dump()["tables"]
    del tables["lead"]
    schema = Schema.model_validate(SCHEMA.model_dump() | {"tables": tables})
    with pytest.raises(UserError, match="reaches the table `lead` through `Deal`"):
        Processor(schema, model(), ScoringSettings(), WritebackSettings())


def test_recommendations_are_published_by_a_setting():
    (advice,) = published(processor(recommendations=1), deal(Discount=20))["1"]["recommendations"]
    assert (advice["field"], advice["value"]) == ("Demo", "true")
    scores = published(processor(), deal("1", Discount=20), deal("2", Discount=20, Demo=True))
    assert advice["gain"] == pytest.approx(
        scores["2"]["probability"] - scores["1"]["probability"], abs=2e-4
    )


FIELDS = {
    DEAL: {
        "Stage": st.sampled_from(["Open", "Late", "Won", None]),
        "Amount": st.sampled_from([1, 2, None]),
        "Close": st.sampled_from(["2026-03-01", "2026-04-01"]),
        "Discount": st.integers(0, 20),
        "Account": st.sampled_from(["1", "2", None]),
    },
    "account": {"Staff": st.integers(0, 999)},
    "line_item": {"Deal": st.sampled_from("12"), "Quantity": st.integers(0, 9)},
}


@st.composite
def histories(draw):
    events = []
    for day in range(draw(st.integers(1, 25))):
        entity = draw(st.sampled_from([DEAL, DEAL, "account", "line_item"]))
        op = draw(st.sampled_from(["upsert", "upsert", "patch", "patch", "patch", "delete", "gap"]))
        fields = draw(st.fixed_dictionaries({}, optional=FIELDS[entity]))
        events.append(event(op, draw(st.sampled_from("12")), day, entity, **fields))
    return events


@given(histories(), st.data())
@settings(max_examples=200)
def test_any_order_duplication_and_batching_give_the_same_records_and_scores(history, data):
    def ending(batches):
        scorer, scores = processor(), {}
        for batch in batches:
            results = scorer.handle(batch, NOW, backlog=1)
            scores |= {id: score and orjson.loads(score) for id, score in results.scores}
        scores |= published(scorer)
        records = {
            (entity, id): replace(Record.load(state), memo=None)
            for entity, states in scorer.store.states.items()
            for id, state in states.items()
        }
        keys = ("status", "probability", "positive", "negative", "missing", "stale")
        return records, {id: s and [s[key] for key in keys] for id, s in scores.items()}

    repeats = data.draw(st.lists(st.sampled_from(history), max_size=10))
    shuffled, size = data.draw(st.permutations(history + repeats)), data.draw(st.integers(1, 9))
    assert ending(shuffled[i : i + size] for i in range(0, len(shuffled), size)) == ending(
        [history]
    )
