"""Deals in, scores out: the one path that the stream, the commands and the API all take."""

from collections import Counter
from functools import cached_property

import numpy as np

from oppscore.crm.arrays import Floats, Indexes
from oppscore.crm.notes import UNITS
from oppscore.crm.schema import DEAL
from oppscore.crm.state import INCOMPLETE, LOST, OPEN, WON, State
from oppscore.features.builder import Deals, FeatureBuilder, FeatureValues, fields_read
from oppscore.scoring.advice import Adviser
from oppscore.scoring.messages import Drafts, ScoreWriter, units
from oppscore.scoring.model import Model
from oppscore.scoring.neighbours import Neighbours
from oppscore.scoring.settings import ScoringSettings
from oppscore.scoring.stages import KnownStages

# Deals scored together: enough to share a batch's fixed cost of a few milliseconds.
CHUNK = 10_000

_UNSCORED = {INCOMPLETE: "incomplete", WON: "won", LOST: "lost"}


def grades_of(probabilities: Floats, settings: ScoringSettings) -> Indexes:
    """0 for A, to 3 for D."""
    grades: Indexes = (np.rint(100 * probabilities)[:, None] < settings.grades).sum(axis=1)
    return grades


class Scorer:
    def __init__(self, model: Model, state: State, settings: ScoringSettings) -> None:
        schema = state.schema
        model.check(schema)
        self.model, self.state, self._settings = model, state, settings
        self.missing: Counter[str] = Counter()  # Scorings of a deal with no record in a table.
        beside = [join for join in schema.joins.values() if join.parent == DEAL]
        self._tables = [join.table for join in beside]
        shown = [join.field for join in beside if not join.backward] + [schema.roles.amount]
        self._stages = KnownStages(model, schema)
        shown += self._stages.fields
        self.fields = fields_read(schema, model.card.columns, ((DEAL, n) for n in shown if n))
        self._writer = ScoreWriter(model, settings, self._tables)

    def score(self, deals: Deals, ids: list[str], features: FeatureValues | None = None) -> Drafts:
        """A draft for each deal. None of them may be gone. `features` are the open ones', if
        those are at hand."""
        records = deals.table.read(deals.rows, self.state.schema.outcome.fields, deals.before)
        standing, drafts = self.state.standing(records), self._writer.blank(ids)
        stale = ~np.isnan(records.summaries["gap_at"])
        for code, status in _UNSCORED.items():
            if (places := np.flatnonzero(standing == code)).size:
                self._writer.write_unscored(drafts, places, status, stale[places])
        if (places := np.flatnonzero(standing == OPEN)).size:
            self._score_open(deals.take(places), drafts, places, features)
        return drafts

    def features(self, deals: Deals) -> FeatureValues:
        return FeatureBuilder(self.state, deals, self.fields).features(self.model.card.columns)

    def units(self, features: FeatureValues, size: int) -> Indexes:
        """Probabilities as scores give them, in `UNITS`."""
        return units(self.model.rank(self.model.encoder.encode(features, size), 0).probabilities)

    def probabilities(self, deals: Deals) -> Floats:
        """Of open deals, as their scores give them."""
        found = np.empty(len(deals.rows))
        for start in range(0, len(found), CHUNK):
            some = deals.take(own := slice(start, start + CHUNK))
            found[own] = self.units(self.features(some), len(some.rows)) / UNITS
        return found

    def _score_open(
        self, deals: Deals, drafts: Drafts, places: Indexes, features: FeatureValues | None
    ) -> None:
        model, builder = self.model, FeatureBuilder(self.state, deals, self.fields)
        features = drafts.features = features or builder.features(model.card.columns)
        rows = model.encoder.encode(features, len(places))
        ranking = model.rank(rows, self._settings.drivers)
        lacks = [~builder.has(table) for table in self._tables]
        self.missing.update(dict(zip(self._tables, map(np.count_nonzero, lacks), strict=True)))
        flags = np.column_stack([*lacks, ~np.isnan(builder.records.summaries["gap_at"])])
        amount = self.state.schema.roles.amount
        amounts = builder.numbers(DEAL, amount) if amount else np.full(len(places), np.nan)
        self._writer.write_scored(drafts, places, ranking, features, deals.today, flags, amounts)
        for stage, own in self._stages.unknown(builder.records):
            self._writer.write_unknown_stage(drafts, places[own], stage)
        for deal, place in enumerate(places if self._settings.recommendations else ()):
            one = slice(deal, deal + 1)
            found, row = [values[one] for values in features], rows.take(np.array([deal]))
            advice = self.adviser.recommend(deals.take(one), found, row)
            self._writer.write_advice(drafts, place, advice[: self._settings.recommendations])

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.model)

    @cached_property
    def adviser(self) -> Adviser:
        return Adviser(self.model, self.neighbours, self.state)
