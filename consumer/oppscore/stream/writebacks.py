"""Keeps each deal's record in the CRM true, the most important first, within a daily budget.

A deal's note says what was last written. So the queue need not be stored: the sweep that follows
a restore finds again every record that differs.
"""

from datetime import datetime
from itertools import compress
from math import log1p
from typing import Any, NamedTuple

import numpy as np
import orjson

from oppscore.crm.arrays import Flags, Floats, Indexes, grow
from oppscore.crm.notes import WITHDRAWN
from oppscore.crm.schema import DEAL
from oppscore.crm.state import State
from oppscore.crm.values import day_of
from oppscore.features.builder import Deals
from oppscore.scoring import writeback
from oppscore.scoring.messages import NO_CAUSE
from oppscore.scoring.model import Model
from oppscore.scoring.scorer import CHUNK, Scorer
from oppscore.scoring.settings import ScoringSettings, WritebackSettings
from oppscore.scoring.trend import current_trends
from oppscore.stream.archive import Owns
from oppscore.stream.budget import Budget
from oppscore.stream.changelog import Changelog
from oppscore.stream.results import Results
from oppscore.transport.partitioner import Partitioner

_URGENT = 1000  # Ranks from here up. A deal that needs no write has the rank 0.
_QUEUED = np.dtype([("rank", np.float64), ("partition", np.int64)])


class _Record(NamedTuple):
    values: dict[str, Any]  # By part.
    digest: int
    worth: float  # The amount times the probability.


