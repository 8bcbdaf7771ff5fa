"""Ablation as other tools do it: one row for the score, one more for each group, all predicted.

The peers import nothing from oppscore. They share only its trees and its list of columns.
"""

import json
from pathlib import Path

import numpy as np
import xgboost

UNKNOWN = 3e38


class Layout:
    """A dense row with no NaN in it, on which both engines are twice as fast as with them.

    A column is its `known` flag and then its features. A number comes twice, for the splits that
    send a missing value left and for those that send it right.
    """

    def __init__(self, folder):
        self.columns = json.loads((Path(folder) / "card.json").read_text())["columns"]
        self.groups = list(dict.fromkeys(column["group"] for column in self.columns))
        defaults, known, own, spans = [], [], [], {}
        for column in self.columns:
            start = column["start"] = len(defaults)
            width = column["buckets"] + len(column["categories"]) + column["other"]
            defaults += [0, -UNKNOWN, UNKNOWN] if column["kind"] == "number" else [0] * (1 + width)
            column["end"] = len(defaults)
            known.append(start)
            own += range(start + 1, start + 1 + (1 if column["kind"] == "number" else width))
            spans[column["group"]] = slice(
                spans.get(column["group"], slice(start, 0)).start, len(defaults)
            )
        self.defaults = np.array(defaults, np.float32)
        self.spans = list(spans.values())
        self.place = np.array(known + own)  # Of each of the model's features.

    def booster(self, folder):
        """The same trees, rewritten to read this layout."""
        model = json.loads((Path(folder) / "trees.json").read_text())
        model["learner"]["learner_model_param"]["num_feature"] = str(len(self.defaults))
        for tree in model["learner"]["gradient_booster"]["model"]["trees"]:
            self._rewrite(tree)
        return xgboost.Booster({"nthread": 1}, model_file=bytearray(json.dumps(model).encode()))

    def _rewrite(self, tree):
        order = [0]  # XGBoost wants each right child just after its left one.
        for node in order:
            children = [tree["left_children"][node], tree["right_children"][node]]
            if children[0] >= 0:
                place, goes_right = (
                    int(self.place[tree["split_indices"][node]]),
                    not tree["default_left"][node],
                )
                if self.defaults[place]:
                    place += goes_right
                else:
                    tree["split_conditions"][node] = 0.5
                    children = children[::-1] if goes_right else children
                tree["split_indices"][node] = place
                tree["left_children"][node] = len(order)
                tree["right_children"][node] = len(order) + 1
                order += children
        for name, values in tree.items():
            if isinstance(values, list) and values:
                tree[name] = [values[node] for node in order]
        for node, left in enumerate(tree["left_children"]):
            if left >= 0:
                tree["parents"][left] = tree["parents"][left + 1] = node
        tree["tree_param"]["num_feature"] = str(len(self.defaults))


class Stacked:
    CHUNK = 512

    def __init__(self, folder, engine):
        self.layout = layout = Layout(folder)
        self.predict = {"xgboost": _xgboost, "onedal": _onedal}[engine](layout.booster(folder))
        self._stack = np.empty(
            (self.CHUNK, len(layout.groups) + 1, len(layout.defaults)), np.float32
        )

    def stack(self, rows):
        stack = self._stack[: len(rows)]
        stack[:] = rows[:, None]
        for group, span in enumerate(self.layout.spans):
            stack[:, group, span] = self.layout.defaults[span]
        return stack.reshape(-1, stack.shape[2])

    def judge(self, rows):
        """Each row's probability, its groups' impacts, and the groups from lowest impact up."""
        chunks = [
            self.predict(self.stack(rows[i : i + self.CHUNK]))
            for i in range(0, len(rows), self.CHUNK)
        ]
        probabilities = np.concatenate(chunks).reshape(len(rows), -1).astype(float)
        impacts = probabilities[:, -1:] - probabilities[:, :-1]
        return probabilities[:, -1], impacts, impacts.argsort(axis=1)


def _xgboost(booster):
    return lambda rows: booster.inplace_predict(rows, validate_features=False)


def _onedal(booster):
    import daal4py

    daal4py.daalinit(1)
    model = daal4py.mb.convert_model(booster).daal_model_

    def predict(rows):
        # An algorithm keeps its first result's size, so it cannot be reused.
        algorithm = daal4py.gbt_classification_prediction(
            nClasses=2, fptype="float", resultsToEvaluate="computeClassProbabilities"
        )
        return algorithm.compute(rows, model).probabilities[:, 1].copy()

    return predict
