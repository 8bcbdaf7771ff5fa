"""The leaf-mask kernel: a row's margin, and its margin without each group, in one pass.

A feature's binned value selects one row of masks: for each tree, the leaves that it rules out.
A default rules out nothing, so ablating a group is leaving its masks out.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from oppscore.features.compiled import compiled
from oppscore.features.encoder import Encoder, Rows
from oppscore.scoring.trees import MAX_LEAVES, Split, Trees

_LANES = 16  # Trees are padded to a multiple of this, so the vector loops have no remainder.


class Kernel:
    def __init__(self, trees: Trees, encoder: Encoder) -> None:
        self._encoder = encoder
        count = max(1, -(-len(trees.leaves) // _LANES)) * _LANES
        leaves = np.zeros((count, MAX_LEAVES))
        for tree, values in enumerate(trees.leaves):
            leaves[tree, : len(values)] = values
        # Integer sums are exact, so every machine and batch size gives the same margin.
        self._unit = max(float(np.abs(leaves).max()), 1e-9) / 2**30
        self._leaves = np.rint(leaves / self._unit).astype(np.int32)
        self._base_margin = trees.base_margin
        bins = [_bins(trees, encoder, feature, count) for feature in range(encoder.width)]
        self._masks = np.concatenate([np.zeros((0, count), np.uint64), *(m for _, m in bins)])
        # Bin `b` holds the values from `floors[b]` up to the next bin's floor.
        self._floors = np.concatenate([np.zeros(0, np.float32), *(floors for floors, _ in bins)])
        self.first_bin = np.cumsum([0, *(len(floors) for floors, _ in bins)], dtype=np.int32)
        self._group_of = encoder.group_of[encoder.column_of]

    def bins(self, rows: Rows) -> NDArray[np.int32]:
        """The bin of each entry, or -1 where no tree reads it."""
        return _find_bins(rows.features, rows.values, self.first_bin, self._floors)

    def margins(self, rows: Rows, bins: NDArray[np.int32] | None = None) -> NDArray[np.float64]:
        """For each row, its margin without each group in turn, and last its margin as it is."""
        return self._run(rows, bins, self._group_of, len(self._encoder.groups))

    def margins_by(self, rows: Rows, part_of_column: NDArray[np.int32]) -> NDArray[np.float64]:
        """The same for another division of the columns into parts, numbered from 0."""
        parts = int(part_of_column.max(initial=-1)) + 1
        return self._run(
            rows, None, part_of_column.astype(np.int32)[self._encoder.column_of], parts
        )

    def _run(
        self, rows: Rows, bins: NDArray[np.int32] | None, group_of: NDArray[np.int32], groups: int
    ) -> NDArray[np.float64]:
        return _margins(
            rows.starts,
            rows.features,
            self.bins(rows) if bins is None else bins,
            group_of,
            groups,
            self._masks,
            self._leaves,
            self._unit,
            self._base_margin,
        )


def _bins(
    trees: Trees, encoder: Encoder, feature: int, count: int
) -> tuple[NDArray[np.float32], NDArray[np.uint64]]:
    """A feature's bins: the lowest value of each, and its masks."""
    column = int(encoder.column_of[feature])
    kind = encoder.columns[column].kind
    splits, known = trees.splits.get(feature, []), []
    if kind in ("number", "category"):
        # The column has one entry beside `known`, so that entry's masks can carry both.
        splits, known = ([], []) if feature == column else (splits, trees.splits.get(column, []))
    if not splits and not known:
        return np.zeros(0, np.float32), np.zeros((0, count), np.uint64)
    thresholds = [split.threshold for split in splits]
    one = np.ones(1, np.float32)
    floors = np.unique(np.array([-np.inf, *thresholds], np.float32)) if kind == "number" else one
    return floors, _masks(splits, floors, count) | _masks(known, one, count)


def _masks(splits: list[Split], values: NDArray[np.float32], count: int) -> NDArray[np.uint64]:
    masks = np.zeros((count, len(values)), np.uint64)
    if splits:
        trees, thresholds, default_left, leaves = zip(*splits, strict=True)
        goes_left = values < np.array(thresholds, np.float32)[:, None]
        leaves_default = goes_left != np.array(default_left)[:, None]
        np.bitwise_or.at(masks, list(trees), leaves_default * np.array(leaves, np.uint64)[:, None])
    return np.ascontiguousarray(masks.T)


@compiled
def _find_bins(
    features: NDArray[np.int32],
    values: NDArray[np.float32],
    first_bin: NDArray[np.int32],
    floors: NDArray[np.float32],
) -> NDArray[np.int32]:
    bins = np.empty(len(features), np.int32)
    for entry in range(len(features)):
        feature = np.uint32(features[entry])
        low = first_bin[feature]
        span = first_bin[feature + 1] - low
        while span > 1:  # A binary search with no branch for the processor to mispredict.
            half = span >> 1
            low += half * (floors[np.uint32(low + half)] <= values[entry])
            span -= half
        bins[entry] = low if span else -1
    return bins


@intrinsic  # type: ignore[untyped-decorator]
def _lowest_bit(_context: Any, _mask: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(types.boolean, True))

    return types.uint64(types.uint64), generate


@compiled
def _margins(
    starts: NDArray[np.int64],
    features: NDArray[np.int32],
    bins: NDArray[np.int32],
    group_of: NDArray[np.int32],
    groups: int,
    masks: NDArray[np.uint64],
    leaves: NDArray[np.int32],
    unit: float,
    base_margin: float,
) -> NDArray[np.float64]:
    trees = len(leaves)
    margins = np.empty((len(starts) - 1, groups + 1))
    out = np.zeros((groups + 1, trees), np.uint64)  # The leaves that each group rules out.
    alive = np.empty(trees, np.uint64)
    once = np.empty(trees, np.uint64)
    used = np.empty(groups + 1, np.bool_)
    for row in range(len(starts) - 1):
        used[:] = False
        for entry in range(starts[row], starts[row + 1]):
            if bins[entry] >= 0:
                group, bin = np.uint32(group_of[features[entry]]), np.uint32(bins[entry])
                if used[group]:
                    for tree in range(trees):
                        out[group, tree] |= masks[bin, tree]
                else:
                    for tree in range(trees):
                        out[group, tree] = masks[bin, tree]
                    used[group] = True
        # A leaf comes back without a group only if that group alone ruled it out.
        for tree in range(trees):
            alive[tree], once[tree] = ~np.uint64(0), 0
        for group in range(groups):
            if used[group]:
                for tree in range(trees):
                    mask = out[group, tree]
                    once[tree] = (once[tree] & ~mask) | (alive[tree] & mask)
                    alive[tree] &= ~mask
        for group in range(groups, -1, -1):
            if group < groups and not used[group]:
                margins[row, group] = margins[row, groups]
                continue
            total = 0
            for tree in range(trees):
                total += leaves[tree, _lowest_bit(alive[tree] | (once[tree] & out[group, tree]))]
            margins[row, group] = base_margin + unit * total
    return margins
