"""Choosing the fields, the parameters and the number of trees, by validation."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from math import exp, log
from random import Random

from oppscore.training import shortlist
from oppscore.training.boosting import Parameters, Validation, validate
from oppscore.training.data import Data, Fold
from oppscore.training.settings import TrainingSettings

SEARCH_ROWS = 12_000  # The search reads no more than this, so its cost stops growing.
SEARCH_BUDGET = 4_000  # Rows times folds, for one trial.
FINAL_BUDGET = 30_000
DEPTHS = (2, 5, 4, 1, 6, 3)

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Shortlist:
    importance: dict[str, float] = field(default_factory=dict)
    proposed: frozenset[str] = frozenset()
    losses: tuple[float, float] | None = None  # In validation: with every field, and with the cut.

    @property
    def cut(self) -> frozenset[str]:
        return self.proposed if self.losses and self.losses[1] <= self.losses[0] else frozenset()


@dataclass(frozen=True)
class Tuning:
    parameters: Parameters
    shortlist: Shortlist
    folds: list[Fold]
    validation: Validation


def tune(
    data: Data, kept: Collection[str], settings: TrainingSettings, progress: Progress
) -> Tuning:
    """`kept` are the fields that the user wants whatever the shortlist says."""
    parameters = _search(data, settings, progress)
    progress("Choosing the number of trees")
    thorough = settings.trials or settings.shortlist
    folds = data.folds(settings.seed, FINAL_BUDGET if thorough else SEARCH_BUDGET)
    validation = validate(folds, parameters, settings)
    if not settings.shortlist:
        return Tuning(parameters, Shortlist(), folds, validation)
    progress("Ranking fields with a neural network")
    # Each fold makes its own cut. One made with its test rows in view would flatter itself.
    ranks = [shortlist.importances(fold.train, settings.seed) for fold in folds]
    cuts = [shortlist.cut(rank) - set(kept) for rank in ranks]
    mean = {name: sum(rank.get(name, 0) for rank in ranks) / len(ranks) for name in ranks[0]}
    ranking = Shortlist(mean, frozenset(shortlist.cut(mean) - set(kept)))
    if ranking.proposed:
        progress("Checking the shortlist")
        fewer = [Fold(f.train.without(cut), f.test) for f, cut in zip(folds, cuts, strict=True)]
        shorter = validate(fewer, parameters, settings)
        ranking = replace(ranking, losses=(validation.loss, shorter.loss))
        validation = shorter if ranking.cut else validation
    return Tuning(parameters, ranking, folds, validation)


def _search(data: Data, settings: TrainingSettings, progress: Progress) -> Parameters:
    # Fewer trees must each take a longer step.
    eta = min(max(0.05, 0.1 * min(data.outcomes.deals / 10_000, 1), 20 / settings.max_trees), 0.5)
    if not settings.trials:
        return Parameters(eta=eta)
    folds = data.at_most(SEARCH_ROWS, settings.seed).folds(settings.seed + 2, SEARCH_BUDGET)
    losses = {}
    for trial, parameters in enumerate(islice(_candidates(settings.seed), settings.trials + 1)):
        progress(f"Searching for parameters ({trial + 1} of {settings.trials + 1})")
        losses[parameters] = validate(folds, replace(parameters, eta=0.15), settings).loss
    return replace(min(losses, key=losses.__getitem__), eta=eta)


def _candidates(seed: int) -> Iterator[Parameters]:
    random = Random(seed)

    def between(low: float, high: float) -> float:
        return round(exp(random.uniform(log(low), log(high))), 2)

    yield Parameters()
    for depth in cycle(DEPTHS):
        yield Parameters(
            max_depth=depth,
            min_child_weight=between(0.5, 4),
            reg_lambda=between(2, 30),
            colsample_bynode=between(0.2, 0.8),
        )
