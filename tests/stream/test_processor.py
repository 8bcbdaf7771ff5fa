import numpy as np
import orjson
import pytest

from oppscore.base import UserError
from oppscore.crm.records import MAX_RECORD_BYTES, Stored
from oppscore.crm.schema import DEAL, Schema
from oppscore.scoring.score import Score
from oppscore.scoring.settings import ScoringSettings, WritebackSettings
from oppscore.stream.processor import Processor
from tests.shop import (
    NOW,
    SCHEMA,
    Stream,
    deal_writes,
    event,
    model,
    processor,
    published,
    record_of,
)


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
    assert set(score) == set(Score.model_fields) - {"recommendations", "unknown_stage"}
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


def test_a_restore_publishes_only_what_a_crash_left_undone():
    stream = Stream()
    stream.handle([account(5), deal("1"), deal("2", Account="B"), event("delete", "3")])
    stream.restart()
    assert stream.handle([]).scores == []
    stream.handle([account(990, 1)], backlog=0)
    stream.restart()
    assert [id for id, _ in stream.handle([]).scores] == ["1"]


def test_a_restored_state_replaces_the_deal_in_memory():
    scorer, other = processor(), Stream()
    published(scorer, deal(Amount=7, day=3))
    other.handle([deal(), event("gap", "1", 2)])
    scorer.restore(DEAL, Stored(["1"], [None], [other.topics["deals"][DEAL, "1"]]))
    assert published(scorer, event("upsert", "1", -1)) == {}
    score = published(scorer, event("patch", "1", 3, Demo=True))["1"]
    assert (score["stale"], score["amount"]) == (True, None)


@pytest.fixture(params=[False, True], ids=["running", "restarted"])
def evicted(request):
    """A won deal and a deleted one have left memory."""
    stream = Stream(horizon_days=30)
    stream.handle([deal("open"), deal("won"), deal("gone"), event("delete", "gone", 1)])
    stream.handle([event("patch", "won", 1, Stage="Won", Notes="private")])
    assert stream.handle([], day=90).state.retired == []
    stream.handle([], day=91)
    if request.param:
        stream.restart()
    assert len(stream.processor.state.deals) == 1
    assert list(stream.topics["deals"]) == [(DEAL, "open")]
    return stream


def test_old_events_revive_no_evicted_deal(evicted):
    assert evicted.handle([deal("won"), deal("gone")], day=91).scores == []
    assert record_of(evicted.stored(), "won")["Stage"] == "Won"
    assert (len(evicted.processor.state.deals), len(evicted.topics["outcomes"])) == (1, 2)


def test_an_evicted_deal_that_reopens_is_scored_in_full(evicted):
    reopening = event("patch", "won", 80, Stage="Open")
    ((_, score),) = evicted.handle([reopening], day=91).scores
    moved = deal(Stage="New", Notes="private"), event("patch", "1", 80, Stage="Open")
    never_closed = published(processor(), *moved, day=91)["1"]
    assert orjson.loads(score)["probability"] == never_closed["probability"]
    assert (DEAL, "won") not in evicted.topics["outcomes"]


def test_deleting_an_evicted_deal_removes_its_values_from_every_topic(evicted):
    def holds_it():
        return any(b"private" in it for topic in evicted.topics.values() for it in topic.values())

    assert holds_it()
    assert evicted.handle([event("delete", "won", 80)], day=91).scores == [("won", None)]
    assert not holds_it()
    evicted.handle([event("patch", "won", 81, Notes="private")], day=91)
    evicted.handle([], day=122)
    assert not holds_it()


def test_a_patch_that_overtakes_the_undelete_of_an_evicted_deal_is_kept(evicted):
    evicted.handle([event("patch", "gone", 90.5, Discount=7)], day=91)
    evicted.handle([deal("gone", 90, Discount=1)], day=91)
    assert record_of(evicted.stored(), "gone")["Discount"] == 7


def ahead(change):
    change.ahead = True
    return change


def ending(*events, together=False):
    """The deal's last status and staleness, with a restart between events."""
    stream = Stream()
    for batch in [events] if together else ([change] for change in events):
        stream.handle(batch)
        stream.restart()
    stream.settle()
    score = stream.topics["scores"].get("1")
    return score and tuple(orjson.loads(score)[key] for key in ("status", "stale"))


