import numpy as np
import pytest

from oppscore.jobs.drift import TrackRecord
from oppscore.scoring.settings import ScoringSettings
from oppscore.training.metrics import Outcomes


def surprises(truth, deals, seed=0):
    random = np.random.default_rng(seed)
    scores, deal = random.uniform(0.05, 0.95, deals), np.arange(deals).repeat(6)
    won = random.random(deals) < truth(scores)
    record = TrackRecord(Outcomes(won[deal], np.ones(len(deal)), deal), scores[deal])
    return list(record.surprises(ScoringSettings()))


@pytest.mark.parametrize("deals", [20, 200, 2000])
def test_honest_scores_seldom_raise_an_alarm(deals):
    assert sum(bool(surprises(lambda p: p, deals, seed)) for seed in range(100)) <= 3


def test_a_grade_that_stops_winning_is_named():
    first, *_ = surprises(lambda p: np.where(p >= 0.745, 0, p), 400)
    assert first.startswith("Deals of grade A were won 0% of the time, and their scores said 8")


def test_a_slight_slip_in_every_grade_is_noticed():
    (only,) = surprises(lambda p: 0.5 + 0.7 * (p - 0.5), 5000)
    assert only.startswith("Deals were less predictable than their scores said")
