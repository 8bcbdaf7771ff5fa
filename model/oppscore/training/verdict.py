"""Whether the model has learnt anything, in plain words."""

from typing import Literal, NamedTuple

import numpy as np

from oppscore.training.data import tested
from oppscore.training.evidence import Evidence
from oppscore.training.holdout import Holdout
from oppscore.training.metrics import Outcomes
from oppscore.training.recency import Recency
from oppscore.training.table import Floats

WEAK, GOOD, SUSPICIOUS = 0.65, 0.75, 0.97

BASELINES = {
    "model": "this model",
    "base_rate": "the base rate",
    "best_column": "the best single field",
    "logistic": "logistic regression",
    "stage": "the win rate by stage",
    "seller": "the seller's own probability",
}


Signal = Literal["weak", "fair", "good"]


class Verdict(NamedTuple):
    signal: Signal
    learnt: bool  # If not, the model in service gives every deal the base rate.
    text: str


def verdict_of(holdout: Holdout, evidence: Evidence, recency: Recency | None) -> Verdict:
    if recency and _is_clear(recency.validation.probability, recency.outcomes):
        auc = recency.outcomes.auc(recency.validation.margins)
        text = (
            f"What wins deals has changed, so recent outcomes count for more. The signal is "
            f"{_strength(auc)}: AUC {auc:.2f} on recent deals that were held out. The other "
            "figures test a model that had seen less of the change, and understate this one."
        )
        return Verdict(_strength(auc), True, text)
    model = evidence.figures["model"]
    low, high = (f"{bound:.2f}" for bound in model.auc_interval)
    measured = f"AUC {model.auc:.2f}" + (f", between {low} and {high}" if low != high else "")
    if not _has_learnt(holdout, evidence):
        return Verdict(
            "weak",
            False,
            f"The signal is weak: on deals it had not seen, the model did no better than the base "
            f"rate ({measured}). So every deal gets the base rate, and no drivers.",
        )
    signal = _strength(model.auc)
    text = (
        f"The signal is {signal}: on deals it had not seen, the model put a won deal above a lost "
        f"one {model.auc:.0%} of the time ({measured}). {_against_baselines(evidence)}"
    )
    if model.auc >= SUSPICIOUS:
        text += " Few real pipelines are so predictable: check that the top fields are known early."
    return Verdict(signal, True, text)


def _has_learnt(holdout: Holdout, evidence: Evidence) -> bool:
    # On few deals, ranking shows a signal sooner than log loss does.
    ranks = evidence.figures["model"].auc_interval[0] > 0.55
    if ranks or evidence.figures["base_rate"].gain_interval[0] > 0:
        return True
    if holdout.cut is None:
        return False
    # A small test proves nothing either way. Then clear validation counts, unless it is refuted.
    probability, outcomes = holdout.tuning.validation.probability, tested(holdout.tuning.folds)
    refuted = evidence.figures["model"].auc_interval[1] < outcomes.auc(probability) - 0.03
    return _is_clear(probability, outcomes) and not refuted


def _is_clear(probability: Floats, outcomes: Outcomes) -> bool:
    """A higher bar than the test's, since validation also chose the model."""
    gain, error = outcomes.gain(probability, over=np.full(len(probability), outcomes.rate))
    return gain > 2.5 * error and outcomes.auc(probability) >= 0.6


def _strength(auc: float) -> Signal:
    return "weak" if auc < WEAK else "fair" if auc < GOOD else "good"


def _against_baselines(evidence: Evidence) -> str:
    standings: dict[str, list[str]] = {"beats": [], "is level with": [], "trails": []}
    for name, figures in list(evidence.figures.items())[1:]:
        low, high = figures.gain_interval
        standings["beats" if low > 0 else "trails" if high < 0 else "is level with"].append(
            BASELINES[name]
        )
    return " ".join(f"It {verb} {_listed(names)}." for verb, names in standings.items() if names)


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
