"""What is worth publishing about a deal, given what was last said about it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple
from zlib import crc32

import orjson

from oppscore.crm.records import Record
from oppscore.scoring import writeback
from oppscore.scoring.scorer import Draft
from oppscore.scoring.settings import ScoringSettings, WritebackSettings

TREND_DAYS = 7

# A deal's memo is stored in its record, as a list with these places.
DIGEST = 0  # Of the last score published; None for a tombstone.
DAY = 1  # When it was published.
MODEL = 2
PROBABILITY = 3
TRAIL = 4  # The first probability and each day's last, as [day, probability], back to a week ago.
WRITTEN = 5  # The score last written back.


class Related(NamedTuple):
    table: str
    arrived: bool  # The record was not known before.


# What set a rescore off: the deal's fields that changed, a related record, or nothing known.
Trigger = list[str] | Related | None


@dataclass
class Outbox:
    """Collects one batch's messages."""

    now: datetime
    today: int
    scoring: ScoringSettings
    writeback: WritebackSettings
    scores: list[tuple[str, bytes | None]] = field(default_factory=list)
    writebacks: list[tuple[str, bytes]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._as_of = orjson.Fragment(orjson.dumps(self.now, option=orjson.OPT_UTC_Z))

    def offer(self, id: str, deal: Record, score: Draft, trigger: Trigger) -> None:
        """Publish the score if it is news, and note that in the deal's memo."""
        today, probability, model = self.today, score["probability"], score["model"]
        memo = deal.memo = deal.memo or [None, today, None, None, [], None]
        digest, day, last_model, before, trail, _ = memo
        # Records arrive in any order at first. A deal is no better for its account turning up.
        settling = type(trigger) is Related and trigger.arrived and trail == [[today, before]]
        if probability is not None and settling:
            trail.clear()
        elif probability is not None and trail:
            score["trend"] = trend(trail, probability, today, self.scoring)
        score["as_of"] = self._as_of
        score["change"] = None
        if digest is None or (probability is not None and not trail):
            score["cause"] = {"kind": "new"}
        else:
            score["change"] = before and probability and round(1e4 * (probability - before)) / 1e4
            score["cause"] = _cause(trigger, model != last_model, day != today)
        message = orjson.dumps(score)
        # What follows these keys is no news. A new model has nothing to add about a closed deal.
        end = message.rindex(b'"model":' if probability is None else b'"as_of":')
        if (new_digest := crc32(message[:end])) != digest or probability != before:
            self.scores.append((id, memoryview(message).tobytes()))
            memo[: PROBABILITY + 1] = new_digest, today, model, probability
        if probability is not None:
            self._extend(trail, probability)
        if self.writeback.enabled:
            self._write_back(id, score, memo)

    def retract(self, id: str, deal: Record) -> None:
        """Publish a deleted deal's tombstone, once."""
        if not deal.memo or deal.memo[DIGEST] is not None:
            deal.memo = [None, self.today, None, None, [], None]
            self.scores.append((id, None))

    def is_past_horizon(self, deal: Record) -> bool:
        return deal.memo is not None and self.today - deal.memo[DAY] > self.scoring.horizon_days

    def _extend(self, trail: list[list[Any]], probability: float) -> None:
        if len(trail) > 1 and trail[-1][0] == self.today:
            trail[-1][1] = probability
        elif not trail or trail[-1][1] != probability:
            trail.append([self.today, probability])
            while len(trail) > 1 and trail[1][0] <= self.today - TREND_DAYS:
                del trail[0]

    def _write_back(self, id: str, score: Draft, memo: list[Any]) -> None:
        if writeback.is_material(score["score"], memo[WRITTEN], self.writeback):
            memo[WRITTEN] = score["score"]
            self.writebacks.append((id, writeback.message(score, self.writeback)))


def _cause(trigger: Trigger, new_model: bool, new_day: bool) -> dict[str, Any]:
    if isinstance(trigger, list) and (trigger or not (new_model or new_day)):
        return {"kind": "edit", "fields": trigger}
    if new_model:
        return {"kind": "model"}
    if isinstance(trigger, Related):
        return {"kind": "related", "table": trigger.table}
    return {"kind": "time"} if new_day else {"kind": "related"}


def trend(trail: list[list[Any]], probability: float, today: int, settings: ScoringSettings) -> str:
    """Against the probability of a week ago, or the first one if that is later."""
    first_day, baseline = trail[0]
    if len(trail) == 1 and first_day == today and baseline == probability:
        return "new"
    for day, then in trail:
        if day > today - TREND_DAYS:
            break
        baseline = then
    points = 100 * (probability - baseline)
    if abs(points) < settings.trend_points:
        return "steady"
    return "improving" if points > 0 else "declining"
