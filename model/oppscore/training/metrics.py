"""Measures of a prediction, over weighted rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from oppscore.training.table import Flags, Floats, Indexes

RESAMPLES = 200


class Outcomes(NamedTuple):
    won: Flags
    weight: Floats
    deal: Indexes  # Rows with the same number share their luck, so they count as one.

    def take(self, rows: Flags | Indexes) -> "Outcomes":
        return Outcomes(self.won[rows], self.weight[rows], self.deal[rows])

    @property
    def rate(self) -> float:
        return self.mean(self.won)

    @property
    def deals(self) -> int:
        return int(np.count_nonzero(np.bincount(self.deal)))

    @property
    def fewest(self) -> int:
        """How many deals the rarer outcome has."""
        return min(self.take(self.won).deals, self.take(~self.won).deals)

    def mean(self, values: Floats | Flags) -> float:
        return float((values * self.weight).sum() / self.weight.sum())

    def error(self, values: Floats | Flags) -> float:
        """The standard error of `mean(values)`."""
        by_deal = np.bincount(self.deal, (values - self.mean(values)) * self.weight)
        return float(np.sqrt((by_deal**2).sum()) / self.weight.sum())

    def losses(self, probability: Floats) -> Floats:
        return np.array(-np.log(np.where(self.won, probability, 1 - probability).clip(1e-4)))

    def log_loss(self, probability: Floats) -> float:
        return self.mean(self.losses(probability))

    def margin_loss(self, margins: Floats) -> float:
        return self.log_loss(expit(margins))

    def gain(self, probability: Floats, over: Floats) -> tuple[float, float]:
        """How much lower one log loss is than another, and the standard error of that."""
        difference = self.losses(over) - self.losses(probability)
        return self.mean(difference), self.error(difference)

    def auc(self, scores: NDArray[np.floating]) -> float:
        return auc(scores, self.won, self.weight)

    def auc_interval(self, scores: Floats) -> tuple[float, float]:
        """The 95% interval, from resampling deals."""
        ranks, deals = (np.unique(part, return_inverse=True)[1] for part in (scores, self.deal))
        random, count = np.random.default_rng(0), deals.max() + 1
        draws = (
            np.bincount(random.integers(count, size=count), None, count) for _ in range(RESAMPLES)
        )
        aucs = [_ranked_auc(ranks, self.won, self.weight * draw[deals]) for draw in draws]
        low, high = np.quantile(aucs, [0.025, 0.975])
        return float(low), float(high)

    def bands(self, probability: Floats, count: int = 10) -> list["Band"]:
        """Rows in order of probability, in bands of about equal weight. Ties stay together."""
        order = np.argsort(probability)
        reached = np.cumsum(self.weight[order]) / self.weight.sum()
        edges = probability[order[np.searchsorted(reached, np.arange(1, count) / count)]]
        band = np.searchsorted(np.unique(edges), probability)
        return [self.band(probability, band == number) for number in np.unique(band)]

    def band(self, probability: Floats, rows: Flags) -> "Band":
        some = self.take(rows)
        share = some.weight.sum() / self.weight.sum()
        error = some.error(some.won)
        return Band(float(share), some.deals, some.mean(probability[rows]), some.rate, error)

    def calibration_error(self, probability: Floats) -> float:
        return sum(band.share * abs(band.promised - band.won) for band in self.bands(probability))


class Band(NamedTuple):
    share: float
    deals: int
    promised: float
    won: float
    error: float


def auc(scores: NDArray[np.floating], won: Flags, weight: Floats | None = None) -> float:
    ranks = np.unique(scores, return_inverse=True)[1]
    return _ranked_auc(ranks, won, np.ones(len(won)) if weight is None else weight)


def _ranked_auc(ranks: Indexes, won: Flags, weight: Floats) -> float:
    wins, losses = np.bincount(ranks, weight * won), np.bincount(ranks, weight * ~won)
    pairs = wins.sum() * losses.sum()
    return float((wins * (np.cumsum(losses) - losses / 2)).sum() / pairs) if pairs else 0.5
