"""Deals in, scores out: the one path that the stream, the commands and the API all take."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from oppscore.crm.records import Record
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.store import Store
from oppscore.features.facts import Batch, Facts
from oppscore.scoring.advice import Adviser
from oppscore.scoring.model import Model
from oppscore.scoring.neighbours import Neighbours
from oppscore.scoring.score import Status
from oppscore.scoring.settings import ScoringSettings

# A `Score` under construction. Building the pydantic model would cost more than the trees do.
Draft = dict[str, Any]


def status_of(deal: Record, schema: Schema) -> Status | None:
    """None for a deleted deal."""
    if deal.whole is None:
        return "incomplete"
    return None if deal.deleted else schema.outcome.of(deal.fields) or "scored"


class Scorer:
    def __init__(self, model: Model, store: Store, settings: ScoringSettings) -> None:
        model.check(store.schema)
        self.model, self._store, self._settings = model, store, settings
        # Today's rates, not those of the day of training: a currency may have been added since.
        self._schema = model.card.crm.model_copy(
            update={"rates": model.card.crm.rates | store.schema.rates}
        )
        self._grades = [
            "DCBA"[sum(score >= lowest for lowest in settings.grades)] for score in range(101)
        ]

    def batch(self, ids: Sequence[str], deals: Sequence[Record], today: int) -> Batch:
        return Batch(self._schema, self._store, ids, deals, today)

    def score(self, ids: Sequence[str], deals: Sequence[Record], today: int) -> list[Draft]:
        """Score deals as if each were open."""
        batch, model, grades = self.batch(ids, deals, today), self.model, self._grades
        facts = batch.facts(model.card.columns)
        probabilities, sides = model.predict_with_drivers(facts, len(ids), self._settings.drivers)
        amount = self._schema.roles.amount
        amounts = batch.values(DEAL, amount) if amount else [None] * len(ids)
        drafts: list[Draft] = [
            {
                "opportunity_id": id,
                "status": "scored",
                "probability": probability,
                "score": (score := round(probability * 100)),
                "grade": grades[score],
                "trend": "new",
                "positive": positive,
                "negative": negative,
                "missing": missing,
                "stale": deal.gap is not None,
                "model": model.id,
                "amount": value,
            }
            for id, deal, probability, positive, negative, missing, value in zip(
                ids,
                deals,
                probabilities,
                sides[::2],
                sides[1::2],
                batch.missing(),
                amounts,
                strict=True,
            )
        ]
        if self._settings.recommendations:
            for draft, deal in zip(drafts, deals, strict=True):
                advice = self.recommend(draft["opportunity_id"], deal, today)
                draft["recommendations"] = advice[: self._settings.recommendations]
        return drafts

    def recommend(self, id: str, deal: Record, today: int) -> list[dict[str, Any]]:
        """The single changes in the seller's hands that raise the score most, best first."""

        def read(versions: list[Record]) -> Facts:
            return self.batch([id] * len(versions), versions, today).facts(self.model.card.columns)

        return self._adviser.recommend(deal, read, today)

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.model)

    @cached_property
    def _adviser(self) -> Adviser:
        return Adviser(self.model, self.neighbours, self._store.schema)

    def unscored(self, id: str, deal: Record, status: Status) -> Draft:
        return {
            "opportunity_id": id,
            "status": status,
            "probability": None,
            "score": None,
            "grade": None,
            "trend": None,
            "positive": [],
            "negative": [],
            "missing": [],
            "stale": deal.gap is not None,
            "model": self.model.id,
            "amount": None,
        }
