"""One deal's past scores, worked out from the exports' history, with the cause of each move.

The deal is scored on both sides of each midnight and of each edit. So only one thing differs from
one reading to the next: the day, the deal, or the records that it uses.
"""

from datetime import datetime
from math import inf
from typing import NamedTuple

import numpy as np

from oppscore.app.past import Past
from oppscore.crm.arrays import Flags, Floats, Indexes
from oppscore.crm.categorical import Categorical, Indices
from oppscore.crm.cells import time_at
from oppscore.crm.notes import UNITS
from oppscore.crm.schema import DEAL
from oppscore.crm.state import GONE, INCOMPLETE, LOST, OPEN, WON
from oppscore.crm.table import Records
from oppscore.crm.values import DAY
from oppscore.features.activity import ACTIVITIES, tables_of
from oppscore.features.builder import Deals, FeatureValues
from oppscore.features.measures import TRACK_RECORDS
from oppscore.scoring import messages
from oppscore.scoring.score import Cause
from oppscore.scoring.scorer import Scorer
from oppscore.scoring.settings import ScoringSettings
from oppscore.scoring.trend import trends_in_turn

MAX_DAYS = 1100  # Of a deal's life, counted back from its end.
_NEW, _TIME = Cause(kind="new"), Cause(kind="time")
_STATUSES = {OPEN: "scored", WON: "won", LOST: "lost", INCOMPLETE: "incomplete", GONE: "deleted"}


class Point(NamedTuple):
    """What a chart needs of a score."""

    as_of: datetime
    status: str
    probability: float | None
    score: int | None
    grade: str | None
    change: float | None
    cause: Cause | None


class PastScores:
    """Each move of a deal's score up to `now`. `deal` is how it stands then."""

    def __init__(self, scorer: Scorer, past: Past, deal: Deals, now: datetime) -> None:
        self._scorer, state = scorer, scorer.state
        readings, times = _readings(scorer, past, deal, now.timestamp())
        records = state.deals.read(readings.rows, state.deals.fields.names, readings.before)
        standing, units = state.standing(records), np.zeros(len(times), np.int64)
        features = scorer.features(readings.take(is_open := standing == OPEN))
        units[is_open] = scorer.units(features, int(is_open.sum()))
        # Those of the deal at `now`, which an explanation then need not build again.
        self.features = [values[-1:] for values in features] if is_open[-1] else None

        moves = np.flatnonzero(np.diff(units, prepend=-1) | np.diff(standing, prepend=-1))
        self._moved, self._times = readings.take(moves), list(map(time_at, times[moves].tolist()))
        self._standing, self._units = standing[moves], units[moves]
        self._changes = np.diff(np.where(self._units, self._units, np.nan), prepend=np.nan) / UNITS
        later = _causes(scorer, records, readings.today, features, is_open, moves[1:])
        self._causes = [_NEW, *later]

    def points(self, settings: ScoringSettings) -> list[Point]:
        columns = self._standing, self._units, messages.points(self._units), self._changes
        found = []
        for time, cause, standing, units, score, change in zip(
            self._times, self._causes, *(it.tolist() for it in columns), strict=True
        ):
            figures = (units / UNITS, score, settings.grade(score)) if units else (None,) * 3
            moved = change if change == change else None
            found.append(Point._make((time, _STATUSES[standing], *figures, moved, cause)))
        return found

    def scores(self, settings: ScoringSettings) -> list[bytes]:
        """As JSON, with their drivers."""
        drafts = self._scorer.score(moved := self._moved, moved.table.ids_of(moved.rows))
        trends = trends_in_turn(self._units, moved.today, settings.trend_points)
        causes = [messages.cause(**it.model_dump(exclude_unset=True)) for it in self._causes]
        return drafts.finish(trends, self._times, self._changes, causes)[0]


