"""One deal's past scores, worked out from the exports' history, with the cause of each move.

The deal is scored on both sides of each midnight and of each edit. So only one thing differs from
one reading to the next: the day, the deal, or the records that it uses.
"""

from datetime import datetime
from math import inf

import numpy as np

from oppscore.app.past import Past
from oppscore.crm.arrays import Floats, Indexes
from oppscore.crm.categorical import Categorical, Indices
from oppscore.crm.cells import time_at
from oppscore.crm.notes import UNITS
from oppscore.crm.schema import DEAL
from oppscore.crm.state import OPEN
from oppscore.crm.values import DAY
from oppscore.features.activity import ACTIVITIES, tables_of
from oppscore.features.builder import Deals
from oppscore.features.measures import TRACK_RECORDS
from oppscore.scoring.messages import Drafts, cause
from oppscore.scoring.scorer import Scorer
from oppscore.scoring.settings import ScoringSettings
from oppscore.scoring.trend import trends_in_turn

MAX_DAYS = 1100  # Of a deal's life, counted back from its end.


def past_scores(
    scorer: Scorer, past: Past, deal: Deals, now: datetime, settings: ScoringSettings
) -> list[bytes]:
    """A score for each move up to `now`, as JSON. `deal` is how it stands then."""
    readings, times = _readings(scorer, past, deal, now.timestamp())
    state, ids = scorer.state, scorer.state.deals.ids_of(deal.rows) * len(times)
    records = state.deals.read(readings.rows, state.deals.fields.names, readings.before)
    drafts, standing = scorer.score(readings, ids), state.standing(records)
    units = drafts.probabilities
    moves = np.flatnonzero(np.diff(units, prepend=-1) | np.diff(standing, prepend=-1))

    old, new = records.values[moves[1:] - 1], records.values[moves[1:]]
    edited = (old != new) & ((old == old) | (new == new))
    names, causes = np.array(records.names), [cause("new"), *[cause("time")] * len(edited)]
    telling = ~np.isin(names, [state.schema.deal.id or "", state.schema.deal.modified or ""])
    is_edit, is_new_day = edited.any(axis=1), np.diff(readings.today)[moves[1:] - 1] != 0
    for move in np.flatnonzero(is_edit):
        causes[1 + move] = cause("edit", fields=names[edited[move] & telling].tolist())
    related = 1 + np.flatnonzero(~is_edit & ~is_new_day)
    for move, table in zip(related, _tables_changed(scorer, drafts, moves[related]), strict=True):
        causes[move] = cause("related", table=table)

    moved, units = readings.take(moves), np.where(units[moves] > 0, units[moves], np.nan)
    drafts.keep(moves)
    trends = trends_in_turn(drafts.probabilities, moved.today, settings.trend_points)
    changes, shown = np.diff(units, prepend=np.nan) / UNITS, map(time_at, times[moves].tolist())
    return drafts.finish(trends, list(shown), changes, causes)[0]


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


def _tables_changed(scorer: Scorer, drafts: Drafts, moves: Indexes) -> list[str | None]:
    """For each move, the related table whose features changed, if there is just one."""
    columns, is_open = scorer.model.card.columns, drafts.probabilities > 0
    # Only the readings of an open deal have features.
    places = np.flatnonzero(is_open[moves] & is_open[moves - 1])
    if not (len(places) and columns):
        return [None] * len(moves)
    after = np.cumsum(is_open)[moves[places]] - 1
    cells = np.array([_comparable(values) for values in drafts.features])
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
