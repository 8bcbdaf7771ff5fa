"""The accounts and products that deals are made of, and the change: an event yet to be dated."""

from collections.abc import Iterator
from functools import cache
from itertools import count
from math import floor
from random import Random
from typing import Any, NamedTuple

from oppscore.crm.events import Op
from oppscore.simulation import odds

# Each account's health is judged afresh this often.
REVIEW_DAYS = 365

_STEMS = ("Alv", "Bren", "Cald", "Dov", "Elm", "Farr", "Glim", "Holv", "Isk", "Jorn", "Kelv", "Lum")
_ENDINGS = ("ara", "exo", "ivo", "onda", "ury", "ette", "ion", "ova", "ique", "emi", "ast")
_TRADES = ("Works", "Group", "Labs", "Supply", "Systems", "Partners", "Holdings")


class Change(NamedTuple):
    """Days count from the simulation's start. So do the dates in `fields`."""

    day: float
    entity: str
    id: str
    op: Op
    fields: dict[str, Any]
    delay: float = 0  # Days until it reaches the stream.


PRODUCTS: dict[str, dict[str, Any]] = {
    f"P-{family[:3].upper()}-{tier}": {
        "Name": f"{family} {name}",
        "Family": family,
        "ListPrice": float(price * (4 + rank)),
    }
    for rank, family in enumerate(odds.FAMILY)
    for tier, (name, price) in enumerate({"Basic": 60, "Plus": 120, "Max": 220}.items(), 1)
}


def account_id(number: int) -> str:
    return f"A-{number + 1:05}"


class Accounts:
    def __init__(self, size: int, seed: int) -> None:
        rng = Random(f"{seed} accounts")
        self.fields = [_account(rng) for _ in range(size)]
        self._seed = seed
        self._review = cache(self._draw_review)

    def health(self, number: int, day: float) -> str:
        """Accounts take turns to be reviewed, evenly through the year."""
        return self._review(floor(day / REVIEW_DAYS - number / len(self.fields)))[number]

    def changes(self, after: float) -> Iterator[Change]:
        """Every account as it stood before the first deal, then its changes for ever."""
        size = len(self.fields)
        for number, fields in enumerate(self.fields):
            whole = fields | {"Health": self._review(-1)[number]}
            yield Change(-1, "account", account_id(number), "upsert", whole)
        for turn in count(floor(max(after, 0) / REVIEW_DAYS * size)):
            year, number = divmod(turn, size)
            if (health := self._review(year)[number]) != self._review(year - 1)[number]:
                day = turn / size * REVIEW_DAYS
                yield Change(day, "account", account_id(number), "patch", {"Health": health})

    def _draw_review(self, year: int) -> list[str]:
        rng = Random(f"{self._seed} review {year}")
        return [odds.HEALTH.draw(rng) for _ in self.fields]


def _account(rng: Random) -> dict[str, Any]:
    return {
        "Name": f"{rng.choice(_STEMS)}{rng.choice(_ENDINGS)} {rng.choice(_TRADES)}",
        "Industry": odds.INDUSTRY.draw(rng),
        "Employees": float(round(rng.lognormvariate(5.8, 1.5)) + 2),
        "Type": "Customer" if rng.random() < 0.15 else "Prospect",
    }
