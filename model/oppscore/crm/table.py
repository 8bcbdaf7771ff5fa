"""One table's records: a row for each id, and each row's events as cells."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import ArrayLike, NDArray

from oppscore.crm import reading, writing
from oppscore.crm.arrays import Flags, Floats, Heap, Indexes, Packed, factorize, grow, order_by
from oppscore.crm.categorical import Categorical
from oppscore.crm.cells import (
    AHEAD,
    CELL,
    GAP,
    HOPS,
    INTO,
    LIST,
    MARKERS,
    MERGED_AT,
    STRING,
    UPSERT,
    Cells,
    FieldIndex,
)
from oppscore.crm.changes import Changes
from oppscore.crm.compiled import compiled
from oppscore.crm.events import MAX_HOPS
from oppscore.crm.links import Backlinks
from oppscore.crm.notes import NOTE
from oppscore.crm.strings import Strings

NOW = np.inf
_RARELY_SHARED = ("text", "id")  # They have a pool of their own, so that labels stay in cache.
_NO_SUMMARIES = np.zeros(0, reading.SUMMARY)


class Records(NamedTuple):
    """Some rows as they stood. `values` has a column for each of `names`."""

    table: "Table"
    names: list[str]
    values: Floats
    summaries: NDArray[np.void]
    rows: Indexes
    before: Floats

    @property
    def status(self) -> Indexes:
        return self.summaries["status"]

    @property
    def found(self) -> Flags:
        """Something is known of the record, and it is not gone."""
        found: Flags = (self.status == reading.PARTIAL) | (self.status == reading.WHOLE)
        return found

    def numbers(self, name: str) -> Floats:
        """A field as cells hold it."""
        return self.values[:, self.names.index(name)]

    def column(self, name: str) -> Categorical:
        return self.table.decode(name, self.numbers(name))


class History(NamedTuple):
    """A tracked field's past values, oldest first. Row `i` has those from `bounds[i]` on."""

    bounds: Indexes
    times: Floats
    values: Floats


class Timeline(NamedTuple):
    """Some rows' upserts and patches, in turn."""

    owners: Indexes  # A place among the rows.
    events: Indexes  # Where each begins in the heap, until the table next changes.
    times: Floats
    upserts: Flags
    after: Records