@pytest.mark.parametrize("together", [True, False])
def test_an_event_from_the_future_gives_way_to_a_real_edit_and_the_doubt_shows(together):
    win = event("patch", "1", 59.95, Stage="Won")
    for early in (event("patch", "1", 60.9, Stage="Late"), deal(day=60.9)):
        # It comes again while it is still ahead, and once its time has passed.
        again = ahead(early.model_copy()), early.model_copy()
        for repeats in range(3):
            events = deal(), ahead(early), win, *again[:repeats]
            assert ending(*events, together=together) == ("won", True)


def test_events_from_the_future_keep_their_own_order():
    first, second = (
        ahead(event("patch", "1", 60.3 + n / 100, Stage=s)) for n, s in enumerate(["Late", "Won"])
    )
    first.seq, second.seq = (9,), (1,)
    assert ending(deal(day=3), second, first, deal(day=2)) == ("won", False)
    assert ending(deal(day=3), first, second, event("patch", "1", 60, Demo=True)) == ("won", True)


def test_a_repeat_is_no_edit_for_an_event_from_the_future_to_give_way_to():
    win = ahead(event("patch", "1", 60.1, Stage="Won"))
    assert ending(deal(day=60), win, deal(day=60)) == ("won", False)


def test_a_late_merge_does_not_reopen_its_survivor():
    duplicate = deal("2", day=10), deal("2", day=11), event("merge", "2", 9, into="1")
    assert ending(deal(day=8, Stage="Won"), *duplicate) == ("won", False)


def test_a_survivor_stays_stale_though_its_duplicate_was_read_later():
    duplicate = deal("2")
    duplicate.read_at = NOW
    events = deal(), event("gap", "1", 3), duplicate, event("merge", "2", 6, into="1")
    assert ending(*events) == ("scored", True)


def test_a_second_merge_of_a_record_is_ignored():
    scorer, item = processor(), event("upsert", "I", entity="line_item", Deal="X")
    published(scorer, deal("A"), deal("B"), item, event("merge", "X", 9, into="A"))
    assert published(scorer, event("merge", "X", 5, into="B")) == {}
    assert scorer.state.deals.ids_of(scorer.state.deals_using("line_item", np.array([0]))) == ["A"]


def test_after_an_upgrade_retired_deals_are_rewritten_a_few_at_a_time():
    scorer, old = processor(), b'[1,{"Stage":"Won"},[5.0],{},{},false,null,0,null,%b]'
    scorer.restore_retired(
        DEAL, Stored(list(map(str, range(50))), [None] * 50, [old % b"null"] * 50)
    )
    saved = []
    while not saved or scorer.waiting:
        written = deal_writes(scorer.handle([], NOW, backlog=10))
        assert len(written) <= 10
        saved += written
    assert len(saved) == 50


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
    large = [event("patch", "1", 1, **{n: "x" * 900_000}) for n in ("Notes", "Tags", "Demo")]
    scorer = processor()
    results = scorer.handle([deal(), *large, event("patch", "1", 2, Discount=1)], NOW)
    assert [place for place, _ in results.refused] == [3]
    assert record_of(scorer.state, "1")["Discount"] == 1


def test_a_record_at_the_limit_still_takes_its_win_and_a_text_of_the_same_size():
    stream = Stream()
    stream.handle([deal(Notes="x" * 1_000_000, Tags="y" * 1_000_000)])
    room = MAX_RECORD_BYTES - len(stream.topics["deals"][DEAL, "1"])
    rewritten, win = (
        event("patch", "1", 2, Notes="z" * 1_000_000),
        event("patch", "1", 3, Stage="Won"),
    )
    for change in (event("patch", "1", 1, Demo="x" * (room - 10)), win, rewritten):
        assert stream.handle([change]).refused == []
    assert len(stream.topics["deals"][DEAL, "1"]) > MAX_RECORD_BYTES
    assert orjson.loads(stream.topics["scores"]["1"])["status"] == "won"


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
