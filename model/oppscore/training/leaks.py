"""The leak guard: which fields, as read after the close, give the outcome away, and how we know.

It judges only values read in hindsight. What a deal held while it was open cannot leak.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from oppscore.crm.schema import DEAL
from oppscore.crm.values import casefold
from oppscore.discovery import vocabulary as patterns
from oppscore.discovery.draft import words
from oppscore.features.columns import Column
from oppscore.features.encoder import Encoder
from oppscore.training.history import TrainingHistory
from oppscore.training.metrics import auc
from oppscore.training.table import Flags, Floats, Indexes, Table

ENOUGH = 20  # Fewer deals than this show a pattern by chance.
SURE = 3.5  # Standard errors.
LOPSIDED = 3  # A telling value is this many times as common with one outcome as with the other.
FAR = 0.3  # Open deals that keep less than this share of what is expected look different.
GIVEAWAY = 0.99  # With such an AUC by itself, a field stays only if open deals vouch for it.
FOLLOWS = 0.95  # A rank correlation that marks one field as computed from another.

OVERWRITTEN = "closing overwrites it, and no history shows what it held before"


def find_leaks(history: TrainingHistory) -> dict[str, str]:
    """Each suspect field, with the evidence against it."""
    guard, leaks = _Guard(history), dict[str, str]()
    for column in history.latest.columns:
        table = history.schema.tables.get(column.table)
        field = table and table.fields.get(column.field)  # An older model's column may have none.
        if not field or field.keep or column.source in leaks:
            continue
        if reason := next(filter(None, guard.objections(column)), None):
            leaks[column.source] = reason
    return leaks


class Mix(NamedTuple):
    """How common the values are that go with one outcome.

    Open deals are tomorrow's won and lost, so an honest field looks like a mix of the two. One that
    closing writes lacks its telling values on open deals, or has only those.
    """

    won: bool
    here: float  # Among deals with that outcome.
    there: float  # Among deals with the other.
    expected: float  # Among open deals.
    seen: float
    error: float

    @property
    def is_as_expected(self) -> bool:
        return abs(self.seen - self.expected) < SURE * self.error

    @property
    def leans(self) -> bool:
        """Open deals are nearer to one outcome than to the mix, if only by chance."""
        return not self.there + self.expected < 2 * self.seen < self.here + self.expected

    def objection(self) -> str | None:
        low, high = (end + FAR * (self.expected - end) for end in (self.there, self.here))
        if self.is_as_expected or low < self.seen < high:
            return None
        this, other = ("won", "lost") if self.won else ("lost", "won")
        return (
            f"it changes at the close: certain values are on {self.here:.0%} of {this} deals and "
            f"{self.there:.0%} of {other} ones, so {self.expected:.0%} of open deals should have "
            f"them, and {self.seen:.0%} do"
        )


class _Guard:
    def __init__(self, history: TrainingHistory) -> None:
        self._history, self._schema, self._table = history, history.schema, history.latest
        deals = history.lifecycles.take(history.latest.deal)
        self._opened, self._closed, self._won, self._lost = *deals[:2], deals.won, deals.lost
        self._ended = self._won | self._lost
        self._open = ~self._ended
        # Abandoned deals are losers in all but name, so they are no yardstick.
        self._live = self._open & ~(history.end - self._opened > deals.stale_after)

    def objections(self, column: Column) -> Iterator[str | None]:
        yield self._by_name(column)
        yield self._filled_at_close(column)
        filled = self._table.known(column)[self._ended].any()
        if not column.is_plain or not (filled and self._won.any() and self._lost.any()):
            return
        yield self._id(column)
        yield self._changed_at_close(column)
        if column.kind == "number":
            yield self._from_dates(column)
        signs = self._signs(column)
        comparable = self._live.sum() >= ENOUGH and self._is_pipeline
        mixes = [mix for won in (True, False) if comparable and (mix := self._mix(signs, won))]
        if not mixes or not all(mix.is_as_expected for mix in mixes):
            yield self._gives_away(column, signs)
        yield self._follows_stage(column, signs)
        yield from (mix.objection() for mix in mixes)
        if not comparable or any(mix.leans for mix in mixes):
            yield self._never_wrong(column, signs)

    def _by_name(self, column: Column) -> str | None:
        roles, outcome, name = self._schema.roles, self._schema.outcome, column.field
        if column.table != DEAL:
            return None
        if name in (roles.stage, roles.probability, roles.close_date):
            return OVERWRITTEN
        if name in outcome.won or name in outcome.lost:
            return "it is the outcome"
        known = (patterns.IS_WON, patterns.IS_CLOSED, patterns.SET_AT_CLOSE, patterns.FROM_STAGE)
        if self._is_crm and any(pattern.search(words(name)) for pattern in known):
            return "a known leak: CRMs set it at the close, or compute it from the stage"
        return None

    def _filled_at_close(self, column: Column) -> str | None:
        if (
            not (column.is_plain or column.measure == "days_since")
            or not self._open.any()
            or self._open.all()
        ):
            return None
        filled = self._table.known(column)
        closed, open = filled[self._ended].mean(), filled[self._open].mean()
        if open < 0.03 * closed and closed * self._open.sum() >= 8:
            return (
                f"filled only at close: on {closed:.0%} of closed deals, "
                f"and on {open:.0%} of the {self._open.sum():,} open ones"
            )
        return None

    def _changed_at_close(self, column: Column) -> str | None:
        """Where some deals were also seen while open, the change itself shows."""
        rows, before = self._seen_before
        won = self._won[rows]
        if min(won.sum(), (~won).sum()) < ENOUGH:
            return None
        filled = before.known(column) | self._table.known(column)[rows]
        changed = filled & (before[column] != self._table[column][rows])
        on_won, on_lost = changed[won].mean(), changed[~won].mean()
        if max(on_won, on_lost) > max(LOPSIDED * min(on_won, on_lost) + 0.05, 8 / len(rows)):
            return (
                f"it changes at the close: on {on_won:.0%} of won deals and {on_lost:.0%} of lost"
            )
        return None

    def _id(self, column: Column) -> str | None:
        values = self._table[column][self._table.known(column)]
        if column.table != DEAL or len(values) < 100 or column.kind not in ("number", "category"):
            return None
        distinct = len(set(values))
        numbered = column.kind == "number" and distinct == len(values) and (values % 1 == 0).all()
        if numbered and np.ptp(values) < 2 * len(values):
            return "an id: it numbers the deals"
        if column.kind == "category" and distinct > 0.95 * len(values):
            return f"an id: {distinct:,} values on {len(values):,} deals"
        return None

    def _from_dates(self, column: Column) -> str | None:
        values, closed = self._table[column], np.where(self._ended, self._closed, np.nan)
        dates = {
            "the time from opening to close": closed - self._opened,
            "the opening date": np.where(self._ended, self._opened, np.nan),
            "the close date": closed,
        }
        for name, date in dates.items():
            both = ~np.isnan(values) & ~np.isnan(date)
            if both.sum() >= ENOUGH and np.ptp(values[both]) and np.ptp(date[both]):
                likeness = abs(np.corrcoef(rankdata(values[both]), rankdata(date[both]))[0, 1])
                if likeness >= FOLLOWS:
                    return f"computed from {name} (rank correlation {likeness:.2f})"
        return None

    def _gives_away(self, column: Column, signs: Any) -> str | None:
        rows = self._ended
        scores = [self._telling(signs, won, rows)[rows] * 1.0 for won in (True, False)]
        if column.kind == "number":
            scores.append(np.nan_to_num(self._table[column][rows], nan=-np.inf))
        alone = max(0.5 + abs(auc(score, self._won[rows]) - 0.5) for score in scores)
        # A table of several classes has no closing to leak, short of a copy of the outcome.
        if alone >= (0.9999 if self._open.any() and not self._is_pipeline else GIVEAWAY):
            return f"by itself it tells won from lost (AUC {alone:.3f})"
        return None

    def _follows_stage(self, column: Column, signs: Any) -> str | None:
        """Each stage has one value of it."""
        if self._stages is None or column.table != DEAL or column.kind == "text":
            return None
        counts = (self._stages.T @ signs).toarray()
        by_stage, by_chance = counts.max(1).sum() / counts.sum(), counts.sum(0).max() / counts.sum()
        if by_stage >= 0.98 and by_chance <= 0.9:
            return f"it follows the stage on {by_stage:.0%} of deals, and closing overwrites that"
        return None

    def _mix(self, signs: Any, won: bool) -> Mix | None:
        this, other = (self._won, self._lost) if won else (self._lost, self._won)
        has, weight = self._telling(signs, won, self._recent), self._days_open * self._recent
        if not has.any():
            return None
        here, there, expected = (np.average(has, weights=weight * r) for r in (this, other, True))
        error = np.sqrt(expected * (1 - expected) * (1 / self._live.sum() + 1 / self._recent.sum()))
        return Mix(won, here, there, expected, has[self._live].mean(), error)

    def _never_wrong(self, column: Column, signs: Any) -> str | None:
        """Unless open deals vouch for it: a field, or a related record, that only one outcome
        ever fills or changes."""
        filled = self._table.known(column)
        for name, this, other in (("won", self._won, self._lost), ("lost", self._lost, self._won)):
            expected = min(filled[this].sum(), filled[this].mean() * other.sum())
            if expected >= ENOUGH and filled[other].mean() < 0.01 * filled[this].mean():
                return f"filled only on {name} deals"
        if column.table != DEAL and column.kind == "category":
            has = self._telling(signs, False, self._ended)
            if (share := has[self._lost].mean()) > 0.2 and has[self._won].mean() < 0.01:
                return f"winning changes it: no won deal has the values that {share:.0%} of lost do"
        return None

    def _telling(self, signs: Any, won: bool, rows: Flags) -> Flags:
        """The deals that have a value which, among `rows`, goes with one outcome."""
        this, other = (self._won, self._lost) if won else (self._lost, self._won)
        with_this, with_other = signs.T @ (this & rows), signs.T @ (other & rows)
        rate, count = (this & rows).sum() / max(rows.sum(), 1), with_this + with_other
        sure = with_this - rate * count > SURE * np.sqrt(count * rate * (1 - rate))
        lopsided = with_this * (1 - rate) >= LOPSIDED * with_other * rate
        has: Flags = signs @ (sure & lopsided) > 0
        return has

    def _signs(self, column: Column) -> Any:
        """A matrix of deals by what they hold: a range, a category, a word, or nothing."""
        values, known = self._table[column], self._table.known(column)
        if column.kind == "number":
            edges = np.unique(np.quantile(values[known], np.linspace(0, 1, 17), method="lower"))
            # An edge has a range to itself, so a much used value such as 0 stands alone.
            place = np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")
            return _one_hot(np.where(known, place + 1, 0))
        values_read = self._table.features([column])
        encoder = Encoder.fit([column], values_read)
        held = encoder.matrix(encoder.encode(values_read, len(values)))[:, 1:]
        return sparse.hstack([sparse.csr_matrix(~known[:, None] * 1.0), held]).tocsr()

    @cached_property
    def _seen_before(self) -> tuple[Indexes, Table]:
        """The closed deals that were also seen open, and the last such sight of each."""
        stood = Table.join(self._table.columns, [self._history.replayed, self._history.snapped])
        last, order = np.full(len(self._history.ids), -1), np.argsort(stood.time, kind="stable")
        last[stood.deal[order]] = order
        rows = np.flatnonzero(self._ended & (last[self._table.deal] >= 0))
        return rows, stood.take(last[self._table.deal[rows]])

    @cached_property
    def _stages(self) -> Any:
        for column in self._table.columns:
            if (column.source, column.measure) == (self._schema.roles.stage, "value"):
                return self._signs(column)
        return None

    @cached_property
    def _recent(self) -> Flags:
        """The closed deals most like today's: products, prices and habits drift."""
        order = np.argsort(np.where(self._ended, np.nan_to_num(self._closed), -np.inf))
        count = self._ended.sum()
        if not np.isnan(self._closed).any():
            count = min(count, max(count // 2, 2000))
        return np.isin(np.arange(len(order)), order[len(order) - count :])

    @cached_property
    def _days_open(self) -> Floats:
        """Slow deals fill more of a pipeline than quick ones."""
        days = np.where(self._ended, self._closed - self._opened, np.nan)
        return np.ones(len(days)) if np.isnan(days[self._ended]).any() else np.fmax(days, 1)

    @cached_property
    def _is_crm(self) -> bool:
        roles = self._schema.roles
        return bool(self._schema.crm or roles.stage or roles.created or roles.close_date)

    @cached_property
    def _is_pipeline(self) -> bool:
        """In a flat table, rows that are neither won nor lost may be further classes instead."""
        fields = self._schema.outcome.won | self._schema.outcome.lost
        columns = [c for c in self._table.columns if c.source in fields and c.measure == "value"]
        labels = {label for column in columns for label in self._table[column][self._open]}
        return self._is_crm or any(
            label is None or label != label or _OPEN.search(casefold(str(label)))
            for label in labels
        )


_OPEN = patterns.having("open", "pending", "active", "progress", "ongoing", "new", "pipeline")


def _one_hot(codes: Any) -> Any:
    return sparse.csr_matrix((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))
