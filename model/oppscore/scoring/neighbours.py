"""Past deals that resemble a given one."""

import numpy as np
from numpy.typing import NDArray

from oppscore.crm.arrays import Flags, Floats, Indexes, bounds_of
from oppscore.crm.compiled import compiled, subroutine
from oppscore.features.encoder import Rows
from oppscore.scoring.model import Model

SHARE = 0.1
FEWEST = 30

_Codes = NDArray[np.int32]
_Values = NDArray[np.float32]


class Neighbours:
    """Each column adds a distance from 0 to 1: for a number the gap in rank, and for anything else
    the share of categories or words that the two deals do not have in common."""

    def __init__(self, model: Model) -> None:
        encoder, sample, count = model.encoder, model.sample.rows, len(model.card.columns)
        is_number = np.array([column.kind == "number" for column in encoder.columns], bool)
        own = np.flatnonzero(sample.features >= count)  # The rest only say that a column is known.
        columns = encoder.column_of[sample.features[own]]
        codes = sample.features[own] - encoder.first_feature[columns]
        values = np.where(is_number[columns], sample.values[own], codes).astype(np.float32)
        # The sample's entries by column, and then by number or code.
        order = np.lexsort((values, columns))
        self._bounds = bounds_of(np.bincount(columns, minlength=count))
        self._owners, self._values, columns = (
            sample.owners[own[order]],
            values[order],
            columns[order],
        )
        ranks = np.full((count, sample.size), -1, np.int32)  # For numbers and categories.
        ranks[columns, self._owners] = np.arange(len(columns)) - self._bounds[columns]
        firsts = np.append(encoder.first_feature, encoder.width)
        is_bag = np.array([column.kind in ("list", "text") for column in encoder.columns], bool)
        self._tables = is_number, is_bag, firsts, self._bounds, self._owners, self._values, ranks

    def values(self, column: int, deals: Flags) -> _Values:
        """What some of the sample's deals hold in a column: numbers, or categories' codes."""
        own = slice(*self._bounds[column : column + 2])
        return self._values[own][deals[self._owners[own]]]

    def nearest(self, deal: Rows, columns: Indexes) -> Flags:
        """The tenth of the model's sample that is nearest in these columns, with all that tie."""
        distances = _distances(deal.features, deal.values, columns, *self._tables)
        # Deals that are the very same need no others to make up the number.
        if np.count_nonzero(same := distances <= 0) >= FEWEST:
            return same
        count = min(max(FEWEST, round(SHARE * len(distances))), len(distances))
        return distances <= float(np.partition(distances, count - 1)[count - 1])


@compiled
def _distances(
    features: _Codes,
    own: _Values,
    columns: Indexes,
    is_number: Flags,
    is_bag: Flags,
    firsts: Indexes,
    bounds: Indexes,
    owners: Indexes,
    values: _Values,
    ranks: _Codes,
) -> Floats:
    distances = np.zeros(ranks.shape[1])
    for column in columns:
        has, count, value = np.zeros(firsts[column + 1] - firsts[column]), 0, np.float32(0)
        for entry, feature in enumerate(features):
            if firsts[column] <= feature < firsts[column + 1]:
                code = feature - firsts[column]
                has[code], count = 1, count + 1
                value = own[entry] if is_number[column] else np.float32(code)
        start, end = bounds[column], bounds[column + 1]
        if count and is_bag[column]:
            _add_differences(distances, owners[start:end], values[start:end], has, count)
        elif count:  # Any gap between categories is a whole one.
            step = 1 / max(end - start, 1) if is_number[column] else 1.0
            _add_rank_gaps(distances, ranks[column], values[start:end], value, step)
    return distances


@subroutine
def _add_rank_gaps(
    distances: Floats, ranks: _Codes, values: _Values, own: np.float32, step: float
) -> None:
    """Count the values that lie between each and the deal's. A rank of -1 has no value."""
    low, high = np.searchsorted(values, own), np.searchsorted(values, own, side="right")
    # In floats, and with no branch, the loop runs on vectors.
    first, last = float(low), high - 1.0
    for deal in range(len(distances)):
        rank = float(ranks[deal])
        gap = step * ((first - rank) * (rank < first) + (rank - last) * (rank > last))
        distances[deal] += gap if (rank >= 0) & (gap < 1) else 1.0


@subroutine
def _add_differences(
    distances: Floats, owners: Indexes, codes: _Values, has: Floats, count: int
) -> None:
    shared, sizes = np.zeros(len(distances)), np.zeros(len(distances))
    for entry, owner in enumerate(owners):
        shared[np.uint64(owner)] += has[np.uint64(codes[entry])]
        sizes[np.uint64(owner)] += 1
    for deal in range(len(distances)):
        distances[deal] += 1 - shared[deal] / (sizes[deal] + count - shared[deal])
