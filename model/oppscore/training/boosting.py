"""Boosted trees, trained with group dropout so that a default comes to mean "unknown"."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import xgboost
from scipy import sparse
from scipy.special import expit

from oppscore.scoring.trees import MAX_LEAVES
from oppscore.training.calibration import rescaled
from oppscore.training.data import Data, Fold, tested
from oppscore.training.settings import TrainingSettings
from oppscore.training.table import Floats

FIELD_DROPOUT = 0.15  # A single field is dropped at this share of the rate for groups.
STRIDE = 10  # Trees between looks at the validation loss.
PATIENCE = 3  # Looks without a new best before stopping.


@dataclass(frozen=True)
class Parameters:
    """XGBoost's, by its names. Weights add up to the number of deals, so counts are in deals."""

    max_depth: int
    eta: float
    min_child_weight: float
    reg_lambda: float
    colsample_bynode: float = 1
    subsample: float = 1
    additive: bool = False  # Ours: each tree reads one group, so groups cannot interact.


class Validation(NamedTuple):
    loss: float  # After calibration.
    trees: int
    margins: Floats  # Of the folds' test rows.
    probability: Floats  # The same, calibrated.
    boosters: list[xgboost.Booster]


def fit(
    data: Data, parameters: Parameters, trees: int, settings: TrainingSettings
) -> xgboost.Booster:
    growth = _Growth(data, parameters, settings)
    growth.grow(trees)
    return growth.booster


def validate(folds: list[Fold], parameters: Parameters, settings: TrainingSettings) -> Validation:
    """Grow a forest for each fold, in step, for as long as their pooled loss falls."""
    outcomes = tested(folds)
    best = Validation(np.inf, 0, np.empty(0), np.empty(0), [])
    growths = [_Growth(fold.train, parameters, settings, fold.test) for fold in folds]
    with ExitStack() as stack:
        # XGBoost keeps a forest's running predictions by thread, so each stays on its own.
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in folds]
        for trees in range(STRIDE, settings.max_trees + 1, STRIDE):
            strides = [thread.submit(g.stride) for thread, g in zip(threads, growths, strict=True)]
            margins = np.concatenate([stride.result() for stride in strides])
            probability = expit(rescaled(margins, outcomes))
            if (loss := outcomes.log_loss(probability)) < best.loss - 5e-5:
                best = Validation(loss, trees, margins, probability, [])
            elif trees >= best.trees + PATIENCE * STRIDE:
                break
    return best._replace(boosters=[growth.booster[: best.trees] for growth in growths])


def margins_of(booster: xgboost.Booster, data: Data) -> Floats:
    return _margins(booster, xgboost.DMatrix(data.matrix, nthread=1))


def saved(booster: xgboost.Booster) -> bytes:
    return bytes(booster.save_raw("json"))


def _margins(booster: xgboost.Booster, matrix: xgboost.DMatrix) -> Floats:
    return np.array(booster.predict(matrix, output_margin=True, validate_features=False), float)


class _Growth:
    def __init__(
        self,
        data: Data,
        parameters: Parameters,
        settings: TrainingSettings,
        test: Data | None = None,
    ) -> None:
        self._train = _with_dropout(data, settings)
        self._test = xgboost.DMatrix((test or data.take(np.arange(1))).matrix, nthread=1)
        options = asdict(parameters) | {
            "objective": "binary:logistic",
            "base_score": min(max(data.outcomes.rate, 0.001), 0.999),
            "max_leaves": MAX_LEAVES,
            "nthread": 1,  # Its threads spin, and on a busy machine cost more than they give.
            "seed": settings.seed,
            "seed_per_iteration": True,  # Whichever thread grows the tree.
        }
        if options.pop("additive"):
            group = data.encoder.group_of[data.encoder.column_of]
            members = [np.flatnonzero(group == number).tolist() for number in np.unique(group)]
            options["interaction_constraints"] = str(members)
        self.booster = xgboost.Booster(options, [self._train, self._test])

    def grow(self, trees: int) -> None:
        grown = self.booster.num_boosted_rounds()
        for tree in range(grown, grown + trees):
            self.booster.update(self._train, tree)

    def stride(self) -> Floats:
        self.grow(STRIDE)
        return _margins(self.booster, self._test)


def _with_dropout(data: Data, settings: TrainingSettings) -> xgboost.DMatrix:
    """The rows as they are, and copies with whole groups and single fields put back to defaults."""
    random = np.random.default_rng(settings.seed)
    copies = (3 if len(data) < 1500 else 2 if len(data) < 6000 else 1) * (settings.dropout > 0)
    parts = [data.matrix, *(_dropped(data, settings.dropout, random) for _ in range(copies))]
    won, weight, _ = data.outcomes
    weight = weight * data.outcomes.deals / weight.sum() / len(parts)
    return xgboost.QuantileDMatrix(
        sparse.vstack(parts),
        np.tile(won, len(parts)),
        weight=np.tile(weight, len(parts)),
        nthread=1,
    )


def _dropped(data: Data, rate: float, random: np.random.Generator) -> Any:
    encoder, rows = data.encoder, data.rows
    groups = random.random((len(data), len(encoder.groups))) >= rate
    fields = random.random((len(data), len(data.sources))) >= rate * FIELD_DROPOUT
    kept = groups[:, encoder.group_of] & fields[:, data.source_of]
    return encoder.matrix(rows.keep(kept[rows.owners, encoder.column_of[rows.features]]))
