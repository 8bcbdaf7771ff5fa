"""Changes to one table, in columns. Events, exports and stored records all become these."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from oppscore.crm import cells as kinds
from oppscore.crm.arrays import Floats, Indexes, Packed, bounds_of
from oppscore.crm.cells import (
    CELL,
    DATE,
    LIST,
    NUMBER,
    OPS,
    STRING,
    FieldIndex,
    held,
    spelt,
    time_at,
)
from oppscore.crm.events import Event, PlainEvent
from oppscore.crm.values import seconds, utc

_OP_NAMES = {kind: op for op, kind in OPS.items()}
_RARE = frozenset(("seq", "merged_at", "into", "read_at", "ahead"))
_Part = tuple[ArrayLike, ArrayLike, ArrayLike]  # Cells: the event of each, its kind, its value.


class Codes(NamedTuple):
    """A column of strings: for each row, a place in `strings`, or -1 for empty."""

    strings: Packed
    codes: Indexes


class Changes(NamedTuple):
    """Each run of `cells` holds one or more events of the record with the id at the same place."""

    fields: FieldIndex
    ids: Packed
    cells: Packed
    strings: Packed  # What the cells of string fields point into.

    @classmethod
    def of_events(cls, fields: FieldIndex, events: Sequence[Event | PlainEvent]) -> "Changes":
        """A run for each event. They must be normalized, and all of this table."""
        plain = [event if isinstance(event, dict) else vars(event) for event in events]
        ops = np.array([OPS[event["op"]] for event in plain], np.int16)
        given = [event["fields"] or {} for event in plain]
        owners = np.repeat(np.arange(len(events)), list(map(len, given)))
        numbers = np.fromiter(map(fields.numbers.__getitem__, chain.from_iterable(given)), np.int64)
        cells = np.fromiter(chain.from_iterable(map(dict.values, given)), object, len(numbers))
        numbered, strings = _held(cells, fields.forms[numbers])
        times = [event.get("seconds") or event["time"].timestamp() for event in plain]
        parts: list[_Part] = [(np.arange(len(ops)), ops, times)]
        unusual = [(i, event) for i, event in enumerate(plain) if not _RARE.isdisjoint(event)]
        parts += _columns([(i, *cell) for i, e in unusual for cell in _markers(e, strings)])
        parts.append((owners, numbers, numbered))
        # An upsert that lacks a tracked field says that it was empty, which history must keep.
        for number in fields.tracked if (ops == kinds.UPSERT).any() else ():
            lacking = ops == kinds.UPSERT
            lacking[owners[numbers == number]] = False
            parts.append((np.flatnonzero(lacking), number, np.nan))
        reads = [(i, e["read_at"]) for i, e in unusual if e.get("read_at") and e["op"] == "upsert"]
        parts += _columns([(i, kinds.READ, utc(at).timestamp()) for i, at in reads])
        ids = [event["id"] for event in plain]
        return cls(
            fields, Packed.of_strings(ids), _by_event(parts, len(ops)), Packed.of_strings(strings)
        )

    @classmethod
    def of_columns(
        cls,
        fields: FieldIndex,
        ids: Packed,
        ops: ArrayLike,
        times: ArrayLike,
        columns: Mapping[str, Floats | Codes],
        read_at: float | None = None,
    ) -> "Changes":
        """A run for each row. A number or a date is a float, and a list is its JSON."""
        upserts = np.broadcast_to(np.equal(ops, kinds.UPSERT), ids.size)
        patches = np.broadcast_to(np.equal(ops, kinds.PATCH), ids.size)
        given = {fields.numbers[name]: column for name, column in columns.items()}
        numbers = [*given, *(number for number in fields.tracked if number not in given)]
        grid, kept = np.empty((ids.size, len(numbers) + 2), CELL), []
        grid["kind"] = [0, *numbers, kinds.READ]
        grid["kind"][:, 0], grid["value"][:, 0], grid["value"][:, -1] = ops, times, read_at
        strings = [Packed.of_strings([])]
        for place, number in enumerate(numbers, 1):
            values = given.get(number, np.full(ids.size, np.nan))
            if isinstance(values, Codes):
                first = sum(part.size for part in strings)
                strings.append(values.strings)
                values = np.where(values.codes < 0, np.nan, first + values.codes)
            grid["value"][:, place] = values
            said = upserts if number in fields.tracked else upserts & ~np.isnan(values)
            kept.append(said | patches if number in given else said)
        mask = np.column_stack([np.ones(ids.size, bool), *kept, upserts & (read_at is not None)])
        cells = grid.view(f"V{CELL.itemsize}")[mask].view(CELL)  # Plain bytes are copied faster.
        return cls(fields, ids, Packed(cells, bounds_of(mask.sum(axis=1))), Packed.join(strings))

    @classmethod
    def join(cls, parts: Sequence["Changes"]) -> "Changes":
        if len(parts) == 1:
            return parts[0]
        ids, cells, strings = (
            Packed.join(some) for some in zip(*(it[1:] for it in parts), strict=True)
        )
        firsts = bounds_of(np.array([part.strings.size for part in parts]))[:-1]
        shifts = np.repeat(firsts, [len(part.cells.data) for part in parts])
        cells.data["value"] += shifts * (parts[0].fields.forms[cells.data["kind"]] >= STRING)
        return cls(parts[0].fields, ids, cells, strings)

    @property
    def size(self) -> int:
        return self.ids.size

    @property
    def times(self) -> Floats:
        """Of each run's first event."""
        return self.cells.data["value"][self.cells.bounds[:-1]]

    def take(self, runs: Indexes) -> "Changes":
        return self._replace(ids=self.ids.take(runs), cells=self.cells.take(runs))

    def events(self) -> Iterator[Event]:
        strings, cells = self.strings.to_strings(), iter(self.cells.data.tolist())
        for id, size in zip(self.ids.to_strings(), self.cells.sizes.tolist(), strict=True):
            yield from self._events(id, [next(cells) for _ in range(size)], strings)

    def _events(self, id: str, cells: list[tuple[int, float]], strings: list[str]) -> list[Event]:
        events: list[dict[str, Any]] = []
        event: dict[str, Any] = {}
        for kind, value in cells:
            if kind >= 0:
                form = self.fields.forms[kind]
                cell = strings[int(value)] if form >= STRING and value == value else value
                event["fields"][self.fields.names[kind]] = (
                    spelt(cell, form) if cell == cell else None
                )
            elif kind == kinds.READ:
                upserts = [earlier for earlier in events if earlier["op"] == "upsert"]
                event = {"seq": []}
                (upserts or [event])[-1]["read_at"] = time_at(value)
            elif kind <= kinds.UPSERT:
                fields: dict[str, Any] | None = {} if kind in (kinds.UPSERT, kinds.PATCH) else None
                event = {"op": _OP_NAMES[kind], "time": time_at(value), "fields": fields, "seq": []}
                events.append(event)
            elif kind == kinds.SEQ:
                event["seq"].append(int(value))
            elif kind == kinds.HOPS:
                event["hops"] = int(value)
            elif kind == kinds.MERGED_AT:
                event["merged_at"] = time_at(value)
            elif kind == kinds.AHEAD:
                event["ahead"] = True
            else:
                event["into"] = strings[int(value)]
        for event in events:
            halves = zip(event["seq"][::2], event["seq"][1::2], strict=True)
            event["seq"] = tuple(high << 32 | low for high, low in halves) or None
        return [Event(entity=self.fields.entity, id=id, **event) for event in events]


