"""Past deals that resemble a given one."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from oppscore.features.encoder import Rows
from oppscore.scoring.model import Model

SHARE = 0.1
FEWEST = 30


class Neighbours:
    """Each column adds a distance from 0 to 1: for a number the gap in rank, and for anything else
    the share of categories or words that the two deals do not have in common."""

    def __init__(self, model: Model) -> None:
        self._encoder, self._sample = model.encoder, model.sample.rows
        self._entries = [self._own(self._sample, c) for c in range(len(model.card.columns))]

    def values(self, column: int, deals: NDArray[np.bool_]) -> NDArray[np.float32]:
        """What some of the sample's deals hold in a column: numbers, or categories' codes."""
        owners, values = self._entries[column]
        return values[deals[owners]]

    def nearest(self, deal: Rows, columns: Iterable[int]) -> NDArray[np.bool_]:
        """The tenth of the model's sample that is nearest in these columns, with all that tie."""
        distances = np.zeros(self._sample.size)
        for column in columns:
            distances += self._distances(column, self._own(deal, column)[1])
        # Deals that are the very same need no others to make up the number.
        if np.count_nonzero(distances == 0) >= FEWEST:
            return distances <= 0
        count = min(max(FEWEST, round(SHARE * len(distances))), len(distances))
        return distances <= float(np.partition(distances, count - 1)[count - 1])

    def _distances(self, column: int, own: NDArray[np.float32]) -> NDArray[np.float64]:
        owners, values = self._entries[column]
        distances = np.zeros(self._sample.size)
        if not len(own):
            return distances
        if self._encoder.columns[column].kind == "number":
            # The values are sorted, so this counts those that lie between each and the deal's.
            low, high = np.searchsorted(values, own[0]), np.searchsorted(values, own[0], "right")
            ranks = np.arange(len(values))
            distances += 1
            distances[owners] = np.maximum(np.maximum(low - ranks, ranks - high + 1), 0) / max(
                len(values), 1
            )
            return distances
        shared = np.bincount(owners, np.isin(values, own), self._sample.size)
        either = np.bincount(owners, None, self._sample.size) + len(own) - shared
        distances += 1 - shared / either
        return distances

    def _own(self, rows: Rows, column: int) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """A column's entries, in order of value: the row of each, and its number or code."""
        encoding = self._encoder.columns[column]
        codes = rows.features - self._encoder.first_feature[column]
        own = np.flatnonzero((codes >= 0) & (codes < encoding.width))
        values = (rows.values if encoding.kind == "number" else codes)[own].astype(np.float32)
        order = np.argsort(values, kind="stable")
        return np.searchsorted(rows.starts, own[order], "right") - 1, values[order]
