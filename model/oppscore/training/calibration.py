"""Fitting the sigmoid that turns margins into probabilities."""

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit

from oppscore.scoring.model import Calibration
from oppscore.training.metrics import Outcomes
from oppscore.training.table import Floats


def slope_of(margins: Floats, outcomes: Outcomes, prior: float = 1, doubt: float = 0.3) -> float:
    """How far held-out margins can be believed. A few deals leave it near `prior`."""
    centred, deals = margins - outcomes.mean(margins), outcomes.deals

    def cost(point: Floats) -> float:
        signed = (point[0] * centred + point[1]) * np.where(outcomes.won, -1, 1)
        return (
            outcomes.mean(np.logaddexp(0, signed)) + ((point[0] - prior) / doubt) ** 2 / 2 / deals
        )

    return round(float(minimize(cost, [prior, 0], bounds=[(0, 3), (None, None)]).x[0]), 4)


def calibrated(slope: float, margins: Floats, outcomes: Outcomes) -> Calibration:
    """With the intercept at which these rows' probabilities add up to their wins."""
    intercept = brentq(lambda b: outcomes.mean(expit(slope * margins + b)) - outcomes.rate, -60, 60)
    return Calibration(slope=slope, intercept=round(intercept, 4))
