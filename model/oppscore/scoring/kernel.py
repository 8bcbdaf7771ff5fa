"""The leaf-mask kernel: a row's margin, and its margin without each group, in one pass.

A feature's binned value selects one row of masks: for each tree, the leaves that it rules out.
A default rules out nothing, so ablating a group is leaving its masks out.
"""

import numpy as np
from numpy.typing import NDArray

from oppscore.crm.compiled import compiled
from oppscore.features.encoder import Encoder, Rows
from oppscore.scoring import lanes
from oppscore.scoring.lanes import LANES
from oppscore.scoring.trees import MAX_LEAVES, Split, Trees

_LINE = 8  # Masks in a cache line.
_ROWS_AT_ONCE = 1024  # They pass a block of trees together, while its masks are in cache.


class Kernel:
    def __init__(self, trees: Trees, encoder: Encoder) -> None:
        self._encoder = encoder
        self._group_of = encoder.group_of[encoder.column_of]
        blocks = -(-len(trees.leaves) // LANES)
        leaves = np.zeros((blocks * LANES, MAX_LEAVES))
        for tree, values in enumerate(trees.leaves):
            leaves[tree, : len(values)] = values
        # Integer sums are exact, so every machine and batch size gives the same margin.
        unit = max(float(np.abs(leaves).max(initial=0)), 1e-9) / 2**30
        bins = [_bins(trees, encoder, feature, len(leaves)) for feature in range(encoder.width)]
        self.first_bin = np.cumsum([0, *(len(floors) for floors, _ in bins)], dtype=np.int32)
        masks = _aligned((blocks, int(self.first_bin[-1]), LANES))
        for first, (floors, own) in zip(self.first_bin, bins, strict=False):
            masks[:, first : first + len(floors)] = own.reshape(
                blocks, LANES, len(floors)
            ).swapaxes(1, 2)
        self._tables = (
            self.first_bin,
            np.concatenate([np.zeros(0, np.float32), *(floors for floors, _ in bins)]),
            masks,
            np.rint(leaves / unit).astype(np.int32).reshape(blocks, LANES * MAX_LEAVES),
            unit,
            trees.base_margin,
        )

    def run(self, rows: Rows, ablate: bool = True) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
        """`margins`, and the bin of each entry, or -1 where no tree reads it. Without `ablate`,
        all the columns are one group, which is quicker."""
        groups = len(self._encoder.groups) if ablate else 1
        group_of = self._group_of if ablate else np.zeros_like(self._group_of)
        return _run(rows.starts, rows.features, rows.values, group_of, groups, *self._tables)

    def margins(self, rows: Rows) -> NDArray[np.float64]:
        """For each row, its margin without each group in turn, and last its margin as it is."""
        return self.run(rows)[0]

    def margins_by(self, rows: Rows, part_of_column: NDArray[np.int32]) -> NDArray[np.float64]:
        """The same for another division of the columns into parts, numbered from 0."""
        part_of = part_of_column.astype(np.int32)[self._encoder.column_of]
        parts = int(part_of_column.max(initial=-1)) + 1
        return _run(rows.starts, rows.features, rows.values, part_of, parts, *self._tables)[0]


def _bins(
    trees: Trees, encoder: Encoder, feature: int, count: int
) -> tuple[NDArray[np.float32], NDArray[np.uint64]]:
    """A feature's bins: the lowest value of each, and each tree's mask for each."""
    column = int(encoder.column_of[feature])
    kind = encoder.columns[column].kind
    splits = trees.splits.get(feature, [])
    known: list[Split] = []
    if kind in ("number", "category"):
        # The column has one entry beside `known`, so that entry's masks can carry both.
        splits, known = ([], []) if feature == column else (splits, trees.splits.get(column, []))
    if not splits and not known:
        return np.zeros(0, np.float32), np.zeros((count, 0), np.uint64)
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
    return masks


def _aligned(shape: tuple[int, int, int]) -> NDArray[np.uint64]:
    """Zeros that start on a cache line, so that no load straddles two."""
    space = np.zeros(np.prod(shape) + _LINE, np.uint64)
    return space[-space.ctypes.data % 64 // 8 :][: np.prod(shape)].reshape(shape)


@compiled
def _run(
    starts: NDArray[np.int64],
    features: NDArray[np.int32],
    values: NDArray[np.float32],
    group_of: NDArray[np.int32],
    groups: int,
    first_bin: NDArray[np.int32],
    floors: NDArray[np.float32],
    masks: NDArray[np.uint64],
    leaves: NDArray[np.int32],
    unit: float,
    base_margin: float,
) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    size = len(starts) - 1
    bins = _find_bins(features, values, first_bin, floors)
    totals = np.zeros((size, groups + 1), np.int64)
    for first in range(0, size, _ROWS_AT_ONCE):
        last = min(first + _ROWS_AT_ONCE, size)
        bounds, grouped = _by_group(starts[first : last + 1], features, bins, group_of, groups)
        _add_leaves(totals[first:last], bounds, grouped, masks, leaves)
    return base_margin + unit * totals, bins


@compiled
def _find_bins(
    features: NDArray[np.int32],
    values: NDArray[np.float32],
    first_bin: NDArray[np.int32],
    floors: NDArray[np.float32],
) -> NDArray[np.int32]:
    """A bin holds the values from its floor up to the next bin's."""
    bins = np.empty(len(features), np.int32)
    for entry in range(len(features)):
        low = first_bin[features[entry]]
        span = first_bin[features[entry] + 1] - low
        while span > 1:  # A binary search with no branch for the processor to mispredict.
            half = span >> 1
            low += half * (floors[np.uint32(low + half)] <= values[entry])
            span -= half
        bins[entry] = low if span else -1
    return bins


@compiled
def _by_group(
    starts: NDArray[np.int64],
    features: NDArray[np.int32],
    bins: NDArray[np.int32],
    group_of: NDArray[np.int32],
    groups: int,
) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """A counting sort of each row's bins by group: where each group's begin, and the bins."""
    bounds = np.zeros((len(starts) - 1) * groups + 2, np.uint32)
    grouped = np.empty(starts[-1] - starts[0], np.uint32)
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            if bins[entry] >= 0:
                bounds[row * groups + group_of[features[entry]] + 2] += 1
    for place in range(2, len(bounds)):
        bounds[place] += bounds[place - 1]
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            if bins[entry] >= 0:
                place = row * groups + group_of[features[entry]] + 1
                grouped[bounds[place]] = bins[entry]
                bounds[place] += 1
    return bounds, grouped


@compiled
def _add_leaves(
    totals: NDArray[np.int64],
    bounds: NDArray[np.uint32],
    bins: NDArray[np.uint32],
    masks: NDArray[np.uint64],
    leaves: NDArray[np.int32],
) -> None:
    # Unsigned indexes spare Numba the check for negative ones.
    size, groups = totals.shape[0], totals.shape[1] - 1
    scratch = np.empty((groups + 1) * LANES, np.uint64)
    for block in range(len(masks)):
        block_masks, block_leaves = masks[block], leaves[block]
        _prefetch(masks, block, bins[: bounds[-1]])
        for row in range(size):
            once = twice = lanes.nothing()  # The leaves that one group, and two, have ruled out.
            for group in range(groups):
                out = lanes.nothing()
                place = np.uint32(row * groups + group)
                for entry in range(bounds[place], bounds[np.uint32(place + 1)]):
                    out = lanes.union(out, lanes.load(block_masks, bins[np.uint32(entry)] * LANES))
                lanes.store(scratch, group * LANES, out)
                once, twice = lanes.union(once, out), lanes.union(twice, lanes.common(once, out))
            # A leaf comes back without a group only if that group alone ruled it out.
            alive, alone = lanes.complement(once), lanes.without(once, twice)
            for group in range(groups):
                back = lanes.common(alone, lanes.load(scratch, group * LANES))
                lanes.store(scratch, group * LANES, lanes.union(alive, back))
            lanes.store(scratch, groups * LANES, alive)
            for group in range(groups + 1):
                total = 0
                for tree in range(LANES):
                    leaf = lanes.lowest_bit(scratch[np.uint64(group * LANES + tree)])
                    total += block_leaves[np.uint64(tree * MAX_LEAVES) + leaf]
                totals[row, group] += total


@compiled
def _prefetch(masks: NDArray[np.uint64], block: int, bins: NDArray[np.uint32]) -> None:
    """Many rows read most of a block, which comes faster in order. Few rows ask a block ahead."""
    block_size = masks.shape[1] * LANES
    if len(bins) > 2 * masks.shape[1]:
        for start in range(block * block_size, (block + 1) * block_size, _LINE):
            lanes.prefetch(masks, start)
    elif block + 1 < len(masks):
        for bin in bins:
            for start in range(0, LANES, _LINE):
                lanes.prefetch(masks, (block + 1) * block_size + bin * LANES + start)
