"""When each deal opened and closed, and how it ended. Times are days since 1970, with fractions."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from math import inf, isnan, nan
from typing import Any, NamedTuple

import numpy as np

from oppscore.crm.records import Record
from oppscore.crm.schema import Schema
from oppscore.crm.values import DAY, utc


class Lifecycle(NamedTuple):
    opened: float  # NaN where it is not known.
    closed: float  # Infinite while the deal is open; NaN where it is not known.
    won: bool | None  # None while the deal is open.


def lifecycle_of(schema: Schema, deal: Record, turned: float | None = None) -> Lifecycle:
    """`turned` is when the deal was seen to close, which beats what its dates claim."""
    roles, outcome = schema.roles, schema.outcome.of(deal.fields)
    opened = _date(deal.fields.get(roles.created or ""))
    if outcome is None:
        return Lifecycle(opened, inf, None)
    if turned is None:
        stated = _date(deal.fields.get(roles.closed or roles.close_date or ""))
        seen = deal.whole[0] / DAY if deal.whole and deal.whole[0] else nan
        turned = min((time for time in (stated, seen) if not isnan(time)), default=nan)
    return Lifecycle(opened, turned, outcome == "won")


def days(moment: datetime) -> float:
    return moment.timestamp() / DAY


def moment(time: float) -> datetime:
    return datetime.fromtimestamp(time * DAY, UTC)


def _date(value: Any) -> float:
    return _parsed(value) if isinstance(value, str) else nan


@lru_cache(maxsize=1 << 12)
def _parsed(iso: str) -> float:
    try:
        return days(utc(datetime.fromisoformat(iso)))
    except (ValueError, OverflowError):
        return nan


def stale_after(lives: Iterable[Lifecycle]) -> float:
    """The age by which nearly every deal that ever closes has closed."""
    spans = [span for life in lives if 0 <= (span := life.closed - life.opened) < inf]
    return max(float(np.quantile(spans, 0.95)), 1) if spans else inf
