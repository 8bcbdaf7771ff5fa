"""Were the scores right? Each week's scores, against how their deals then ended."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal
from zlib import crc32

import numpy as np
from pydantic import BaseModel, Field

from oppscore.app import weekly_scores
from oppscore.app.figures import Figures, Results, Verdict
from oppscore.app.history import Published, ScoreHistory
from oppscore.app.past import Past
from oppscore.app.scoring import Scoring
from oppscore.app.sellers import as_shares, in_percent
from oppscore.app.weekly_scores import WeeklyScores
from oppscore.config import Config
from oppscore.crm.arrays import Flags, Floats
from oppscore.crm.categorical import Categorical
from oppscore.crm.cells import time_at
from oppscore.crm.state import GONE
from oppscore.crm.values import DAY, casefold, utc
from oppscore.features.builder import Deals, features
from oppscore.features.offers import offered_columns
from oppscore.scoring.scorer import grades_of
from oppscore.training.evidence import MAX_SEGMENTS, names_segment

__all__ = ["Accuracy", "Figures", "accuracy"]

Source = Literal["published", "recomputed", "backtest"]

WEEK, MONDAY = 7 * DAY, 4 * DAY  # The first Monday of 1970.
WEEKS = 104
RECENT_WEEKS = 13  # A model is judged by its last so many.
SETTLED = 0.5  # A week is judged once this share of its open deals has been won or lost.
MOST_DEALS = 50_000


class Accuracy(BaseModel):
    source: Source = Field(description="`backtest` scores are by a model of the older deals.")
    verdict: Verdict = Field(description="Of the newest model that can be judged.")
    summary: str
    notes: list[str]
    overall: Figures | None = None
    by_grade: list[Figures] = []
    by_stage: list[Figures] = []
    by_segment: dict[str, list[Figures]] = {}
    by_model: list[Figures] = []
    by_month: list[Figures] = []


def accuracy(
    config: Config, scoring: Scoring, history: ScoreHistory, now: datetime | None = None
) -> Accuracy:
    """The state must hold the closed deals too, and stand still meanwhile."""
    state, model = scoring.state, scoring.model
    past = scoring.past if history.recomputed else Past(state, keeps_history=False)
    clock = utc(now or datetime.now(UTC)).timestamp()
    end = min(clock, past.end + 1)  # Of a later time, nobody knows which deals have closed.
    times = MONDAY + WEEK * ((end - MONDAY) // WEEK - np.arange(WEEKS)[::-1])
    rows, notes = np.flatnonzero(past.lifecycles.standing != GONE), []
    if len(rows) > MOST_DEALS:
        notes.append(f"These figures are of a random {MOST_DEALS:,} of the {len(rows):,} deals.")
        checksums = list(map(crc32, state.deals.ids.take(rows).to_bytes()))
        rows = np.sort(rows[np.argsort(checksums)[:MOST_DEALS]])

    def judge(scores: WeeklyScores) -> _Judgement:
        return _Judgement(config, scoring, past, scores, end)

    if isinstance(history, Published):
        return judge(weekly_scores.published(history, state, rows, times, clock)).report(
            "published", notes
        )
    models = weekly_scores.served_models(config)
    judgement = judge(weekly_scores.recomputed(config, scoring, models, rows, times, end))
    if caution := past.caution(list(model.card.columns), False):
        notes.append(f"{caution} That flatters the model, also against the seller.")
    if judgement.verdicts or not (older := weekly_scores.backtest_model(config, scoring, end)):
        notes += [
            "These scores were recomputed from the exports, not published. A model is judged only "
            "on the weeks after the last outcome that it learnt from.",
            *["Without a [[history]], few past scores can be recomputed."] * (not config.history),
        ]
        return judgement.report("recomputed", notes)
    notes.append(
        f"Model {model.id} learnt from these deals' outcomes, so its own scores of them would "
        "prove nothing. These are by a model of the same fields that learnt only what was known "
        f"on {time_at(older.knew_until).date()}, and was never trained again."
    )
    scores = weekly_scores.recomputed(config, scoring, [older], rows, times, end)
    scores = scores._replace(model=scores.model.map(lambda _: "back-test"))
    return judge(scores).report("backtest", notes)


class _Judgement:
    def __init__(
        self, config: Config, scoring: Scoring, past: Past, scores: WeeklyScores, end: float
    ) -> None:
        self._config, self._scoring, self._lives = config, scoring, past.lifecycles
        lives, self._today = past.lifecycles, end // DAY
        closed, given_up = DAY * lives.closed, DAY * (lives.opened + lives.abandoned_after)
        ended = lives.ended & ~(closed >= end)
        self._scores = scores = scores.take(~(scores.time > given_up[scores.deal]))
        results = np.select(
            [ended[scores.deal], given_up[scores.deal] < end, np.isnan(scores.latest)],
            [lives.won[scores.deal], 0, scores.probability],
            scores.latest,
        )
        seller = as_shares(scores.seller, in_percent(scores.seller))
        self._results = Results(scores.deal, scores.probability, seller, results)
        weeks = np.unique(scores.time, return_inverse=True)[1]
        shares = np.bincount(weeks, self._results.settled) / np.bincount(weeks)
        self._judged: Flags = shares[weeks] >= SETTLED
        self._models = list(self._groups(scores.model, self._judged, scores.time))
        self._recent = [self._figures(name, self._last_weeks(own)) for name, own in self._models]
        self.verdicts = [it for it in self._recent if it.verdict != "too early"]

    def report(self, source: Source, notes: list[str]) -> Accuracy:
        scores, judged = self._scores, self._judged
        newest = self.verdicts[-1] if self.verdicts else None
        report = Accuracy(
            source=source,
            verdict=newest.verdict if newest else "too early",
            summary=self._summary(newest, source),
            notes=[*notes, *self._method()],
            by_month=list(self._months()),
        )
        if judged.any():
            grades = Categorical(list("ABCD"), grades_of(scores.probability, self._config.scoring))
            report.overall = self._figures("All", judged)
            report.by_grade = self._table(grades, -scores.probability)
            report.by_stage = self._table(scores.stage, scores.probability)
            report.by_segment = dict(self._segments())
            report.by_model = [
                self._figures(name, own).model_copy(
                    update={"verdict": recent.verdict, "findings": recent.findings}
                )
                for (name, own), recent in zip(self._models, self._recent, strict=True)
            ]
        return report

    def _summary(self, newest: Figures | None, source: Source) -> str:
        if not newest:
            return "It is too early to tell: too few of the deals that were scored have closed."
        name = "The back-test's model" if source == "backtest" else f"Model {newest.name}"
        is_old = source != "backtest" and newest.name != self._scoring.model.id
        later = f" Model {self._scoring.model.id}, now in service, is too new to judge." * is_old
        if newest.verdict == "stale":
            remedy = " Train again." * (source != "backtest" and not is_old)
            return f"{name} has gone stale. {newest.findings[0]}{remedy}{later}"
        return (
            f"{name} holds up: in the last weeks that can be judged its scores said "
            f"{newest.predicted:.0%}, and {newest.actual:.0%} were won ({newest.deals:,} deals)."
            + later
        )

    def _method(self) -> Iterator[str]:
        yield (
            "Each open deal's score counts once a week. A week is judged once half of its deals "
            "have closed, and a deal that is still open counts as its latest score."
        )
        if (age := self._lives.abandoned_after) < np.inf:
            yield f"A deal that is open for over {age:,.0f} days counts as lost, as in training."

    def _months(self) -> Iterator[Figures]:
        time = self._scores.time
        months, codes = np.unique(time.astype("M8[s]").astype("M8[M]"), return_inverse=True)
        for code, month in enumerate(map(str, months)):
            if (judged := (codes == code) & self._judged).any():
                yield self._figures(month, judged)
            else:
                early = {"verdict": "too early", "findings": []}
                yield self._figures(month, codes == code).model_copy(update=early)

    def _segments(self) -> Iterator[tuple[str, list[Figures]]]:
        """By the values that the deals have now, but for the fields that closing gives away."""
        state, leaks = self._scoring.state, self._scoring.model.card.evidence.get("leaks", {})
        columns = [it for it in offered_columns(state.schema) if names_segment(it)]
        rows, places = np.unique(self._scores.deal, return_inverse=True)
        found = features(state, Deals.of(state, rows, self._today), columns)
        for column, values in zip(columns, found, strict=True):
            assert isinstance(values, Categorical)
            if column.source not in leaks and 1 < len(values.only().values) <= MAX_SEGMENTS:
                yield column.source, self._table(values[places], self._scores.probability)

    def _table(self, by: Categorical, order: Floats) -> list[Figures]:
        return [self._figures(*group) for group in self._groups(by, self._judged, order)]

    def _groups(self, by: Categorical, rows: Flags, order: Floats) -> list[tuple[str, Flags]]:
        """In the order of their mean `order`. Spellings of one name count as one."""
        spelt = {casefold(it or ""): it or "(none)" for it in by.values}
        names = Categorical.of(spelt[casefold(it or "")] for it in by.values)
        codes = names.codes[by.codes]
        groups = [(name, rows & (codes == code)) for code, name in enumerate(names.values)]
        return sorted((it for it in groups if it[1].any()), key=lambda it: order[it[1]].mean())

    def _last_weeks(self, rows: Flags) -> Flags:
        time = self._scores.time
        return np.array(rows & (time > time[rows].max() - RECENT_WEEKS * WEEK))

    def _figures(self, name: str, rows: Flags) -> Figures:
        return self._results.take(rows).figures(name, self._config.scoring)
