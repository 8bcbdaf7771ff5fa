"""Each open deal's chance of being won within the horizon, and its amount if it is.

A win model, fitted to closed deals alone, says whether a deal looks like a winner. A logistic
regression on that and on the deal's pace, fitted to every deal that was open, says how soon. Fields
that any close fills in can therefore never pass for a sign that a close is near.
"""

from collections.abc import Iterator

import numpy as np
import xgboost

from oppscore.features.encoder import Encoder
from oppscore.forecast.pipeline import Pipeline, PipelineSnapshots
from oppscore.forecast.regression import Regression
from oppscore.forecast.totals import Prospects
from oppscore.training.boosting import Parameters, fit, margins_of
from oppscore.training.data import Data
from oppscore.training.metrics import Outcomes
from oppscore.training.settings import TrainingSettings
from oppscore.training.table import Flags, Floats

FOLDS = 3
TREES = 40
PARAMETERS = Parameters(max_depth=3, eta=0.15, min_child_weight=2, reg_lambda=5)
MAX_ROWS = 5000  # For the win model, which only has to rank.
KNOTS = 10
WORDS = 256  # The width of a bag of words.
QUARTER = 365.25 / 4
FEWEST_PERIODS = 2  # With one, nothing would show how periods differ.


class HorizonModel:
    """What was known at the end of `day`: earlier views, and the outcomes that had come by then."""

    def __init__(self, pipeline: Pipeline, day: int, settings: TrainingSettings) -> None:
        self._pipeline, self._day, self._settings = pipeline, day, settings
        self._past = past = pipeline.past.take(pipeline.past.day + pipeline.days <= day)
        self._soon = past.won_within(pipeline.days)

    @property
    def wins(self) -> int:
        """The deals that it has seen won within a horizon."""
        return len(np.unique(self._past.deal[self._soon]))

    @property
    def misses(self) -> int:
        return len(np.unique(self._past.deal[~self._soon]))

    @property
    def is_ready(self) -> bool:
        enough = min(self.wins, self.misses) >= self._settings.min_outcomes
        return enough and self.periods >= FEWEST_PERIODS

    @property
    def periods(self) -> float:
        """How many horizons its views cover, end to end."""
        return 1 + float(np.ptp(self._past.day)) / self._pipeline.days if len(self._soon) else 0

    def of(self, present: PipelineSnapshots, random: np.random.Generator) -> Prospects:
        past, now = self._encode(present)
        win_logits = self._win_logits(past, now, present)
        then, design = map(np.column_stack, zip(*self._terms(win_logits, present), strict=True))
        design, regression = self._timing(then, design, present)
        return Prospects(design, regression.draws(random), *self._worth(past, now, present))

    def _encode(self, present: PipelineSnapshots) -> tuple[Data, Data]:
        columns = self._pipeline.columns
        once = self._past.table.take(np.unique(self._past.deal, return_index=True)[1])
        encoder = Encoder.fit(columns, once.features(columns), buckets=WORDS)

        def data(views: PipelineSnapshots, won: Flags) -> Data:
            size = len(views.table)
            rows = encoder.encode(views.table.features(columns), size)
            return Data(encoder, rows, Outcomes(won, np.ones(size), views.deal), np.arange(size))

        return data(self._past, self._past.won), data(present, np.zeros(len(present.deal), bool))

    def _win_logits(
        self, past: Data, now: Data, present: PipelineSnapshots
    ) -> tuple[Floats, Floats]:
        """Each row's log odds of ever being won, from a model that never saw its deal."""
        win_logits = np.zeros(len(past)), np.zeros(len(now))
        ended = self._past.closed < self._day + 1
        for fold in range(FOLDS if self._pipeline.columns else 0):
            others = past.take(ended & (self._past.deal % FOLDS != fold))
            if others.outcomes.fewest:
                sample = others.at_most(MAX_ROWS, self._settings.seed)
                booster = fit(sample, PARAMETERS, TREES, self._settings)
                for logits, data, views in zip(
                    win_logits, (past, now), (self._past, present), strict=True
                ):
                    if (own := views.deal % FOLDS == fold).any():
                        logits[own] = margins_of(booster, data.take(own))
        return win_logits

    def _terms(
        self, win_logits: tuple[Floats, Floats], present: PipelineSnapshots
    ) -> Iterator[tuple[Floats, ...]]:
        """The regression's columns, each for the past and for the present. The first is 1."""
        past, pace = self._past, self._pipeline.pace
        yield np.ones(len(past.age)), np.ones(len(present.age))
        yield win_logits
        yield from _curve(past.age, present.age)
        for name in ("days_in_stage", "days_left"):
            if name in pace:
                yield from _curve(past.table[pace[name]], present.table[pace[name]])
        if stage := pace.get("stage"):
            encoder = Encoder.fit([stage], past.table.features([stage]))
            rows = (encoder.encode(v.table.features([stage]), len(v.age)) for v in (past, present))
            marks = (encoder.matrix(some).toarray() for some in rows)
            yield from _centred(*(np.where(mark[:, :1], mark[:, 1:], np.nan) for mark in marks))

    def _timing(
        self, then: Floats, now: Floats, present: PipelineSnapshots
    ) -> tuple[Floats, Regression]:
        """Add the rhythm of the quarter, where at least two quarters show that there is one."""
        past, days, periods = self._past, self._pipeline.days, self.periods
        plain = Regression(then, self._soon, past, periods)
        if periods >= 6 and days < QUARTER * 0.7 and periods * days >= 2 * QUARTER - days:
            waved = Regression(_with_quarter(then, past.day), self._soon, past, periods, spent=3)
            if waved.beats(plain):
                return _with_quarter(now, present.day), waved
        return now, plain

    def _worth(
        self, past: Data, now: Data, present: PipelineSnapshots
    ) -> tuple[Floats | None, float]:
        """Amounts at the close differ from those before it, as they did on earlier wins."""
        won = self._soon & ~np.isnan(self._past.final_amount)
        if not won.any():
            return None, 0
        final = self._past.final_amount[won]
        before, worth = self._past.amount[won], present.amount.copy()
        # Zero is what sellers put down when they do not know yet.
        blanks = [np.nan_to_num(amounts) == 0 for amounts in (before, worth)]
        guesses = self._guesses(past.take(won), final, now) if any(map(np.any, blanks)) else (0, 0)
        before, worth = map(np.where, blanks, guesses, (before, worth))
        growth = final.sum() / before.sum() if before.sum() else 1
        scatter = np.linalg.norm(final - growth * before) / (np.linalg.norm(growth * before) or 1)
        return growth * worth, float(scatter)

    def _guesses(self, won: Data, final: Floats, now: Data) -> tuple[Floats, ...]:
        """Amounts for deals that have none, from their other fields."""
        if not self._pipeline.columns:
            return np.full(len(won), final.mean()), np.full(len(now), final.mean())
        amount = [self._pipeline.schema.roles.amount or ""]
        matrices = [xgboost.DMatrix(data.without(amount).matrix, nthread=1) for data in (won, now)]
        matrices[0].set_label(final)
        options = {"max_depth": 3, "eta": 0.2, "min_child_weight": 20, "nthread": 1}
        booster = xgboost.train(options, matrices[0], 25)
        return tuple(booster.predict(matrix).astype(float) for matrix in matrices)


def _curve(past: Floats, present: Floats) -> Iterator[tuple[Floats, ...]]:
    """A piecewise linear effect, flat beyond the values seen."""
    if not np.isnan(past).all():
        knots = np.unique(np.nanquantile(past, np.linspace(0.01, 0.99, KNOTS)))
        peaks = np.eye(len(knots))
        yield from _centred(
            *(
                np.array([np.interp(days, knots, peak) for peak in peaks]).T
                for days in (past, present)
            )
        )


def _centred(past: Floats, present: Floats) -> Iterator[tuple[Floats, ...]]:
    """A missing value counts as average, but for what earlier missing values have shown."""
    missing = [np.isnan(terms).any(axis=1) for terms in (past, present)]
    if not missing[0].all():
        mean = np.nanmean(past, axis=0)
        yield np.nan_to_num(past - mean), np.nan_to_num(present - mean)
        if missing[0].any():
            yield tuple(np.array(flags, float) for flags in missing)


def _with_quarter(design: Floats, days: Floats) -> Floats:
    """A wave of any phase, so a fiscal year may start in any month."""
    angle = 2 * np.pi * days / QUARTER
    return np.column_stack([design, np.sin(angle), np.cos(angle)])
