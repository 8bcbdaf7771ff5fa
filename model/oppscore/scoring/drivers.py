"""Ablation impacts, ranked, each with the columns that its reason should cite."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oppscore.crm.compiled import compiled
from oppscore.features.encoder import Encoder, Rows
from oppscore.scoring.kernel import Kernel

MIN_IMPACT = 0.001  # A tenth of a point of score.
SECOND_REASON = 0.25  # A second column is cited if it weighs this share of the first.


class Ranking(NamedTuple):
    """Deal `i`'s positive drivers lie between `bounds[2i]` and `bounds[2i + 1]`, and its negative
    ones from there to `bounds[2i + 2]`, each side largest first."""

    probabilities: NDArray[np.float64]
    bounds: NDArray[np.int64]
    impacts: NDArray[np.float64]
    drivers: NDArray[np.int32]  # Four lists: deal, group, column to cite, second column or -1.


def typical_effects(kernel: Kernel, encoder: Encoder, sample: Rows) -> NDArray[np.float64]:
    """For each bin, how far its column moves the margin of the sample's deals that fall in it."""
    margins = kernel.margins_by(sample, np.arange(len(encoder.columns), dtype=np.int32))
    bins = kernel.run(sample)[1]
    read = bins >= 0
    moved = (margins[:, -1:] - margins)[sample.owners, encoder.column_of[sample.features]]
    counts = np.bincount(bins[read], minlength=kernel.first_bin[-1])
    effects = np.bincount(bins[read], moved[read], kernel.first_bin[-1]) / np.maximum(counts, 1)
    for feature in np.flatnonzero(np.diff(kernel.first_bin) > 1):
        span = np.arange(kernel.first_bin[feature], kernel.first_bin[feature + 1])
        if len(seen := span[counts[span] > 0]):
            effects[span] = np.interp(span, seen, effects[seen])
    return effects


@compiled
def sigmoid(margins: NDArray[np.float64], slope: float, intercept: float) -> NDArray[np.float64]:
    odds_against: NDArray[np.float64] = np.exp(-slope * margins - intercept)
    return 1 / (1 + odds_against)


@compiled
def rank(
    margins: NDArray[np.float64],
    limit: int,
    starts: NDArray[np.int64],
    features: NDArray[np.int32],
    bins: NDArray[np.int32],
    slope: float,
    intercept: float,
    effects: NDArray[np.float64],
    column_of: NDArray[np.int32],
    group_of: NDArray[np.int32],
) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.float64], NDArray[np.int32]]:
    probabilities = sigmoid(margins, slope, intercept)
    deals, groups, columns = len(probabilities), probabilities.shape[1] - 1, len(group_of)
    bounds = np.zeros(2 * deals + 1, np.int64)
    impacts = np.empty(deals * groups)
    drivers = np.empty((4, deals * groups), np.int32)
    impact, effect, entries = np.empty(groups), np.empty(columns), np.empty(columns)
    end = 0
    for deal in range(deals):
        effect[:], entries[:] = 0, 0
        for entry in range(starts[deal], starts[deal + 1]):
            if bins[entry] >= 0:
                effect[column_of[features[entry]]] += effects[bins[entry]]
                entries[column_of[features[entry]]] += 1
        for group in range(groups):
            impact[group] = probabilities[deal, groups] - probabilities[deal, group]
        for side, sign in enumerate((1, -1)):
            for _ in range(min(limit, groups)):
                top, size = -1, MIN_IMPACT
                for group in range(groups):
                    if sign * impact[group] > size:
                        top, size = group, sign * impact[group]
                if top < 0:
                    break
                first, second, most, next_most = -1, -1, -np.inf, -np.inf
                for column in range(columns):
                    if group_of[column] == top and entries[column]:
                        weight = sign * effect[column] / entries[column]
                        if weight > most:
                            first, second, most, next_most = column, first, weight, most
                        elif weight > next_most:
                            second, next_most = column, weight
                drivers[0, end], drivers[1, end], drivers[2, end] = deal, top, first
                drivers[3, end] = second if next_most > max(SECOND_REASON * most, 0) else -1
                impacts[end], impact[top] = np.rint(impact[top] * 1e4) / 1e4, 0
                end += 1
            bounds[2 * deal + side + 1] = end
    return probabilities[:, groups], bounds, impacts[:end], drivers[:, :end]
