import numpy as np
import pytest
from scipy.special import expit

from oppscore.jobs.gate import compare
from oppscore.training.metrics import Outcomes

TRIALS = 200


def pass_rate(old, new, deals, rows=5):
    """`old` and `new` turn the true margins, and some noise, into a model's."""
    random, passed = np.random.default_rng(0), 0
    for _ in range(TRIALS):
        truth, *noise = random.normal(size=(3, deals)) * [[1.5], [1], [1]]
        won = random.logistic(truth) > 0
        deal = np.arange(deals).repeat(rows)
        before, after = expit(old(truth, noise[0])), expit(new(truth, noise[1]))
        outcomes = Outcomes(won[deal], np.ones(len(deal)), deal)
        passed += compare(outcomes, before[deal], after[deal], tolerance=0.01).passed
    return passed / TRIALS


def fair(truth, noise):
    return truth + 0.3 * noise


def rough(truth, noise):
    return truth + noise


def test_a_better_model_passes():
    assert pass_rate(rough, fair, deals=500) > 0.95


def test_an_equal_model_passes_about_half_the_time_and_an_identical_one_always():
    assert 0.25 < pass_rate(fair, fair, deals=1000) < 0.6
    assert pass_rate(lambda truth, _: truth, lambda truth, _: truth, deals=200) == 1


@pytest.mark.parametrize("deals", [30, 100, 1000])
def test_luck_seldom_carries_a_worse_model(deals):
    assert pass_rate(fair, rough, deals) <= 0.02


def test_more_rows_of_the_same_deals_are_no_more_evidence():
    assert pass_rate(rough, fair, deals=60, rows=50) == pass_rate(rough, fair, deals=60, rows=1)


@pytest.mark.parametrize("spread", [0, 0.1, 1])
def test_a_model_without_signal_loses_even_to_one_that_is_backwards(spread):
    assert pass_rate(lambda truth, _: -truth, lambda _, noise: spread * noise, deals=100) <= 0.03


def test_deals_that_were_all_lost_show_nothing():
    lost = Outcomes(np.zeros(100, bool), np.ones(100), np.arange(100))
    assert not compare(lost, np.full(100, 0.5), np.full(100, 0.01), 0.01).passed
