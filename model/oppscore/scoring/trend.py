"""A deal's trend: its probability against that of a week ago, or its first if that is later."""

import numpy as np
from numpy.typing import NDArray

from oppscore.crm.arrays import Flags, Floats, Indexes
from oppscore.crm.compiled import compiled
from oppscore.crm.notes import NOTE, TREND_SCORES, UNITS

NEW, IMPROVING, STEADY, DECLINING = range(4)
TREND_DAYS = 7


def current_trends(
    notes: NDArray[np.void], probabilities: Indexes, today: int, least: float
) -> Indexes:
    """The trends that these probabilities would be published with. The notes stay as they are."""
    return follow_trends(notes.copy(), probabilities, np.zeros(len(notes), bool), today, least)[0]


def trends_in_turn(probabilities: Indexes, days: Floats, least: float) -> Indexes:
    """The trends of one deal's scores, oldest first."""
    return _in_turn(np.zeros(1, NOTE), probabilities, days.astype(np.int64), float(least))


@compiled
def _in_turn(
    note: NDArray[np.void], probabilities: Indexes, days: Indexes, least: float
) -> Indexes:
    trends, settling = np.empty(len(days), np.int64), np.zeros(1, np.bool_)
    for at, day in enumerate(days):
        trends[at] = follow_trends(note, probabilities[at : at + 1], settling, day, least)[0][0]
    return trends


@compiled
def follow_trends(
    notes: NDArray[np.void], probabilities: Indexes, settling: Flags, today: int, least: float
) -> tuple[Indexes, Flags]:
    """Add today's probabilities to the notes. Returns the trends, and which scores are a first.

    A deal that is `settling` starts afresh if it has had just one score, today. `least` is the
    smallest move that is a trend, in points.
    """
    trends, first = np.zeros(len(notes), np.int64), np.zeros(len(notes), np.bool_)
    for deal, probability in enumerate(probabilities):
        note = notes[deal]
        days, past, count = note["score_days"], note["score_probabilities"], int(note["scores"])
        if not probability:
            continue
        just_one = count == 1 and days[0] == today
        if just_one and settling[deal] and past[0] == note["probability"]:
            count = 0
        if count and not (just_one and past[0] == probability):
            then = 0
            while then + 1 < count and days[then + 1] <= today - TREND_DAYS:
                then += 1
            moved = 100 * (probability / UNITS - past[then] / UNITS)
            trends[deal] = STEADY if abs(moved) < least else IMPROVING if moved > 0 else DECLINING
        first[deal] = count == 0
        if count > 1 and days[count - 1] == today:
            past[count - 1] = probability
        elif count == 0 or past[count - 1] != probability:
            while count == TREND_SCORES or (count > 1 and days[1] <= today - TREND_DAYS):
                count -= 1
                for place in range(count):
                    days[place], past[place] = days[place + 1], past[place + 1]
            days[count], past[count], count = today, probability, count + 1
        note["scores"] = count
    return trends, first
