import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from oppscore.training.metrics import Outcomes


def test_the_auc_interval_is_that_of_resampling_whole_deals():
    random, deals = np.random.default_rng(0), 400
    deal = np.repeat(np.arange(deals), random.integers(1, 6, deals))
    won = (random.random(deals) < 0.3)[deal]
    scores = (won + random.normal(size=deals)[deal] + random.normal(0, 0.3, len(deal))).round(1)
    weight = random.uniform(0.5, 2, len(deal))
    draws = random.multinomial(deals, np.full(deals, 1 / deals), 500)
    aucs = [roc_auc_score(won, scores, sample_weight=weight * draw[deal]) for draw in draws]
    interval = Outcomes(won, weight, deal).auc_interval(scores)
    assert interval == pytest.approx(np.quantile(aucs, [0.025, 0.975]), abs=0.008)


@pytest.mark.parametrize(
    ("won", "scores", "area"),
    [([0, 0, 1, 1], [1, 2, 3, 4], 1), ([0, 0, 1, 1], [7] * 4, 0.5), ([1] * 4, [1, 2, 3, 4], 0.5)],
)
def test_an_auc_that_no_resampling_could_move_has_no_spread(won, scores, area):
    outcomes = Outcomes(np.array(won, bool), np.ones(4), np.arange(4))
    assert outcomes.auc_interval(np.array(scores, float)) == (area, area)
