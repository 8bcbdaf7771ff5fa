"""A logistic regression on past views of the pipeline, and how far off it may be next time."""

import numpy as np
from scipy import stats
from sklearn.linear_model import LogisticRegression

from oppscore.forecast.pipeline import PipelineSnapshots
from oppscore.forecast.totals import DRAWS
from oppscore.training.table import Flags, Floats

RIDGE = 0.5


class Regression:
    """`periods` is how many horizons the views cover, and `spent` how many terms describe a
    period as a whole rather than a deal. The design's first column is such a term: 1."""

    def __init__(
        self, design: Floats, won: Flags, views: PipelineSnapshots, periods: float, spent: int = 1
    ):
        self._design, self._deal, self._periods, self._spent = design, views.deal, periods, spent
        model = LogisticRegression(C=1 / RIDGE, solver="newton-cholesky", fit_intercept=False)
        chance = model.fit(design, won).predict_proba(design)[:, 1]
        self._weights = model.coef_.T
        self._error, self._variance = won - chance, chance * (1 - chance)
        view = np.unique(views.day, return_inverse=True)[1]
        # For each view: the wins that were not expected, and their variance from luck alone.
        self._miss, self._luck = np.bincount(view, self._error), np.bincount(view, self._variance)

    def beats(self, simpler: "Regression") -> bool:
        """An F test: its further terms explain more of how periods differ than chance would."""
        before, after = (np.sum(it._miss**2 / it._luck) for it in (simpler, self))
        more, left = self._spent - simpler._spent, self._periods - self._spent
        return bool((before - after) / more > stats.f.ppf(0.95, more, left) * after / left)

    def draws(self, random: np.random.Generator) -> Floats:
        """Likely coefficients, one column a draw. A deal's rows share one fate, so count as one."""
        design = self._design
        prior = RIDGE * np.eye(design.shape[1])
        pulls = np.zeros((self._deal.max() + 1, design.shape[1]))
        np.add.at(pulls, self._deal, design * self._error[:, None])
        inverse = np.linalg.inv((design.T * self._variance) @ design + prior)
        root = inverse @ np.linalg.cholesky(pulls.T @ pulls + prior)
        weights: Floats = self._weights + root @ random.standard_normal((len(root), DRAWS))
        weights[0] += self._period_effects(random)
        return weights

    def _period_effects(self, random: np.random.Generator) -> Floats:
        """Good and bad periods: shifts in log odds, as large as luck leaves unexplained."""
        spread = max(np.sum(self._miss**2 - self._luck) / np.sum(self._luck**2), 0)
        # Few periods leave both their mean and their spread in doubt.
        left = self._periods - self._spent
        scale: float = np.sqrt(spread * (self._periods + self._spent) / left)
        return scale * random.standard_t(max(left, 3), DRAWS)
