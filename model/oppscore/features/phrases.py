"""Facts in a seller's words. Free text is never quoted."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from oppscore.features.columns import Column

MAX_VALUE_LENGTH = 60


def phrase(column: Column, value: Any) -> str:
    return _phraser(column)(value)


def _phraser(column: Column) -> Callable[[Any], str]:
    label, grouped = column.label, "year" not in column.label.lower()
    if column.kind == "text":
        wording = f"Wording of {_lowered(label)}"
        return lambda _: wording
    if column.measure in _DERIVED:
        return partial(_DERIVED[column.measure], label)
    if column.kind == "number":
        return lambda value: f"{label}: {format_number(value, grouped)}"
    return lambda value: f"{label}: {_short(', '.join(value) if column.kind == 'list' else value)}"


def _short(text: str) -> str:
    text = " ".join(text.split())
    text = {"true": "yes", "false": "no"}.get(text.lower(), text)
    return text if len(text) <= MAX_VALUE_LENGTH else text[: MAX_VALUE_LENGTH - 1] + "…"


def format_number(value: float, grouped: bool = True) -> str:
    if -1000 < value < 1000:
        return f"{value:.5g}" if abs(value) >= 1 else f"{value:.3g}"
    return f"{round(value):,}" if grouped or value >= 10_000 else str(round(value))


def phrasebook(column: Column) -> Callable[[Any], str]:
    """`phrase` for one column. It remembers the values that recur."""
    return _phraser(column) if column.kind == "text" else lru_cache(512)(_phraser(column))


def _lowered(label: str) -> str:
    return label if label[1:2].isupper() else label[:1].lower() + label[1:]


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}" if count == 1 else f"{count:,} {thing.removesuffix('s')}s"


def _relative(days: int) -> str:
    if days == 0:
        return "today"
    return f"{_counted(days, 'day')} ago" if days > 0 else f"in {_counted(-days, 'day')}"


def _growth(label: str, percent: int) -> str:
    if percent == 0:
        return f"{label} as first entered"
    return f"{label} {'up' if percent > 0 else 'down'} {abs(percent):,}%"


_DERIVED: dict[str, Callable[[str, Any], str]] = {
    "age": lambda _, days: f"Opened {_relative(days)}",
    "days_since": lambda label, days: f"{label}: {_relative(days)}",
    "days_left": lambda _, days: (
        f"Due to close {_relative(-days)}" if days >= 0 else f"{_counted(-days, 'day')} overdue"
    ),
    "days_in_stage": lambda _, days: f"{_counted(days, 'day')} in stage",
    "pushes": lambda _, n: f"Close date moved {_counted(n, 'time')}" if n else "Close date held",
    "changes": lambda label, n: f"{label} changed {_counted(n, 'time')}" if n else f"{label} held",
    "growth": _growth,
    "count": lambda label, count: _counted(count, _lowered(label)),
    "total": lambda label, total: f"{label}: {format_number(total)} in all",
    "average": lambda label, mean: f"{label}: {format_number(mean)} on average",
    "empty": lambda label, _: f"{label}: none",
}
