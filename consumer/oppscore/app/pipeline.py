"""The open deals as columns, so that 100,000 of them filter, sort and page in milliseconds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import ArrayLike

from oppscore.app import attention
from oppscore.app.labels import Labels
from oppscore.app.query import Focus, Query
from oppscore.app.sellers import as_shares, in_percent
from oppscore.crm.arrays import Flags, Floats, Indexes

TEXTS = ("id", "name", "account", "owner", "stage", "grade")
# Dates are days since 1970. `touched` is the last sign of work, and after `expires` hardly any deal
# is won. `sellers` is the seller's own probability.
NUMBERS = ("probability", "week_ago", "sellers", "amount", "close_date", "touched", "expires")
_EPOCH = date(1970, 1, 1)


@dataclass
class Deal:
    """A row of the pipeline."""

    id: str
    published: bytes  # Its score, as JSON.
    name: str | None
    account: str | None
    owner: str | None
    stage: str | None
    close_date: date | None
    week_change: float | None
    seller_probability: float | None
    quiet_days: int | None

    @property
    def score(self) -> dict[str, Any]:
        score: dict[str, Any] = orjson.loads(self.published)
        return score


class Totals(NamedTuple):
    deals: int
    amount: float
    expected: float  # Each amount times its probability: won some day, not in any one period.


class Chosen(NamedTuple):
    """The deals that pass a query's filters."""

    slots: Indexes
    keys: Floats  # To sort by. NaN comes last.

    def between(self, start: int, stop: int) -> Indexes:
        """A stretch of the slots, in order."""
        if start >= (stop := min(stop, len(self.slots))):
            return self.slots[:0]
        # Only the deals from the stretch's first key to its last need their places worked out.
        keys = np.fmin(self.keys, np.inf)
        first, last = np.sort(keys)[[start, stop - 1]]
        within = np.flatnonzero((keys >= first) & (keys <= last))
        order, before = within[np.argsort(keys[within], kind="stable")], np.sum(keys < first)
        return self.slots[order[start - before : stop - before]]


