"""Why a field should be no feature. Only plain cases: training has the statistical leak guard."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oppscore.crm.schema import DEAL, PERSONAL
from oppscore.discovery import vocabulary as patterns
from oppscore.discovery.draft import DraftField, DraftTable, words
from oppscore.discovery.kinds import is_opaque, repeats, share
from oppscore.exports.columns import Mask

ENOUGH = 20  # Fewer rows than this show a pattern by chance.
MAX_TWIN_VALUES = 12
NAMED_ROWS = (DEAL, "account", "lead", "contact")

_NAME = "a name"
_REACHABLE = re.compile(
    r"[^@\s]+@[^@\s]+\.\w+|(?:https?://|www\.)\S+|\+\d[\d ().-]{7,}|\(\d{3}\) ?[\d -]{7,}"
    r"|\d{3}[-. ]\d{3}[-. ]\d{4}|\d{1,3}(?:\.\d{1,3}){3}"
)


def exclude_fields(
    tables: Sequence[DraftTable],
    outcome: set[DraftField],
    roles: Mapping[str, DraftField],
    evidence: "Evidence",
    replayable: bool,
) -> None:
    """The outcome and the roles are left to training, which knows what the history allows."""
    spared = outcome | {field for role, field in roles.items() if role not in ("name", "closed")}

    def reasons(field: DraftField, table: DraftTable) -> Iterator[str | None]:
        yield field.exclude
        yield _unfit(field, table)
        if table.entity == DEAL:
            yield from evidence.reasons(field, roles.get("stage"))
        if field is roles.get("closed"):
            yield "set when the deal closes"
        if not field.to:
            yield _known_leak(field, table.entity, replayable)

    for table in tables:
        for field in set(table.fields) - spared:
            field.exclude = next(filter(None, reasons(field, table)), None)
            # Should the user take the exclusion away, reasons still won't quote it.
            if field.exclude in (PERSONAL, _NAME) and field.type in ("category", "list"):
                field.type = "text"


def _unfit(field: DraftField, table: DraftTable) -> str | None:
    """What rules a field out whatever the outcome is."""
    if field is table.modified:
        return "it dates the row"
    if field is table.id:
        return "an id"
    if field.to:
        return "a key" if field.to == DEAL or is_opaque(field) else None
    if not field.variety:
        return "empty"
    if field.called(patterns.AUDIT):
        return "the CRM's bookkeeping"
    if _is_personal(field) or _names_a_person(field, table):
        return PERSONAL
    if field.type == "id":
        return "an id"
    if field.called(patterns.SCORE):
        return "an earlier score"
    if _is_name(field, table):
        return _NAME
    if field.variety == len(field.cells.texts) == 1:
        return "the same in every row"
    return None


def _is_personal(field: DraftField) -> bool:
    if field.called(patterns.PERSONAL):
        return not field.called(patterns.SELLER)
    if field.type in ("number", "money", "date"):
        return False
    individual = repeats(field) < 10 and field.variety > 2 and not field.called(patterns.NOTES)
    return share(field, _REACHABLE.fullmatch) > 0.3 or (
        field.called(patterns.CONTACT) and individual
    )


def _names_a_person(field: DraftField, table: DraftTable) -> bool:
    return field.called(patterns.PERSON_NAME) and bool(patterns.PEOPLE.search(words(table.entity)))


def _is_name(field: DraftField, table: DraftTable) -> bool:
    """A product's name is a category. A customer's or a deal's only tells one row from another."""
    if table.entity not in NAMED_ROWS or field.type == "number":
        return False
    named = field.called(patterns.ANY_NAME) or (
        table.entity == DEAL and field.called(patterns.NAME)
    )
    return named and repeats(field) < 5


def _known_leak(field: DraftField, entity: str, replayable: bool) -> str | None:
    """By name. With `replayable` events, training sees what a field held before the close."""
    dated = field.type == "date"
    if entity == DEAL:
        if field.called(patterns.IS_WON) or field.called(patterns.IS_CLOSED):
            return "it repeats the outcome"
        if field.called(patterns.SET_AT_CLOSE) or (dated and field.called(patterns.CLOSING_DATE)):
            return "set when the deal closes, or computed from its close date"
    if entity == "lead" and field.called(patterns.CONVERSION):
        return "set when the lead becomes a deal"
    if replayable:
        return None
    if dated and field.called(patterns.LATEST):
        return "it goes on changing up to and after the close"
    if entity == "account" and (field.called(patterns.CUSTOMER_TOTALS) or _marks_customers(field)):
        return "winning a deal changes it"
    return None


def _marks_customers(field: DraftField) -> bool:
    marked = share(field, lambda cell: re.search("customer|client", cell, re.IGNORECASE))
    return field.called(patterns.CUSTOMER_STATE) and marked > 0


@dataclass
class Evidence:
    """The leaks that a table of deals shows outright."""

    won: Mask
    lost: Mask

    @property
    def open(self) -> Mask:
        return ~(self.won | self.lost)

    def filled_at_close(self, field: DraftField) -> str | None:
        won, lost, open = (_rate(field.filled, rows) for rows in (self.won, self.lost, self.open))
        opens, most = int(self.open.sum()), max(won, lost)
        if open <= 0.01 and most >= 0.2 and opens * most >= 8:
            return f"filled only at close: empty on {1 - open:.0%} of {opens:,} open deals"
        if min(self.won.sum(), self.lost.sum()) < ENOUGH:
            return None
        if field.type in ("number", "money") and field.variety > 2:
            held = field.values.where(bool)
            won, lost, open = (_rate(held, rows) for rows in (self.won, self.lost, self.open))
        if min(won, lost) == 0 and max(won, lost) >= 0.8 and open <= 0.01:
            return f"filled only on {'won' if won else 'lost'} deals"
        return None

    def twin(self, field: DraftField) -> str | None:
        """Its values part won from lost, or open from closed, and open deals are not spread."""
        if field.variety > MAX_TWIN_VALUES or (self.won | self.lost).sum() < ENOUGH:
            return None
        won, lost, open = (set(field.counts(rows)) for rows in (self.won, self.lost, self.open))
        whole = _rate(field.filled, self.won | self.lost) > 0.95
        decides = won and lost and won.isdisjoint(lost) and not (open & won and open & lost)
        closes = self.open.sum() >= ENOUGH and open and open.isdisjoint(won | lost)
        return "it repeats the outcome" if whole and (decides or closes) else None

    def reasons(self, field: DraftField, stage: DraftField | None) -> Iterator[str | None]:
        yield self.filled_at_close(field)
        yield self.twin(field)
        if stage and (field.called(patterns.FROM_STAGE) or _follows(field, stage)):
            yield "it follows the stage, which closing overwrites"


def _rate(flags: Mask, rows: Mask) -> float:
    return float(flags[rows].mean()) if rows.any() else 0.0


def _follows(field: DraftField, stage: DraftField) -> bool:
    """Each stage has one value of it."""
    stages = len(stage.cells.texts)
    if not 1 < field.variety <= stages <= len(stage.filled) / ENOUGH:
        return False
    pairs = field.cells.codes.astype(np.int64) * stages + stage.cells.codes
    return len(set(pairs.tolist())) == stages
