"""The answers that a model of the simulated CRM should find."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from math import log
from typing import Any

import numpy as np

from oppscore.crm.schema import DEAL
from oppscore.simulation import odds
from oppscore.simulation.crm import Simulation
from oppscore.simulation.deals import Deal
from oppscore.simulation.market import REVIEW_DAYS

# Log odds that a group may have added, each with its chance.
Spread = list[tuple[float, float]]


class Truth:
    """An open deal as it stood at a moment, and its exact chance of being won given that."""

    def __init__(self, crm: Simulation, id: str, at: datetime | None = None) -> None:
        self._crm, self._deal, self._day = crm, crm.deal(id), crm.day(at or crm.now)
        if not self._deal.created <= self._day < self._deal.closed:
            raise ValueError(f"{id} is not open at {at or crm.now}")
        self.won = self._deal.won
        self.fields: dict[str, Any] = {}
        self._path: dict[str, float] = defaultdict(float)
        self._follow(self._deal)

    @property
    def probability(self) -> float:
        return self.what_if({})

    def what_if(self, fields: Mapping[str, Any]) -> float:
        """The chance, had the seller's fields (those in `odds.SIGNALS`) held these values."""
        if unknown := fields.keys() - odds.SIGNALS.keys():
            raise ValueError(f"There is no what-if for {', '.join(sorted(unknown))}")
        return odds.sigmoid(self._start() + sum(self._evidence(fields).values()))

    @property
    def effects(self) -> dict[str, float]:
        """For each group, the probability less the probability were that group unknown."""
        evidence, probability = self._evidence({}), self.probability
        total, effects = sum(evidence.values()), {}
        for group in (*self._deal.start, *evidence, "noise"):
            rest = total - evidence.get(group, 0) + odds.open_evidence() * (group == "progress")
            effects[group] = probability - odds.sigmoid(self._start(unknown=group) + rest)
        return effects

    def _follow(self, deal: Deal) -> None:
        entered, pushes = deal.created, -1
        for day, entity, _, _, fields, _ in deal.changes:
            if entity == DEAL and day <= self._day:
                entered = day if "Stage" in fields else entered
                pushes += "CloseDate" in fields
                if "Amount" in fields and self.fields:
                    grew = fields["Amount"] > self.fields["Amount"]
                    self._path["products"] += odds.revision_evidence(grew)
                self.fields |= fields
        self._path["progress"] = odds.stage_evidence(self.fields["Stage"], self._day - entered)
        self._path["progress"] += odds.push_evidence(pushes, self._day - deal.created)

    def _evidence(self, changed: Mapping[str, Any]) -> dict[str, float]:
        evidence, fields = self._path.copy(), {**self.fields, **changed}
        for name, signal in odds.SIGNALS.items():
            group = self._crm.schema.deal.fields[name].group or name
            evidence[group] += signal.evidence(fields.get(name), self._deal.shifted)
        return evidence

    def _start(self, unknown: str | None = None) -> float:
        """The log odds on opening, averaged over whatever cannot be seen of them now."""
        deal = self._deal
        known = odds.BASE + sum(value for group, value in deal.start.items() if group != unknown)
        others = _spreads(deal.shifted).get(unknown, [(0, 1)]) if unknown else [(0.0, 1.0)]
        chance = sum(
            share * weight * odds.sigmoid(known + other + health)
            for health, share in self._health(known=unknown != "account")
            for other, weight in others
        )
        return log(chance / (1 - chance))

    def _health(self, *, known: bool) -> Spread:
        """The account's health when the deal opened. A review may have changed it since."""
        deal = self._deal
        today = self._crm.accounts.health(deal.account, self._day)
        same = max(1 - (self._day - deal.created) / REVIEW_DAYS, 0) * known
        return [
            (
                odds.HEALTH.effect(health, deal.shifted),
                same * (health == today) + (1 - same) * share,
            )
            for health, share in odds.HEALTH.shares.items()
        ]


@cache
def _spreads(shifted: bool, points: int = 16) -> dict[str, Spread]:
    """How each group's opening log odds vary between deals, as equally likely points."""
    crm = Simulation(deals=points * 250, shift=Simulation().start if shifted else None)
    starts = [crm.deal(f"O-{number + 1}").start for number in range(crm.deals)]
    return {
        group: [
            (float(band.mean()), 1 / points)
            for band in np.sort([start[group] for start in starts]).reshape(points, -1)
        ]
        for group in starts[0]
    }