class Pipeline:
    """Each deal has a slot, which is its place in every column."""

    def __init__(self, today: int, trend_points: float) -> None:
        self.today, self._trend_points = today, trend_points
        self._slots: dict[str, int] = {}
        self._free: list[int] = []
        self._labels = {name: Labels() for name in TEXTS}
        self._open, self._scores = np.zeros(0, bool), np.zeros(0, object)
        self._columns: dict[str, Any] = {name: np.zeros(0, np.int64) for name in TEXTS}
        self._columns |= {name: np.zeros(0) for name in NUMBERS}
        self._in_percent = False

    def __contains__(self, id: str) -> bool:
        return id in self._slots

    @property
    def ids(self) -> list[str]:
        return list(self._slots)

    def publish(self, scores: Mapping[str, bytes | None]) -> list[str]:
        """Take deals' newest scores. None removes one, as closing does. Returns the open ones."""
        kept = {}
        for id, text in scores.items():
            score = orjson.loads(text) if text else {}
            if score.get("status") in ("scored", "incomplete"):
                kept[id] = score.get("probability"), score.get("amount"), score.get("grade") or ""
            elif id in self._slots:
                self._free.append(slot := self._slots.pop(id))
                self._open[slot], self._scores[slot] = False, None
        if ids := list(kept):
            self._add([id for id in ids if id not in self._slots])
            probability, amount, grade = zip(*kept.values(), strict=True)
            self._scores[self._find(ids)] = np.fromiter(map(scores.get, ids), object)
            self.describe(ids, {"probability": probability, "amount": amount, "grade": grade})
        return ids

    def describe(self, ids: Sequence[str], columns: Mapping[str, Any]) -> None:
        """Set some columns of deals that are here."""
        slots = self._find(ids)
        for name, values in columns.items():
            held = self._labels[name].add(values) if name in TEXTS else np.array(values, float)
            self._columns[name][slots] = held
        if "sellers" in columns:
            self._in_percent = in_percent(self._columns["sellers"][self._open])

    def select(self, query: Query) -> Chosen:
        columns, labels, chosen = self._columns, self._labels, self._open.copy()
        for name in ("owner", "stage", "grade"):
            if wanted := getattr(query, name):
                chosen &= columns[name] == labels[name].find(wanted)
        if query.close_from:
            chosen &= columns["close_date"] >= (query.close_from - _EPOCH).days
        if query.close_to:
            chosen &= columns["close_date"] <= (query.close_to - _EPOCH).days
        if query.q:
            chosen &= self._matches(query.q)
        slots = np.flatnonzero(chosen)
        if query.focus:
            urgency = self._urgency(query.focus, slots)
            places = np.flatnonzero(urgency == urgency)
            slots, keys = slots[places], -urgency[places]
        if query.sort:
            keys = self._values(query.sort, slots) * (-1 if query.order == "desc" else 1)
        elif not query.focus:
            keys = -self._values("score", slots) * np.fmax(self._values("amount", slots), 1)
        return Chosen(slots, keys)

    def deals(self, slots: Indexes) -> list[Deal]:
        columns = self._columns
        ids, *texts = (
            [self._labels[name].texts[code] or None for code in columns[name][slots].tolist()]
            for name in ("id", "name", "account", "owner", "stage")
        )
        return list(
            map(
                Deal,
                ids,
                self._scores[slots],
                *texts,
                map(_date, _known(columns["close_date"][slots])),
                _known(self._values("move", slots)),
                _known(self._sellers(slots)),
                (None if it is None else int(it) for it in _known(self._quiet_days(slots))),
            )
        )

    def deal(self, id: str) -> Deal | None:
        return self.deals(self._find([id]))[0] if id in self._slots else None

    def totals(self, slots: Indexes) -> Totals:
        amounts, chances = (self._values(name, slots) for name in ("amount", "score"))
        return Totals(len(slots), float(np.nansum(amounts)), float(np.nansum(amounts * chances)))

    def counts(self, column: str, slots: Indexes | None = None) -> dict[str, int]:
        """How many deals have each text, in alphabetical order. By default among all."""
        texts = self._labels[column].texts
        sizes = np.bincount(self._columns[column][self._open if slots is None else slots])
        counts = {texts[code]: int(sizes[code]) for code in np.flatnonzero(sizes) if code}
        return dict(sorted(counts.items(), key=lambda item: item[0].casefold()))

    def _matches(self, text: str) -> Flags:
        columns, labels, found = self._columns, self._labels, self._open.copy()
        for word in text.split()[:8]:
            name, account = (labels[it].containing(word)[columns[it]] for it in ("name", "account"))
            found &= name | account
        found |= columns["id"] == labels["id"].find(text.strip())
        return found

    def _values(self, name: str, slots: Indexes) -> Floats:
        if name == "expected":
            return self._values("score", slots) * self._values("amount", slots)
        if name == "move":
            return np.round(self._values("score", slots) - self._values("week_ago", slots), 4)
        held = self._columns["probability" if name == "score" else name].take(slots)
        return np.asarray(self._labels[name].ranks()[held] if name in TEXTS else held)

    def _urgency(self, focus: Focus, slots: Indexes) -> Floats:
        amount = self._values("amount", slots)
        if focus in ("rose", "fell"):
            rise = self._values("move", slots) * (1 if focus == "rose" else -1)
            return attention.risen(rise, amount, self._trend_points)
        chance, quiet_days = self._values("score", slots), self._quiet_days(slots)
        if focus == "quiet":
            return attention.gone_quiet(chance, amount, quiet_days)
        has_life = attention.shows_life(quiet_days, self._values("expires", slots) - self.today)
        if focus == "at_risk":
            move = self._values("move", slots)
            return attention.at_risk(chance, amount, move, self._sellers(slots), has_life)
        return np.where(attention.is_abandoned(chance, has_life), np.fmax(amount, 0), np.nan)

    def _quiet_days(self, slots: Indexes) -> Floats:
        return np.maximum(self.today - self._values("touched", slots), 0)

    def _sellers(self, slots: Indexes) -> Floats:
        return as_shares(self._values("sellers", slots), self._in_percent)

    def _find(self, ids: Sequence[str]) -> Indexes:
        return np.fromiter(map(self._slots.__getitem__, ids), np.int64, len(ids))

    def _add(self, ids: list[str]) -> None:
        if (lacking := len(ids) - len(self._free)) > 0:
            size, more = len(self._open), lacking + len(self._open) // 8
            self._free[:0] = reversed(range(size, size + more))
            self._open, self._scores = (np.pad(it, (0, more)) for it in (self._open, self._scores))
            self._columns = {name: np.pad(it, (0, more)) for name, it in self._columns.items()}
        self._slots |= {id: self._free.pop() for id in ids}
        self._open[slots := self._find(ids)] = True
        for name, column in self._columns.items():
            column[slots] = 0 if name in TEXTS else np.nan
        self.describe(ids, {"id": ids})


def _known(numbers: ArrayLike) -> list[Any]:
    return [number if number == number else None for number in np.asarray(numbers).tolist()]


def _date(days: float | None) -> date | None:
    return None if days is None else _EPOCH + timedelta(days)