def _held(values: Any, forms: Any) -> tuple[Floats, list[str]]:
    """Events' values as cells hold them, and the strings that those point into."""
    known = np.not_equal(values, None)  # type: ignore[call-overload]
    numbers = np.full(len(values), np.nan)
    plain, dates, lists = (known & (forms == form) for form in (NUMBER, DATE, LIST))
    numbers[plain] = values[plain]
    numbers[dates] = list(map(seconds, values[dates]))
    values[lists] = list(map(held, values[lists], repeat(LIST)))
    strings = values[worded := known & (forms >= STRING)].tolist()
    numbers[worded] = np.arange(len(strings))
    return numbers, strings


def _markers(event: PlainEvent, strings: list[str]) -> Iterator[tuple[int, float]]:
    if event.get("merged_at"):
        yield kinds.HOPS, event.get("hops") or 1
        yield kinds.MERGED_AT, utc(event["merged_at"]).timestamp()
    for number in event.get("seq") or ():
        yield kinds.SEQ, number >> 32
        yield kinds.SEQ, number & 0xFFFFFFFF
    if event["op"] == "merge":
        strings.append(event["into"])
        yield kinds.INTO, len(strings) - 1
    if event.get("ahead"):
        yield kinds.AHEAD, event["time"].timestamp()


def _columns(cells: list[tuple[int, int, float]]) -> list[Any]:
    return [tuple(zip(*cells, strict=True))] if cells else []


def _by_event(parts: list[_Part], count: int) -> Packed:
    """The parts' cells, event after event. Within an event they keep their order."""
    owners = np.concatenate([part[0] for part in parts])
    cells, start = np.empty(len(owners), CELL), 0
    for events, kind, value in parts:
        some = cells[start : (start := start + np.size(events))]
        some["kind"], some["value"] = kind, value
    order = np.argsort(owners, kind="stable")
    return Packed(cells.take(order), bounds_of(np.bincount(owners, minlength=count)))