class Table:
    def __init__(
        self,
        fields: FieldIndex,
        ids: Mapping[str, Strings],
        labels: Strings,
        texts: Strings,
        *,
        keep_past: bool,
    ) -> None:
        """`ids` has every table's, since a link is the code of an id, which is also its row."""
        self.fields, self.ids, self._keep_past = fields, ids[fields.entity], keep_past
        self._heap = Heap(CELL)
        self._notes = np.zeros(0, NOTE)
        self.exported = np.zeros(0, np.int64)  # Rows that come from a file, and from no log.
        self.on_change: Callable[[Table, Indexes], None] | None = None
        links = {INTO: self.ids} | {
            number: ids[field.to] for number, field in enumerate(fields.fields.values()) if field.to
        }
        by_kind = {
            number: self.ids
            if name == fields.key
            else texts
            if field.type in _RARELY_SHARED
            else labels
            for number, (name, field) in enumerate(fields.fields.items())
            if fields.forms[number] >= STRING
        } | links
        self._pools = list(dict.fromkeys(by_kind.values()))
        self._pool_of = np.full(len(fields.names) + MARKERS, -1)
        self._pool_of[list(by_kind)] = list(map(self._pools.index, by_kind.values()))
        self.backlinks = {kind: Backlinks() for kind in (*links, *fields.parties)}

    def __len__(self) -> int:
        return int(self._heap.count)

    @property
    def heap(self) -> Heap:
        """Links add ids at any time, so it catches up here. The spare row makes row -1 empty."""
        self._heap.add_rows(self.ids.size + 1)
        return self._heap

    @property
    def notes(self) -> NDArray[np.void]:
        """By row, what the scorer last said about each deal."""
        grow(self._notes, self.ids.size)
        return self._notes

    def rows(self) -> Indexes:
        return np.flatnonzero(self.heap.sizes)

    def find(self, ids: Sequence[str]) -> Indexes:
        """Each id's row, or -1."""
        return self.ids.find(Packed.of_strings(ids))

    def ids_of(self, rows: Indexes) -> list[str]:
        return self.ids.take(rows).to_strings()

    def holds(self, rows: Indexes) -> Flags:
        held: Flags = self.heap.sizes[rows] > 0
        return held

    def pool(self, name: str) -> Strings:
        """The strings that a field's codes stand for."""
        pool: Strings = self._pools[self._pool_of[self.fields.numbers[name]]]
        return pool

    def apply(self, changes: Changes, rows: Indexes) -> Indexes:
        """Add each run to its row, and return the rows that this changed."""
        cells = changes.cells._replace(data=changes.cells.data.copy())
        for pool, places, indexes in self._strings_in(cells.data):
            cells.data["value"][places] = codes = pool.add(changes.strings, indexes)
            self._link(pool, cells.data, places, codes, rows, cells.bounds)
        changed = self._insert(rows, cells)
        if self.on_change:
            self.on_change(self, changed)
        return changed

    def _insert(self, rows: Indexes, cells: Packed) -> Indexes:
        heap, runs = self.heap, order_by(rows)
        by_row = np.flatnonzero(np.diff(rows[runs], prepend=-1, append=-2))
        if self._keep_past and len(by_row) <= len(rows) and AHEAD not in cells.data["kind"]:
            # A file may list a row's newest event first, which insertion is slow for.
            runs = np.argsort(cells.data["value"][cells.bounds[:-1]], kind="stable")
            runs = runs[order_by(rows[runs])]
        rows = rows[runs[by_row[:-1]]]
        merged = np.empty(len(cells.data) + heap.sizes[rows].sum(), CELL)
        held = heap.starts, heap.sizes
        bounds, reordered = writing.insert(heap.data, *held, rows, by_row, runs, *cells, merged)
        if not self._keep_past:
            kept = writing.prune(merged, bounds, self.fields.tracked, len(self._pool_of))
            merged = merged[:kept]
        changed = writing.differ(
            heap.data.view(np.uint8), *held, rows, merged.view(np.uint8), bounds, CELL.itemsize
        )
        heap.put(rows, Packed(merged, bounds))
        if (doubtful := np.flatnonzero(~np.isnan(reordered))).size:
            # Their order is now a guess, which counts as a gap until the record comes whole.
            gaps = np.array([(GAP, time + 0.001) for time in reordered[doubtful]], CELL)
            self._insert(rows[doubtful], Packed(gaps, np.arange(len(gaps) + 1)))
        return rows[changed]

    def redate(self, events: Indexes, times: Floats) -> None:
        """Move events of a `Timeline`, each to a time that keeps it in its place."""
        self.heap.data["value"][events] = times

    def underlay(self, rows: Indexes, times: Floats, values: Floats) -> None:
        """Give rows a first version, which holds from a time until they are known whole.

        It is an inherited upsert, beneath all others. `values` has a column for each field.
        """
        grid = np.empty((len(rows), 3 + len(self.fields.names)), CELL)
        grid["kind"] = [UPSERT, HOPS, MERGED_AT, *range(len(self.fields.names))]
        grid["value"] = np.column_stack([times, np.full(len(rows), MAX_HOPS), times, values])
        first = Packed(grid.ravel(), np.arange(len(rows) + 1) * grid.shape[1])
        self._insert(rows, first.keep(~np.isnan(first.data["value"])))

    def drop(self, rows: Indexes) -> None:
        self.heap.clear(rows := rows[self.holds(rows)])
        self._notes[rows[rows < len(self._notes)]] = 0

    def extract(self, rows: Indexes) -> Changes:
        """The changes that rebuild these rows anywhere, a run for each."""
        cells, strings, count = self.heap.get(rows), [Packed.of_bytes([])], 0
        for pool, places, codes in self._strings_in(cells.data):
            strings.append(pool.take(codes))
            cells.data["value"][places] = np.arange(count, count := count + len(codes))
        return Changes(self.fields, self.ids.take(rows), cells, Packed.join(strings))

    def read(self, rows: Indexes, names: Sequence[str] = (), before: ArrayLike = NOW) -> Records:
        """The rows as they stood before a time, one for all or one for each. Row -1 is unknown."""
        heap, names, times = self.heap, list(names), np.full(len(rows), before, float)
        values = np.empty((len(rows), len(names)))
        summaries, slots = np.empty(len(rows), reading.SUMMARY), self.fields.slots(names)
        reading.read(heap.data, heap.starts, heap.sizes, rows, times, slots, values, summaries)
        return Records(self, names, values, summaries, rows, times)

    def history(self, rows: Indexes, name: str, before: ArrayLike = NOW) -> History:
        heap, times, field = self.heap, np.full(len(rows), before, float), self.fields.numbers[name]
        return History(*reading.histories(heap.data, heap.starts, heap.sizes, rows, times, field))

    def timeline(self, rows: Indexes, names: list[str]) -> Timeline:
        heap, slots = self.heap, self.fields.slots(names)
        held = heap.data, heap.starts, heap.sizes
        owners, events, values = reading.timelines(*held, rows, slots, len(names))
        firsts = heap.data.take(events)
        before = np.nextafter(firsts["value"], NOW)
        after = Records(self, names, values, _NO_SUMMARIES, rows[owners], before)
        return Timeline(owners, events, firsts["value"], firsts["kind"] == UPSERT, after)

    def is_merged(self, rows: Indexes) -> Flags:
        if not self.backlinks[INTO].size:
            return np.zeros(len(rows), bool)
        return np.array(self.read(rows).status == reading.MERGED)

    def survivors(self, rows: Indexes, before: ArrayLike = NOW) -> Indexes:
        """Each row, or the one that it continues in after merges."""
        rows, times = rows.copy(), np.full(len(rows), before, float)
        moving = np.arange(len(rows) if self.backlinks[INTO].size else 0)
        for _ in range(MAX_HOPS):
            if not len(moving):
                break
            into = self.read(rows[moving], (), times[moving]).summaries["into"]
            moving = moving[into >= 0]
            rows[moving] = into[into >= 0]
        return rows

    def aliases(self, rows: Indexes) -> tuple[Indexes, Indexes]:
        """The rows, and those that were merged into them: each with a place in `rows`."""
        found = [(np.arange(len(rows)), rows)]
        while self.backlinks[INTO].size and len(found[-1][0]) and len(found) <= MAX_HOPS:
            places, merged = self.backlinks[INTO].of(found[-1][1])
            found.append((found[-1][0][places], merged))
        places, merged = map(np.concatenate, zip(*found, strict=True))
        return places, merged

    def decode(self, name: str, numbers: Floats) -> Categorical:
        """A field's cells as Python values: a float, a string, a tuple for a list, or None."""
        distinct, codes = factorize(np.ascontiguousarray(numbers))
        form, known = self.fields.forms[self.fields.numbers[name]], distinct[1:]
        values: list[Any] = self.pool(name).decode(known) if form >= STRING else known.tolist()
        if form == LIST:
            values = [tuple(orjson.loads(items)) for items in values]
        return Categorical([None, *values], codes)

    def mark(self, used: Mapping[Strings, Flags]) -> None:
        """Flag the strings that this table's rows use, and list its links afresh."""
        self.backlinks = {kind: Backlinks() for kind in self.backlinks}
        used[self.ids][rows := self.rows()] = True
        for some in np.array_split(rows, len(rows) // 20_000 + 1):
            cells = self.heap.get(some)
            for pool, places, codes in self._strings_in(cells.data):
                used[pool][codes] = True
                self._link(pool, cells.data, places, codes, some, cells.bounds)
        self.heap.compact()

    def _strings_in(self, cells: Cells) -> Iterator[tuple[Strings, Indexes, Indexes]]:
        """For each pool, where its strings are among the cells, and what those hold."""
        bounds, places, codes = _by_pool(cells, self._pool_of, len(self._pools))
        for pool, start, end in zip(self._pools, bounds, bounds[1:], strict=False):
            if start < end:
                yield pool, places[start:end], codes[start:end]

    def _link(
        self, pool: Strings, cells: Cells, at: Indexes, codes: Indexes, rows: Indexes, runs: Indexes
    ) -> None:
        for kind, backlinks in self.backlinks.items():
            if self._pools[self._pool_of[kind]] is pool:
                own = cells["kind"][at] == kind
                backlinks.add(rows[np.searchsorted(runs, at[own], "right") - 1], codes[own])


@compiled
def _by_pool(cells: Cells, pool_of: Indexes, pools: int) -> tuple[Indexes, Indexes, Indexes]:
    bounds = np.zeros(pools + 2, np.int64)
    for cell in cells:
        if pool_of[cell["kind"]] >= 0 and cell["value"] == cell["value"]:
            bounds[pool_of[cell["kind"]] + 2] += 1
    for pool in range(2, pools + 2):
        bounds[pool] += bounds[pool - 1]
    places, codes = np.empty(bounds[-1], np.int64), np.empty(bounds[-1], np.int64)
    for place, cell in enumerate(cells):
        pool = pool_of[cell["kind"]]
        if pool >= 0 and cell["value"] == cell["value"]:
            places[bounds[pool + 1]], codes[bounds[pool + 1]] = place, cell["value"]
            bounds[pool + 1] += 1
    return bounds, places, codes