class Writebacks:
    def __init__(
        self,
        state: State,
        changelog: Changelog,
        scoring: ScoringSettings,
        settings: WritebackSettings,
    ) -> None:
        self._state, self._changelog, self._settings = state, changelog, settings
        self._scoring = scoring.for_writeback()
        self._reviewed: dict[int, _Record] = {}  # By row, those of this batch that are due.
        self.own(lambda ids: np.ones(len(ids), bool), Partitioner(1))

    @property
    def waiting(self) -> dict[str, int]:
        return dict(zip(("minor", "urgent"), self._counts.sum(axis=1).tolist(), strict=True))

    def use(self, model: Model) -> None:
        self._scorer = Scorer(model, self._state, self._scoring)

    def own(self, owns: Owns, partitioner: Partitioner) -> None:
        self._owns, self._partitioner = owns, partitioner
        self._budget = Budget(self._settings.daily_budget, partitioner.partitions)
        self._queue = np.zeros(0, _QUEUED)  # By row.
        self._counts = np.zeros((2, partitioner.partitions), np.int64)  # Minor, then urgent.

    def recount(self, today: int) -> None:
        notes, rows = self._state.deals.notes, self._state.deals.rows()
        rows = rows[notes["written_day"][rows] == today]
        self._budget.recount(self._partitions(rows), notes["writes"][rows])

    def review(self, rows: Indexes, now: datetime) -> None:
        """Queue those of these deals, just scored, whose record in the CRM is no longer true."""
        notes, ranks = self._state.deals.notes.take(rows), np.zeros(len(rows))
        in_crm = (notes["written"] > 0) | (notes["written_digest"] > WITHDRAWN)
        places = np.flatnonzero(in_crm | (notes["probability"] > 0))
        written = notes[["written", "written_digest", "written_day"]][places].tolist()
        today = day_of(now)
        for place, record, (score, digest, day) in zip(
            places.tolist(), self._records(rows[places], now), written, strict=True
        ):
            ranks[place] = self._rank(record, score - 1 if score else None, digest, today - day)
            if ranks[place]:
                self._reviewed[int(rows[place])] = record
        self._enqueue(rows, ranks)

    def withdraw(self, rows: Indexes, results: Results) -> None:
        """Take the records of deals that are gone off the topic. That is no write to the CRM."""
        if not len(rows):
            return
        deals = self._state.deals
        self._enqueue(rows, np.zeros(len(rows)))
        rows = rows[deals.notes["written_digest"][rows] != WITHDRAWN]
        own = self._owns(ids := deals.ids_of(rows))
        results.writebacks += [(id, None) for id in compress(ids, own)]
        deals.notes["written"][rows[own]] = 0
        deals.notes["written_digest"][rows[own]] = WITHDRAWN
        self._changelog.touch(DEAL, rows[own])

    def needs(self, rows: Indexes, today: int) -> Flags:
        """These deals must stay in memory: each awaits a write, or counts towards today's."""
        grow(self._queue, self._state.deals.ids.size)
        is_counted = self._state.deals.notes["written_day"][rows] == today
        return np.array(is_counted | (self._queue["rank"][rows] > 0))

    def release(self, now: datetime, unreviewed: int, results: Results) -> None:
        """Write what the budget allows. Deals that wait for a rescore are `unreviewed`: any of them
        may turn out more important, so room is kept for each."""
        records, self._reviewed, room = self._reviewed, {}, self._budget.room(now)
        if unreviewed:
            minor, urgent = room
            minor[:] = 0
            urgent -= unreviewed
        if not ((room > 0) & (self._counts > 0)).any():
            return
        rows, deals, today = self._most_important(room), self._state.deals, day_of(now)
        earlier = rows[[row not in records for row in rows.tolist()]]
        records.update(zip(earlier.tolist(), self._records(earlier, now), strict=True))
        chosen, ids = [records[row] for row in rows.tolist()], deals.ids_of(rows)
        results.writebacks += [
            (id, writeback.message(it.values, self._settings))
            for id, it in zip(ids, chosen, strict=True)
        ]
        notes = deals.notes.take(rows)
        notes["written"] = [0 if (n := it.values["score"]) is None else n + 1 for it in chosen]
        notes["written_digest"] = [it.digest for it in chosen]
        notes["writes"] = (notes["writes"] * (notes["written_day"] == today)).clip(max=65_534) + 1
        notes["written_day"] = today
        deals.notes.put(rows, notes)
        self._budget.spend(self._queue["partition"][rows])
        self._enqueue(rows, np.zeros(len(rows)))
        self._changelog.touch(DEAL, rows)
        self._changelog.save(DEAL, rows, ids, results.state)

    def _rank(self, record: _Record, written: int | None, digest: int, age: int) -> float:
        """Urgent writes go by the size of the move, and minor ones by the days since the last
        write. Of equals, the deal that is worth more goes first."""
        score: int | None = record.values["score"]
        least, grade = self._settings.min_points, self._scoring.grade
        worth = log1p(record.worth) / 100  # Under 1.
        if score is None or written is None:
            if score != written:
                return _URGENT + (101 if score is None else least) + worth
        elif abs(score - written) >= least or grade(score) != grade(written):
            return _URGENT + abs(score - written) + worth
        return 0 if record.digest == digest else min(max(age, 0) + 1, _URGENT - 1) + worth

    def _most_important(self, room: Indexes) -> Indexes:
        rows = np.flatnonzero(self._queue["rank"])
        ranks, partitions = self._queue["rank"][rows], self._queue["partition"][rows]
        limits = room[(ranks >= _URGENT) * 1, partitions]
        order = np.flatnonzero(limits > 0)
        order = order[np.lexsort((-ranks[order], partitions[order]))]
        ahead = np.arange(len(order)) - np.searchsorted(partitions[order], partitions[order])
        order = order[ahead < limits[order]]
        chosen: Indexes = rows[order[np.argsort(-ranks[order], kind="stable")]]
        return chosen[:CHUNK]

    def _enqueue(self, rows: Indexes, ranks: Floats) -> None:
        queue = self._queue
        grow(queue, self._state.deals.ids.size)
        new = rows[(queue["rank"][rows] == 0) & (ranks > 0)]
        queue["partition"][new] = self._partitions(new)
        for each, step in ((queue["rank"][rows], -1), (ranks, 1)):
            kinds = (each[each > 0] >= _URGENT) * 1
            np.add.at(self._counts, (kinds, queue["partition"][rows[each > 0]]), step)
        queue["rank"][rows] = ranks

    def _partitions(self, rows: Indexes) -> Indexes:
        return np.array(self._partitioner.of(self._state.deals.ids_of(rows)), np.int64)

    def _records(self, rows: Indexes, now: datetime) -> list[_Record]:
        if not len(rows):
            return []
        deals, today, least = self._state.deals, day_of(now), self._scoring.trend_points
        drafts = self._scorer.score(Deals.of(self._state, rows, today), deals.ids_of(rows))
        trends = current_trends(deals.notes.take(rows), drafts.probabilities, today, least)
        scores, _ = drafts.finish(trends, [now], np.full(len(rows), np.nan), [NO_CAUSE] * len(rows))
        return list(map(self._record, map(orjson.loads, scores)))

    def _record(self, score: dict[str, Any]) -> _Record:
        values, amount = writeback.parts(score), score["amount"]
        worth = (1 if amount is None else max(amount, 0)) * (score["probability"] or 0)
        return _Record(values, writeback.digest(values, self._settings), worth)
