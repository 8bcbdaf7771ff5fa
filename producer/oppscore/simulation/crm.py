"""The simulated CRM: its schema, its deals and its events."""

import heapq
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from importlib.resources import files
from itertools import count, takewhile
from math import floor, inf
from operator import itemgetter
from random import Random
from typing import Any, TypeVar

from oppscore.crm.events import Event
from oppscore.crm.schema import Schema
from oppscore.simulation.deals import Deal, Story
from oppscore.simulation.market import PRODUCTS, Accounts, Change

# No deal stays open this many days, short of odds of one in a billion.
LONGEST_LIFE = 450

_DAY = timedelta(days=1)
_DATES = frozenset(("CreatedDate", "CloseDate", "ClosedDate"))
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Simulation:
    """A CRM that opened `deals` deals in the `days` up to `now`, and goes on at that pace.

    With `leaks`, closing a deal gives its outcome away in three fields. Deals opened from
    `shift` on are won for other reasons.
    """

    deals: int = 5000
    seed: int = 0
    now: datetime = datetime(2026, 1, 1, tzinfo=UTC)
    days: int = 730
    leaks: bool = False
    shift: datetime | None = None

    @cached_property
    def toml(self) -> str:
        text = files(__package__).joinpath("schema.toml").read_text("utf-8")
        return text + 'LossReason = { type = "category", label = "Loss reason" }\n' * self.leaks

    @cached_property
    def schema(self) -> Schema:
        return Schema.model_validate(tomllib.loads(self.toml))

    @cached_property
    def accounts(self) -> Accounts:
        return Accounts(max(self.deals // 2, 20), self.seed)

    @cached_property
    def start(self) -> datetime:
        return self.now - self.days * _DAY

    def day(self, moment: datetime) -> float:
        return (moment - self.start) / _DAY

    def time(self, day: float) -> datetime:
        return self.start + day * _DAY

    def deal(self, id: str) -> Deal:
        """A deal's whole life, its future included."""
        return self._deal(int(id.removeprefix("O-")) - 1)

    def open_deals(self, at: datetime | None = None) -> list[Deal]:
        day = self.day(at or self.now)
        opened = takewhile(lambda deal: deal.created <= day, self._deals(day))
        return [deal for deal in opened if deal.closed > day]

    def events(
        self, after: datetime | None = None, until: datetime | None = None
    ) -> Iterator[Event]:
        """The changes made in a period, in order of arrival: by default, all up to `now`.

        They are in canonical form, so they need not be normalized.
        """
        changes = self.changes(self.day(after) if after else -inf, self.day(until or self.now))
        return arrivals((change, event(change, self.time(change.day))) for change in changes)

    def changes(self, after: float = -inf, until: float = inf) -> Iterator[Change]:
        """The changes between two days, in the order in which they were made."""
        products = [Change(-1, "product", id, "upsert", fields) for id, fields in PRODUCTS.items()]
        streams = products, self.accounts.changes(after), self._deal_changes(after)
        for change in heapq.merge(*streams, key=itemgetter(0)):
            if change.day > until:
                return
            if change.day > after:
                yield change

    def _deal_changes(self, after: float) -> Iterator[Change]:
        due: list[tuple[float, int, Change]] = []
        order = count()
        for deal in self._deals(after):
            while due and due[0][0] < deal.created:
                yield heapq.heappop(due)[2]
            for change in deal.changes:
                heapq.heappush(due, (change.day, next(order), change))

    def _deals(self, day: float) -> Iterator[Deal]:
        """Every deal that may be open on `day` or later."""
        first = floor(max(day - LONGEST_LIFE, 0) * self.deals / self.days)
        return map(self._deal, count(first))

    def _deal(self, number: int) -> Deal:
        # A generator for each deal, so that any one can be drawn without those before it.
        rng = Random(self.seed << 40 | number)
        created = (number + rng.random()) * self.days / self.deals
        shifted = self.shift is not None and created >= self.day(self.shift)
        account = int(rng.random() * len(self.accounts.fields))
        deal = Deal(f"O-{number + 1:05}", account, created, shifted)
        return Story(deal, self.accounts, rng).tell(leaks=self.leaks)


def event(change: Change, time: datetime) -> Event:
    """The change as if made at `time`."""
    fields = _dated(change, time)
    return Event(entity=change.entity, id=change.id, op=change.op, time=time, fields=fields)


def _dated(change: Change, time: datetime) -> dict[str, Any]:
    """The change's fields, each date as far from `time` as it was from the change."""
    if _DATES.isdisjoint(change.fields):
        return change.fields
    fields = dict(change.fields)
    for name in _DATES.intersection(fields):
        moment = time + (fields[name] - change.day) * _DAY
        fields[name] = moment.date().isoformat() if name == "CloseDate" else timestamp(moment)
    return fields


def timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def arrivals(made: Iterable[tuple[Change, _Item]]) -> Iterator[_Item]:
    """Hold each late change's item back until the change is due."""
    held: list[tuple[float, int, _Item]] = []
    for order, (change, item) in enumerate(made):
        while held and held[0][0] <= change.day:
            yield heapq.heappop(held)[2]
        if change.delay:
            heapq.heappush(held, (change.day + change.delay, order, item))
        else:
            yield item
    yield from (item for _, _, item in sorted(held))
