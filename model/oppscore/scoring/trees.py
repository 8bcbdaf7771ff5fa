"""XGBoost's JSON model, read without XGBoost: serving never loads it."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

MAX_LEAVES = 64


class Split(NamedTuple):
    """A row that does not take the default branch rules out every leaf under that branch."""

    tree: int
    threshold: float
    default_left: bool
    default_leaves: int  # One bit a leaf.


@dataclass
class Trees:
    """Each tree's leaves are numbered default branch first, so a row exits at the lowest leaf
    that none of its values rules out (QuickScorer; Lucchese et al., SIGIR 2015)."""

    base_margin: float
    leaves: list[list[float]] = field(default_factory=list)
    splits: dict[int, list[Split]] = field(default_factory=dict)  # By feature.

    @classmethod
    def parse(cls, booster: bytes) -> "Trees":
        learner = orjson.loads(booster)["learner"]
        base_rate = float(learner["learner_model_param"]["base_score"].strip("[]"))
        trees = cls(math.log(base_rate / (1 - base_rate)))
        for tree in learner["gradient_booster"]["model"]["trees"]:
            trees.leaves.append([])
            if trees._walk(tree, 0).bit_length() > MAX_LEAVES:
                raise ValueError(f"a tree has more than {MAX_LEAVES} leaves")
        return trees

    def _walk(self, tree: dict[str, Any], node: int) -> int:
        """Number the leaves under a node, and return their bits."""
        left, right = tree["left_children"][node], tree["right_children"][node]
        condition = tree["split_conditions"][node]
        if left < 0:
            self.leaves[-1].append(condition)
            return 1 << (len(self.leaves[-1]) - 1)
        default_left = bool(tree["default_left"][node])
        default_leaves = self._walk(tree, left if default_left else right)
        split = Split(len(self.leaves) - 1, condition, default_left, default_leaves)
        self.splits.setdefault(tree["split_indices"][node], []).append(split)
        return default_leaves | self._walk(tree, right if default_left else left)
