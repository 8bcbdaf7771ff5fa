"""A deal's past scores: as they were published, or recomputed from the exports."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, Protocol

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field, PrivateAttr

from oppscore.app.published import PublishedScores
from oppscore.app.recomputed import open_then, past_scores
from oppscore.app.scoring import Scoring
from oppscore.config import Config
from oppscore.crm.arrays import Floats
from oppscore.crm.ids import long_salesforce_id
from oppscore.crm.schema import DEAL
from oppscore.crm.values import DAY, day_of
from oppscore.jobs.score_files import ID
from oppscore.scoring.score import Score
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


class ScoreHistory(Protocol):
    recomputed: bool

    def of(self, id: str, *, drivers: bool = True) -> DealHistory:
        """Without `drivers`, the scores may lack them, and come sooner."""

    def week_ago(self, ids: Sequence[str], now: datetime) -> Floats:
        """Each deal's probability at the end of the day a week ago, or NaN if it had none."""


class Published(PublishedScores):
    recomputed = False

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._config = config
        self._week: tuple[float, pa.Table | None] = (-np.inf, None)

    def of(self, id: str, *, drivers: bool = True) -> DealHistory:
        id = long_salesforce_id(id.strip()) if self._config.crm == "salesforce" else id.strip()
        is_off = not self._config.stream.history_days
        notes = ["New scores are not kept, since stream.history_days is 0."] * is_off
        return DealHistory.of(id, self.messages(id), notes, recomputed=False)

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
        self._scorers: dict[bool, Scorer] = {}

    def of(self, id: str, *, drivers: bool = True) -> DealHistory:
        deal, scorer = self._scoring.stored(id, self._as_of), self._scorer(drivers)
        past, model = self._scoring.past, self._scoring.model
        scores = past_scores(scorer, past, deal.deals, deal.now, self._config.scoring)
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
        return DealHistory.of(deal.ids[0], scores, notes, recomputed=True)

    def week_ago(self, ids: Sequence[str], now: datetime) -> Floats:
        rows, found = self._scoring.state.deals.find(ids), np.full(len(ids), np.nan)
        held, past, then = np.flatnonzero(rows >= 0), self._scoring.past, _week_ago(now)
        # A row with no date cannot tell how its deal stood, and would seem not to have moved.
        held = held[~past.at(rows[held], then).hindsight]
        places, deals = open_then(scorer := self._scorer(False), past, rows[held], then)
        found[held[places]] = scorer.probabilities(deals)
        return found

    def _scorer(self, drivers: bool) -> Scorer:
        if drivers not in self._scorers:
            fewer = {"recommendations": 0, "drivers": drivers * self._config.scoring.drivers}
            settings = self._config.scoring.model_copy(update=fewer)
            self._scorers[drivers] = Scorer(self._scoring.model, self._scoring.state, settings)
        return self._scorers[drivers]


def why(score: PastScore) -> str:
    """What set a score off, in words."""
    match score.cause:
        case None:
            return "Deleted or merged" if score.status == "deleted" else ""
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
