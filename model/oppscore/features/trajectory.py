"""What the past values of a deal's stage, amount and close date say about it."""

from functools import lru_cache
from typing import Any

from oppscore.crm.records import Observation
from oppscore.crm.values import DAY, casefold, day_number


@lru_cache(maxsize=1 << 14)
def day(iso: str | None) -> int | None:
    try:
        return None if iso is None else day_number(iso)
    except (ValueError, TypeError, OverflowError):
        return None


def days_in_stage(seen: list[Observation], created: int | None, today: int) -> int | None:
    """Unknown if the deal was already in this stage when first seen, days after its creation."""
    if not seen or seen[-1][1] is None:
        return None
    first = len(seen) - 1
    stage = seen[first][1]
    while first and _same(seen[first - 1][1], stage):
        first -= 1
    entered = int(seen[first][0][0] // DAY)
    if first == 0 and (created is None or abs(entered - created) > 1):
        return None
    return max(today - entered, 0)


def _same(one: Any, other: Any) -> bool:
    return bool(one == other or _folded(one) == _folded(other))


@lru_cache(maxsize=1 << 10)
def _folded(stage: Any) -> str:
    return casefold(str(stage))


def pushes(seen: list[Observation]) -> int | None:
    count = last = None
    for _, date in seen:
        if (this := day(date)) is not None:
            count = 0 if count is None or last is None else count + (this > last)
            last = this
    return count


def changes(seen: list[Observation]) -> int | None:
    count, last = -1, None
    for _, value in seen:
        if value is not None and value != last:
            count, last = count + 1, value
    return None if count < 0 else count


def growth(seen: list[Observation]) -> int | None:
    if seen and type(last := seen[-1][1]) is float:
        for _, first in seen:
            if first and type(first) is float:
                return round(max(-1e6, min(1e6, 100 * (last - first) / abs(first))))
    return None
