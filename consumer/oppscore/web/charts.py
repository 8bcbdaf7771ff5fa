"""Where a chart's marks go. Places are percentages, so a chart fits any width and its text stays
the same size."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from oppscore.app.moves import Move
from oppscore.app.recomputed import Point
from oppscore.scoring.score import GroupImpact

MOST_MARKS = 60


class Mark(NamedTuple):
    move: Move
    x: str
    y: str


class Timeline(NamedTuple):
    line: str  # An SVG path, in a box of 100 by 100.
    area: str
    marks: list[Mark]
    ticks: list[tuple[str, str]]


def at(value: float, most: float = 1) -> str:
    return f"{100 * min(max(value / most, 0), 1) if most else 0:.2f}%"


def shares(counts: Mapping[str, int]) -> Iterator[tuple[str, str, str]]:
    """Bars end to end: each one's name, start and width."""
    start, total = 0, sum(counts.values())
    for name, count in counts.items():
        yield name, at(start, total), at(count, total)
        start += count


def by_size(groups: list[GroupImpact], least: float) -> tuple[list[GroupImpact], list[GroupImpact]]:
    """Those with at least this impact, either way, and the rest."""
    major = [it for it in groups if abs(it.impact) >= least]
    return major, [it for it in groups if abs(it.impact) < least]


def timeline(scores: Sequence[Point], moves: list[Move], now: datetime) -> Timeline | None:
    """A score holds until the next, so the line goes in steps. It breaks while a deal is closed."""
    if all(it.probability is None for it in scores):
        return None
    end = max(now, scores[-1].as_of) if scores[-1].probability else scores[-1].as_of
    span = max(end - scores[0].as_of, timedelta(minutes=5))
    start = scores[0].as_of
    xs = [100 * ((it.as_of - start) / span) for it in scores] + [100]
    line, area, is_drawing = "", "", False
    for score, x, until in zip(scores, xs, xs[1:], strict=False):
        if score.probability is not None:
            y = 100 - 100 * score.probability
            line += f"V{y:.1f}H{until:.2f}" if is_drawing else f"M{x:.2f} {y:.1f}H{until:.2f}"
            area += f"M{x:.2f} 100V{y:.1f}H{until:.2f}V100Z"
        is_drawing = score.probability is not None
    marks = [
        Mark(it, at((it.at - start) / span), at(1 - it.probability))
        for it in moves
        if it.probability is not None and not it.is_drift
    ][:MOST_MARKS]
    ticks = [(at(step, 4), _tick(start + span * step / 4, span)) for step in range(5)]
    return Timeline(line, area, marks, ticks)


def _tick(when: datetime, span: timedelta) -> str:
    if span < timedelta(days=4):
        return f"{when:%H:%M}" if span < timedelta(days=1) else f"{when:%a %H:%M}"
    return f"{when.day} {when:%b}" if span < timedelta(days=300) else f"{when:%b %Y}"