def open_then(scorer: Scorer, past: Past, rows: Indexes, before: float) -> tuple[Indexes, Deals]:
    """The places of the deals that were open just before a time, and those as they stood."""
    state, then = scorer.state, past.at(rows, before)
    records = state.deals.read(rows, state.schema.outcome.fields, then.before)
    places = np.flatnonzero((state.standing(records) == OPEN) & ~then.unborn & ~then.untold)
    return places, Deals.of(state, rows[places], (before - 1) // DAY, then.before[places])


def _readings(scorer: Scorer, past: Past, deal: Deals, now: float) -> tuple[Deals, Floats]:
    """The deal at each moment that the data can tell of, and those moments."""
    past.at(deal.rows, now)  # It dates the rows that the timeline lists.
    opened, closed, _ = past.lifecycles.take(deal.rows)
    edits = np.concatenate([deal.table.timeline(deal.rows, []).times, DAY * opened, DAY * closed])
    end = np.fmin(now, DAY * closed[0])
    edits = np.unique(edits[(edits > max(end - MAX_DAYS * DAY, 0)) & (edits < now)])
    days = (
        np.arange(
            max(np.fmin(edits.min(initial=end), DAY * opened[0]), end - MAX_DAYS * DAY) // DAY,
            end // DAY,
        )
        + 1
    )
    # Each is read before a time, on a day, and shown with a time.
    moments = [
        (days * DAY, days - 1, days * DAY - 1),
        (days * DAY, days, days * DAY),
        (edits, edits // DAY, edits),
        (np.nextafter(edits, inf), edits // DAY, edits),
    ]
    before, today, times = map(np.concatenate, zip(*moments, strict=True))
    order = np.lexsort((today, before))
    then = past.at(deal.rows.repeat(len(order)), before[order])
    is_read = scorer.state.deals.read(deal.rows.repeat(len(order)), (), then.before).found
    told = is_read & ~then.unborn & ~then.untold
    before, today = (
        np.append(then.before[told], deal.before),
        np.append(today[order][told], deal.today),
    )
    times = np.maximum.accumulate(np.append(times[order][told], now))
    return Deals.of(scorer.state, deal.rows.repeat(len(times)), today, before), times


def _causes(
    scorer: Scorer,
    records: Records,
    today: Floats,
    features: FeatureValues,
    is_open: Flags,
    moves: Indexes,
) -> list[Cause]:
    """What differs between each of these readings and the one before."""
    old, new, table = records.values[moves - 1], records.values[moves], scorer.state.schema.deal
    edited, names = (old != new) & ((old == old) | (new == new)), np.array(records.names)
    telling = (names != table.id) & (names != table.modified)
    causes, is_edit = [_TIME] * len(moves), edited.any(axis=1)
    for move in np.flatnonzero(is_edit):
        causes[move] = Cause(kind="edit", fields=names[edited[move] & telling].tolist())
    related = np.flatnonzero(~is_edit & (today[moves] == today[moves - 1]))
    tables = _tables_changed(scorer, features, is_open, moves[related])
    for move, name in zip(related, tables, strict=True):
        causes[move] = Cause(kind="related", table=name)
    return causes


def _tables_changed(
    scorer: Scorer, features: FeatureValues, is_open: Flags, moves: Indexes
) -> list[str | None]:
    """For each move, the related table whose features changed, if there is just one. Only the
    readings of an open deal have features."""
    columns, places = scorer.model.card.columns, np.flatnonzero(is_open[moves] & is_open[moves - 1])
    if not (len(places) and columns):
        return [None] * len(moves)
    after = np.cumsum(is_open)[moves[places]] - 1
    cells = np.array([_comparable(values) for values in features])
    old, new = cells[:, after - 1], cells[:, after]
    changed, homes = (
        [set[str]() for _ in moves],
        [DEAL if column.measure in TRACK_RECORDS else column.table for column in columns],
    )
    for column, place in np.argwhere((old != new) & ((old == old) | (new == new))).tolist():
        changed[places[place]].add(homes[column])
    activities = set(tables_of(scorer.state.schema, ACTIVITIES))
    for tables in changed:
        if ACTIVITIES in tables:
            tables.remove(ACTIVITIES)
            tables |= set() if tables & activities else activities
    return [tables.pop() if len(tables) == 1 else None for tables in changed]


def _comparable(values: Floats | Categorical) -> Floats | Indices:
    """Numbers that are equal where the values are."""
    if isinstance(values, Categorical):
        return Categorical.of(values.values).codes[values.codes]
    return values
