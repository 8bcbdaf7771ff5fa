"""Recommendations: single changes, to values that similar deals really have, that raise a score."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oppscore.crm.schema import DEAL
from oppscore.crm.state import State
from oppscore.crm.values import casefold
from oppscore.features.builder import Deals, FeatureBuilder, FeatureValues, fields_read
from oppscore.features.encoder import Rows
from oppscore.features.what_if import edited
from oppscore.scoring.model import Model
from oppscore.scoring.neighbours import Neighbours

MIN_GAIN = 0.02  # Below this, a gain is as likely the model's noise as anything in the deal.
MIN_SHARE = 0.05  # Of similar deals must have a value for it to be advised.
QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)  # Of similar deals' numbers, the ones that are tried.


class Adviser:
    def __init__(self, model: Model, neighbours: Neighbours, state: State) -> None:
        self._model, self._neighbours, self._state = model, neighbours, state
        schema = state.schema
        actionable = {name for name, field in schema.deal.fields.items() if field.actionable}
        self._levers = [
            index
            for index, column in enumerate(model.card.columns)
            if (column.table, column.measure) == (DEAL, "value")
            and column.kind in ("number", "category")
            and column.field in actionable
            and not column.unquoted
        ]
        # Deals are similar in what the seller cannot change.
        self._context = np.flatnonzero([it.source not in actionable for it in model.card.columns])
        # A column moves with the fields that it reads, or with any that leads to records or rates.
        far = {schema.deal.currency, *schema.parties, *(it.field for it in schema.joins.values())}
        levers = {model.card.columns[index].field for index in self._levers}
        self._moved = {
            index: column
            for index, column in enumerate(model.card.columns)
            if levers & far
            or column.reads_history
            or (column.table == DEAL and column.field in levers)
        }
        self._fields = fields_read(schema, self._moved.values())

    def recommend(self, deal: Deals, found: FeatureValues, row: Rows) -> list[dict[str, Any]]:
        """The single changes in the seller's hands that raise one deal's score most, best first.
        `row` is its features, encoded."""
        if not self._levers:
            return []
        model, columns, state = self._model, self._model.card.columns, self._state
        options = list(self._options(deal, self._neighbours.nearest(row, self._context)))
        if not options:
            return []
        edits = [{columns[index].field: value} for index, value in options] + [{}]
        copies = np.zeros(len(edits), np.int64)
        versions = FeatureBuilder(state, edited(deal.take(copies), edits), self._fields)
        moved = dict(zip(self._moved, versions.features([*self._moved.values()]), strict=True))
        values = [moved[at] if at in moved else own[copies] for at, own in enumerate(found)]
        probabilities = model.rank(model.encoder.encode(values, len(edits)), 0).probabilities
        gains = probabilities[:-1] - probabilities[-1]
        best: dict[int, dict[str, Any]] = {}
        for place in np.argsort(-gains, kind="stable")[: np.count_nonzero(gains >= MIN_GAIN)]:
            index, value = options[place]
            words = columns[index].phrase(values[index][place : place + 1].tolist()[0])
            points = round(100 * gains[place])
            advice = {
                "field": columns[index].field,
                "value": value,
                "gain": round(float(gains[place]), 4),
                "text": f"Similar deals with “{words}” score {points} points higher",
            }
            best.setdefault(index, advice)
        return list(best.values())

    def _options(self, deal: Deals, similar: NDArray[np.bool_]) -> Iterator[tuple[int, Any]]:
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

    def _rate(self, deal: Deals, field: str) -> float:
        """The sample's money is in the reporting currency, and advice is in the deal's."""
        schema = self._state.schema
        if not (currency := schema.deal.currency) or schema.deal.fields[field].type != "money":
            return 1.0
        (code,) = deal.table.read(deal.rows, [currency], deal.before).column(currency).tolist()
        return next((r for c, r in schema.rates.items() if casefold(c) == casefold(str(code))), 1.0)
