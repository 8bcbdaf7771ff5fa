"""Scores that are recomputed from a history are those that the stream would have published."""

from datetime import timedelta

import numpy as np
import pytest

from oppscore.app.history import Recomputed, why
from oppscore.app.recomputed import Point
from oppscore.app.scoring import Scoring
from oppscore.config import Config
from tests import shop
from tests.shop import START, event

CONFIG = Config.model_validate(shop.SCHEMA.model_dump(exclude_defaults=True))
EVENTS = [
    event("upsert", "A", 0, entity="account", Staff=50),
    event("upsert", "D", 1.5, Stage="Open", Created="2026-01-02", Discount=2, Account="A"),
    event("patch", "D", 9.25, Discount=18),
    event("patch", "A", 9.5, entity="account", Staff=950),
    event("patch", "D", 9.75, Demo=True, Notes="contract signed"),
    event("upsert", "L", 20.5, entity="line_item", Deal="D", Quantity=9),
    event("patch", "D", 40.5, Stage="Won"),
    event("upsert", "E", 36.5, Stage="Open", Created="2026-02-06"),
    event("patch", "E", 38.5, Discount=20),
]


def recomputed(day, events=EVENTS):
    scoring = Scoring(CONFIG, shop.model(), shop.state_of(*events), print)
    return Recomputed(CONFIG, scoring, START + timedelta(days=day))


@pytest.fixture(scope="module")
def streamed():
    """Each move of D, from a stream that runs through every midnight and takes each event alone."""
    processor, moves = shop.processor(), []
    steps = [(day, []) for day in range(45)]
    steps += [((it.time - START) / timedelta(days=1), [it]) for it in EVENTS]
    for day, events in sorted(steps, key=lambda step: step[0]):
        score = shop.published(processor, *events, day=day).get("D")
        if score and (not moves or score["probability"] != moves[-1]["probability"]):
            moves.append(score)
    return moves


def test_each_move_has_the_streams_score_drivers_day_and_cause(streamed):
    def essence(score):
        keys = ("status", "probability", "positive", "negative", "change", "cause", "trend")
        return score["as_of"][:10], *(score[key] for key in keys)

    history = recomputed(45.5).of("D")
    assert history.recomputed
    found = [it.model_dump(mode="json", exclude_unset=True) for it in history.scores]
    assert list(map(essence, found)) == list(map(essence, streamed))
    assert {why(it.cause, it.status) for it in history.scores} == {
        "First score",
        "Time passed",
        "Discount changed",
        "account changed",
        "Demo, Notes changed",
        "line_item changed",
        "Stage changed",
    }


@pytest.mark.parametrize(("id", "day"), [("D", 15.5), ("D", 45.5), ("E", 45.5)])
def test_the_chart_has_the_historys_scores_and_its_features_explain_the_deal(id, day):
    history = recomputed(day)
    curve, scores = history.curve(id), history.of(id).scores
    assert curve.points == [tuple(getattr(it, name) for name in Point._fields) for it in scores]
    assert (curve.features is None) == (scores[-1].status == "won")
    scoring = Scoring(CONFIG, shop.model(), shop.state_of(*EVENTS), print)
    deal = scoring.stored(id, START + timedelta(days=day))
    assert scoring.explain(deal, {}, curve.features) == scoring.explain(deal, {})


def test_a_past_date_ends_the_history_there(streamed):
    *_, last = recomputed(15.5).of("D").scores
    assert (
        last.probability == [it for it in streamed if it["as_of"] < "2026-01-17"][-1]["probability"]
    )


def test_a_week_ago_is_the_last_score_of_that_day_and_nothing_for_a_younger_deal(streamed):
    now = START + timedelta(days=16.5)
    then = recomputed(45).week_ago(["E", "D", "unknown"], now)
    assert then[1] == [it for it in streamed if it["as_of"] < "2026-01-11"][-1]["probability"]
    assert np.isnan(then[[0, 2]]).all()


def test_nothing_is_made_up_for_the_time_before_a_deals_only_row():
    row = event("upsert", "D", 30.5, Stage="Open", Created="2026-01-01", Discount=5)
    history = recomputed(45, [row])
    assert history.of("D").scores[0].as_of == row.time
    assert np.isnan(history.week_ago(["D"], START + timedelta(days=33))).all()
