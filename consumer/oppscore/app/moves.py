"""A deal's history as the few moves that a reader cares about, each with its cause in words."""

from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from oppscore.app.history import why
from oppscore.app.recomputed import Point
from oppscore.crm.schema import DEAL, Schema
from oppscore.features.labels import label_of, row_label

LEAST_MOVE = 0.005


class Move(NamedTuple):
    at: datetime
    why: str
    status: str
    probability: float | None
    score: int | None
    grade: str | None
    change: float | None
    is_drift: bool  # Nothing happened but that time passed.


def moves_of(schema: Schema, scores: Sequence[Point]) -> list[Move]:
    """Newest first. Days on which only time passed are one move, and the tiny ones are left out."""
    moves: list[Move] = []
    felt = (it for it in scores if _is_drift(it) or it.change is None or _is_felt(it.change))
    for is_drift, run in groupby(felt, _is_drift):
        for steps in [list(run)] if is_drift else ([it] for it in run):
            last = steps[-1]
            change = sum(it.change or 0 for it in steps) if is_drift else last.change
            if change is None or _is_felt(change):
                figures = last.status, last.probability, last.score, last.grade, change
                moves.append(Move(last.as_of, _why(schema, last), *figures, is_drift))
    return moves[::-1]


def _is_drift(score: Point) -> bool:
    return score.change is not None and score.cause is not None and score.cause.kind == "time"


def _is_felt(change: float) -> bool:
    return abs(change) >= LEAST_MOVE


def _why(schema: Schema, score: Point) -> str:
    """With the labels that people know, and without the field that every edit changes."""
    if not (cause := score.cause):
        return why(None, score.status)
    fields, names = schema.deal.fields, (it for it in cause.fields if it != schema.deal.modified)
    labels = [label_of(DEAL, it, fields[it]) if it in fields else it for it in names]
    table = cause.table if cause.table in (None, DEAL) else row_label(cause.table or "")
    cause = cause.model_copy(update={"fields": labels, "table": table})
    return why(cause, score.status)
