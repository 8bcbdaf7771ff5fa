from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from oppscore.forecast.regression import RIDGE, Regression


@pytest.mark.parametrize(("rows", "intercept"), [(300, 0), (3000, -5), (25_000, -1)])
@pytest.mark.parametrize("from_simpler", [False, True])
def test_the_fit_equals_scikit_learns(rows, intercept, from_simpler):
    random = np.random.default_rng(0)
    design = np.column_stack([np.ones(rows), random.normal(size=(rows, 3)) * [1, 4, 0.2]])
    won = random.logistic(size=rows) < design @ [intercept, 1, -0.5, 2]
    views = SimpleNamespace(deal=np.arange(rows), day=np.arange(rows) % 10)
    simpler = Regression(design[:, :2], won, views, periods=10) if from_simpler else None
    found = Regression(design, won, views, periods=10, simpler=simpler).weights
    exact = LogisticRegression(C=1 / RIDGE, fit_intercept=False, tol=1e-8).fit(design, won)
    assert found == pytest.approx(exact.coef_[0], abs=0.01)
