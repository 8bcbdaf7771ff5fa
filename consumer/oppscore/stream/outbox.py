"""What is worth publishing about a deal, given what was last said about it."""

from datetime import datetime
from itertools import compress, repeat
from typing import NamedTuple
from zlib import crc32

import numpy as np

from oppscore.crm.arrays import Flags, Indexes
from oppscore.crm.notes import LAST_SCORE, NOTE, NOTHING, SCORE, TOMBSTONE, UNITS
from oppscore.crm.state import State
from oppscore.crm.values import DAY, day_of
from oppscore.features.builder import Deals
from oppscore.scoring.messages import Drafts
from oppscore.scoring.scorer import Scorer
from oppscore.scoring.settings import ScoringSettings
from oppscore.scoring.trend import follow_trends
from oppscore.stream import waiting
from oppscore.stream.causes import Causes, Triggers
from oppscore.stream.results import Messages


class Offered(NamedTuple):
    scores: Messages  # Those that are news.
    noted: Flags  # The deal's note has changed.


class Outbox:
    def __init__(self, state: State, scoring: ScoringSettings) -> None:
        self._deals, self._scoring = state.deals, scoring
        self._causes: Causes | None = None
        self.edition = 0  # It seeds each score's digest.

    def use(self, scorer: Scorer) -> None:
        self._model, self._causes = scorer.model.id, Causes(scorer, self._causes)

    def offer(self, deals: Deals, drafts: Drafts, triggers: Triggers, now: datetime) -> Offered:
        assert self._causes
        old, today, units = self._deals.notes.take(deals.rows), day_of(now), drafts.probabilities
        notes, before = old.copy(), old["probability"].astype(np.int64)
        # Records arrive in any order at first. A deal is no better for its account turning up.
        arrived = waiting.changes_of(triggers.reasons)[2] & ~triggers.fields.any(axis=1)
        trends, first = follow_trends(notes, units, arrived, today, self._scoring.trend_points)
        unpublished = old["published"] != SCORE
        first |= unpublished
        causes = self._causes.of(deals, units, old, first, triggers)
        moves = np.where(first | (units == 0) | (before == 0), np.nan, (units - before) / UNITS)
        scores, sizes = drafts.finish(trends, [now], moves, causes)

        parts = map(bytes.__getitem__, scores, map(slice, sizes.tolist()))
        digests = np.fromiter(map(crc32, parts, repeat(self.edition)), np.uint32, len(scores))
        news = (digests != old["digest"]) | (units != before) | unpublished
        said = SCORE, digests[news], today, self._model, units[news]
        for name, value in zip(NOTE.names or (), said, strict=False):
            notes[name][news] = value
        self._deals.notes.put(deals.rows, notes)
        raw = f"V{NOTE.itemsize}"
        published: Messages = list(compress(zip(drafts.ids, scores, strict=True), news.tolist()))
        return Offered(published, notes.view(raw) != old.view(raw))

    def retract(self, rows: Indexes, today: int) -> Indexes:
        """Those of these deals, all gone, that have yet to get their tombstone."""
        notes, tombstone = self._deals.notes, np.zeros(1, NOTE)
        tombstone["published"], tombstone["day"] = TOMBSTONE, today
        rows = rows.compress(notes["published"][rows] != TOMBSTONE)
        notes[LAST_SCORE][rows] = tombstone[LAST_SCORE]
        return rows

    def horizon(self, today: int) -> float:
        """What has been closed or deleted since before this time leaves memory."""
        return (today - self._scoring.horizon_days) * DAY

    def is_past_horizon(self, rows: Indexes, today: int) -> Flags:
        notes = self._deals.notes
        quiet: Flags = today - notes["day"][rows] > self._scoring.horizon_days
        quiet &= notes["published"][rows] != NOTHING
        return quiet
