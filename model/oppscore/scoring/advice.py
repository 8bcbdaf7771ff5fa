"""Recommendations: single changes, to values that similar deals really have, that raise a score."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oppscore.crm.records import Record
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.values import DAY, casefold
from oppscore.features.facts import Facts
from oppscore.features.phrases import phrase
from oppscore.scoring.model import Model
from oppscore.scoring.neighbours import Neighbours

MIN_GAIN = 0.02  # Below this, a gain is as likely the model's noise as anything in the deal.
MIN_SHARE = 0.05  # Of similar deals must have a value for it to be advised.
QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)  # Of similar deals' numbers, the ones that are tried.


class Adviser:
    def __init__(self, model: Model, neighbours: Neighbours, schema: Schema) -> None:
        self._model, self._neighbours, self._schema = model, neighbours, schema
        actionable = {name for name, field in schema.deal.fields.items() if field.actionable}
        self._levers = [
            index
            for index, column in enumerate(model.card.columns)
            if (column.table, column.measure) == (DEAL, "value")
            and column.kind in ("number", "category")
            and column.field in actionable
        ]
        # Deals are similar in what the seller cannot change.
        self._context = [i for i, c in enumerate(model.card.columns) if c.source not in actionable]

    def recommend(
        self, deal: Record, read: Callable[[list[Record]], Facts], today: int
    ) -> list[dict[str, Any]]:
        if not self._levers:
            return []
        model, columns = self._model, self._model.card.columns
        similar = self._neighbours.nearest(model.encoder.encode(read([deal]), 1), self._context)
        options = list(self._options(deal, similar))
        versions = [
            deal.edited(DEAL, {columns[index].field: value}, today * DAY, self._schema.tracked)
            for index, value in options
        ]
        facts = read([*versions, deal])
        probabilities = model.probabilities(model.encoder.encode(facts, len(options) + 1))[:, -1]
        gains = probabilities[:-1] - probabilities[-1]
        best: dict[int, dict[str, Any]] = {}
        for place in np.argsort(-gains, kind="stable")[: np.count_nonzero(gains >= MIN_GAIN)]:
            index, value = options[place]
            words, points = phrase(columns[index], facts[index][place]), round(100 * gains[place])
            advice = {
                "field": columns[index].field,
                "value": value,
                "gain": round(float(gains[place]), 4),
                "text": f"Similar deals with “{words}” score {points} points higher",
            }
            best.setdefault(index, advice)
        return list(best.values())

    def _options(self, deal: Record, similar: NDArray[np.bool_]) -> Iterator[tuple[int, Any]]:
        for index in self._levers:
            column, values = (
                self._model.card.columns[index],
                self._neighbours.values(index, similar),
            )
            if len(values) < max(3, MIN_SHARE * similar.sum()):
                continue
            if column.kind == "number":
                usual = values[[round(share * (len(values) - 1)) for share in QUANTILES]]
                rate = self._rate(deal, column.field)
                yield from ((index, float(f"{v / rate:.6g}")) for v in np.unique(usual))
            else:
                counts = np.bincount(values.astype(int))[: len(column.categories)]
                common = np.flatnonzero(counts >= max(3, MIN_SHARE * len(values)))
                yield from ((index, column.categories[code]) for code in common)

    def _rate(self, deal: Record, field: str) -> float:
        """The sample's money is in the reporting currency, and advice is in the deal's."""
        table = self._schema.deal
        code = (
            deal.fields.get(table.currency or "") if table.fields[field].type == "money" else None
        )
        return next(
            (r for c, r in self._schema.rates.items() if casefold(c) == casefold(str(code))), 1.0
        )
