"""What is worth publishing about a deal, given what was last said about it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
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

# What set a rescore off: the deal's fields that changed, a related table, or nothing known.
Trigger = list[str] | str | None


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

    def offer(self, id: str, deal: Record, score: Draft, trigger: Trigger) -> bool:
        """Publish the score if it is news. True if the deal's memo changed."""
        memo = deal.memo = deal.memo or [None, self.today, None, None, [], None]
        probability, model, amount = score["probability"], score["model"], score.pop("amount")
        trail = memo[TRAIL]
        if probability is None:
            del score["model"]  # A new model has nothing new to say about a closed deal.
        elif trail:
            # Records arrive in any order at first. A deal is no better for its account turning up.
            if len(trail) == 1 and trail[0][0] == self.today and type(trigger) is not list:
                trail = memo[TRAIL] = [[self.today, probability]]
            score["trend"] = trend(trail, probability, self.today, self.scoring)
        body = orjson.dumps(score)
        digest = crc32(body)
        news = digest != memo[DIGEST] or probability != memo[PROBABILITY]
        if news:
            before = memo[PROBABILITY]
            context = {
                "as_of": self._as_of,
                "amount": amount,
                "change": before and probability and round(probability - before, 4),
                "cause": self._cause(memo, model, trigger),
            }
            if probability is None:
                context["model"] = model
            else:
                self._extend(trail, probability)
            self.scores.append((id, body[:-1] + b"," + orjson.dumps(context)[1:]))
            memo[: PROBABILITY + 1] = digest, self.today, model, probability
        return (self.writeback.enabled and self._write_back(id, score, memo)) or news

    def retract(self, id: str, deal: Record) -> bool:
        """Publish a deleted deal's tombstone, once."""
        if deal.memo and deal.memo[DIGEST] is None:
            return False
        deal.memo = [None, self.today, None, None, [], None]
        self.scores.append((id, None))
        return True

    def _extend(self, trail: list[list[Any]], probability: float) -> None:
        if len(trail) > 1 and trail[-1][0] == self.today:
            trail[-1][1] = probability
        elif not trail or trail[-1][1] != probability:
            trail.append([self.today, probability])
            while len(trail) > 1 and trail[1][0] <= self.today - TREND_DAYS:
                del trail[0]

    def _cause(self, memo: list[Any], model: str, trigger: Trigger) -> dict[str, Any]:
        if memo[DIGEST] is None:
            return {"kind": "new"}
        if type(trigger) is list:
            return {"kind": "edit", "fields": trigger}
        if model != memo[MODEL]:
            return {"kind": "model"}
        if trigger is None and memo[DAY] != self.today:
            return {"kind": "time"}
        return {"kind": "related", "table": trigger}

    def _write_back(self, id: str, score: Draft, memo: list[Any]) -> bool:
        if not writeback.is_material(score["score"], memo[WRITTEN], self.writeback):
            return False
        memo[WRITTEN] = score["score"]
        self.writebacks.append((id, writeback.message(score, self.writeback)))
        return True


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
