"""A deal's past scores: as they were published, or recomputed from the exports."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from operator import attrgetter
from typing import Literal, NamedTuple, Protocol

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field, PrivateAttr

from oppscore.app.published import PublishedScores
from oppscore.app.recomputed import PastScores, Point, open_then
from oppscore.app.scoring import Scoring, Selection
from oppscore.config import Config
from oppscore.crm.arrays import Floats
from oppscore.crm.ids import long_salesforce_id
from oppscore.crm.schema import DEAL
from oppscore.crm.values import DAY, day_of
from oppscore.features.builder import FeatureValues
from oppscore.jobs.score_files import ID
from oppscore.scoring.score import Cause, Score
from oppscore.scoring.scorer import Scorer
from oppscore.scoring.trend import TREND_DAYS


class PastScore(Score):
    """A score, or with the status `deleted`, the end of a deal that was deleted or merged."""

    status: Literal["scored", "won", "lost", "incomplete", "deleted"]  # type: ignore[assignment]


class DealHistory(BaseModel):
    opportunity_id: str
    recomputed: bool = Field(description="They come from the exports, and were never published.")
    notes: list[str] = Field(description="What a reader must know about them.")
    scores: list[PastScore] = Field(description="Oldest first.")
    _messages: list[bytes] = PrivateAttr()

    @classmethod
    def of(
        cls, id: str, messages: list[bytes], notes: list[str], *, recomputed: bool
    ) -> "DealHistory":
        scores = list(map(PastScore.model_validate_json, messages))
        history = cls(opportunity_id=id, recomputed=recomputed, notes=notes, scores=scores)
        history._messages = messages
        return history

    def dump(self) -> bytes:
        """As JSON, with each score's own bytes."""
        scores = list(map(orjson.Fragment, self._messages))
        return orjson.dumps(self.model_dump(exclude={"scores"}) | {"scores": scores})


class Curve(NamedTuple):
    """A history for a chart. With no drivers, it is quicker to recompute."""

    points: list[Point]
    notes: list[str]
    recomputed: bool
    features: FeatureValues | None = None  # The deal's now, if they were built on the way.


class ScoreHistory(Protocol):
    recomputed: bool

    def of(self, id: str) -> DealHistory: ...

    def curve(self, id: str) -> Curve: ...

    def week_ago(self, ids: Sequence[str], now: datetime) -> Floats:
        """Each deal's probability at the end of the day a week ago, or NaN if it had none."""


class Published(PublishedScores):
    recomputed = False

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._config = config
        self._week: tuple[float, pa.Table | None] = (-np.inf, None)

    def of(self, id: str) -> DealHistory:
        id = long_salesforce_id(id.strip()) if self._config.crm == "salesforce" else id.strip()
        is_off = not self._config.stream.history_days
        notes = ["New scores are not kept, since stream.history_days is 0."] * is_off
        return DealHistory.of(id, self.messages(id), notes, recomputed=False)

    def curve(self, id: str) -> Curve:
        history, parts = self.of(id), attrgetter(*Point._fields)
        return Curve([Point(*parts(it)) for it in history.scores], history.notes, recomputed=False)

    def week_ago(self, ids: Sequence[str], now: datetime) -> Floats:
        end, (known, scores) = _week_ago(now), self._week
        if known != end or scores is None:
            self._week = waiting = (end, None)
            scores = self.last_before(np.array([end]), ["probability"])
            if self._week is waiting:  # No score of that time has come meanwhile.
                self._week = end, scores
        places = pc.index_in(pa.array(ids, pa.string()), scores[ID].combine_chunks())
        return np.array(scores["probability"].take(places).to_numpy(), float)

    def _arrived(self, as_of: float) -> None:
        if as_of < self._week[0]:
            self._week = (-np.inf, None)


class Recomputed:
    """By the model that `scoring` has. With `as_of`, only what was known by then is used."""

    recomputed = True

    def __init__(self, config: Config, scoring: Scoring, as_of: datetime | None = None) -> None:
        self._config, self._scoring, self._as_of = config, scoring, as_of

    def of(self, id: str) -> DealHistory:
        deal = self._scoring.stored(id, self._as_of)
        scores = self._past_scores(deal).scores(self._config.scoring)
        return DealHistory.of(deal.ids[0], scores, self._notes(deal), recomputed=True)

    def curve(self, id: str) -> Curve:
        found = self._past_scores(deal := self._scoring.stored(id, self._as_of))
        return Curve(found.points(self._config.scoring), self._notes(deal), True, found.features)

    def _past_scores(self, deal: Selection) -> PastScores:
        return PastScores(self._scorer, self._scoring.past, deal.deals, deal.now)

    def _notes(self, deal: Selection) -> list[str]:
        past, model = self._scoring.past, self._scoring.model
        notes = [
            f"These scores were never published. Model {model.id} recomputed them from the "
            "exports, and it may have learnt from what happened later."
        ]
        undated = past.at(deal.deals.rows, deal.now.timestamp()).hindsight[0]
        notes += filter(None, [past.caution(list(model.card.columns), bool(undated))])
        if not self._config.history:
            notes.append(
                "There is no [[history]], so nothing before the deal's last edit is known."
            )
        return notes

    def week_ago(self, ids: Sequence[str], now: datetime) -> Floats:
        rows, found = self._scoring.state.deals.find(ids), np.full(len(ids), np.nan)
        held, past, then = np.flatnonzero(rows >= 0), self._scoring.past, _week_ago(now)
        # A row with no date cannot tell how its deal stood, and would seem not to have moved.
        held = held[~past.at(rows[held], then).hindsight]
        places, deals = open_then(self._scorer, past, rows[held], then)
        found[held[places]] = self._scorer.probabilities(deals)
        return found

    @cached_property
    def _scorer(self) -> Scorer:
        settings = self._config.scoring.model_copy(update={"recommendations": 0})
        return Scorer(self._scoring.model, self._scoring.state, settings)


def why(cause: Cause | None, status: str) -> str:
    """What set a score off, in words."""
    match cause:
        case None:
            return "Deleted or merged" if status == "deleted" else ""
        case cause if cause.kind == "edit":
            return f"{', '.join(cause.fields) or 'The deal'} changed"
        case cause if cause.table == DEAL:
            return "Another deal of its account or owner closed or reopened"
        case cause if cause.kind == "related":
            return f"{cause.table or 'A related record'} changed"
        case cause:
            return {"new": "First score", "time": "Time passed", "model": "New model"}[cause.kind]


def _week_ago(now: datetime) -> float:
    return (day_of(now) - TREND_DAYS + 1) * DAY
