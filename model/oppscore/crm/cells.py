"""Cells: the one form that changes take, in memory and on their way there.

A record is its events in order, and an event is a run of cells, each a kind and a number:

    (UPSERT, time) (0, 48000.0) (1, code of "Propose")   (PATCH, time) (SEQ, 0) (SEQ, 7) (0, NaN)

A kind from 0 up is a field's number. Its value is a number, a date in seconds, the code of a
string, or NaN for empty.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from oppscore.crm.schema import DEAL, FieldType, Schema
from oppscore.crm.values import DAY, seconds

CELL = np.dtype([("kind", np.int16), ("value", np.float64)])
Cells = NDArray[np.void]

# These follow an event's first cell, in this order, where it has them.
HOPS = -1  # The event is inherited: it came from a merged record, through this many merges...
MERGED_AT = -2  # ...the last of them at this time.
SEQ = -3  # Two cells for each integer: its high half, then its low half.
INTO = -4  # The id that a merge names.
AHEAD = -5  # The event came dated in the future, at this time. It may since have been moved.
# These begin an event, and hold its time. READ says when the record was last read from the CRM.
UPSERT, DELETE, PATCH, GAP, READ, MERGE = range(-6, -12, -1)
MARKERS = 11

OPS = {"upsert": UPSERT, "delete": DELETE, "patch": PATCH, "gap": GAP, "merge": MERGE}

# How a value is held.
NUMBER, DATE, STRING, LIST = range(4)
_FORMS: dict[FieldType, int] = {"number": NUMBER, "money": NUMBER, "date": DATE, "list": LIST}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST, _LAST = seconds("0001-01-01"), seconds("9999-12-31T23:59:59")  # Rounding can pass them.


class FieldIndex:
    """A table's stored fields, numbered. Its arrays are by a cell's kind, so markers come last."""

    def __init__(self, schema: Schema, entity: str) -> None:
        self.entity, self.fields = entity, schema.stored(entity)
        self.key = schema.tables[entity].id
        self.names = list(self.fields)
        self.numbers = {name: number for number, name in enumerate(self.names)}
        forms = [_FORMS.get(field.type, STRING) for field in self.fields.values()]
        self.forms = np.array(forms + [NUMBER] * MARKERS, np.int8)
        self.forms[INTO] = STRING
        tracked = schema.tracked if entity == DEAL else ()
        self.parties = [self.numbers[name] for name in schema.parties if entity == DEAL]
        self.tracked = np.array(sorted({self.numbers[name] for name in tracked}), np.int64)
        self._slots: dict[tuple[str, ...], NDArray[np.int64]] = {}

    def slots(self, names: list[str]) -> NDArray[np.int64]:
        """For each field, its place among these names, or -1."""
        if (slots := self._slots.get(key := tuple(names))) is None:
            slots = np.full(len(self.names), -1)
            slots[[self.numbers[name] for name in names]] = np.arange(len(names))
            self._slots[key] = slots
        return slots


def held(value: Any, form: int) -> Any:
    """An event's value as a number or a string."""
    if value is None or form in (NUMBER, STRING):
        return value
    return seconds(value) if form == DATE else orjson.dumps(value).decode()


def spelt(value: Any, form: int) -> Any:
    """The reverse: a number or a string as an event has it."""
    if form == DATE:
        moment = time_at(value).isoformat()
        return moment.replace("+00:00", "Z") if value % DAY else moment[:10]
    return orjson.loads(value) if form == LIST else value


def time_at(seconds: float) -> datetime:
    return _EPOCH + timedelta(seconds=min(max(seconds, _FIRST), _LAST))
