"""How events join a record: each takes its place in the order, and what is then moot can go."""

import numpy as np
from numpy.typing import NDArray

from oppscore.crm.arrays import Flags, Floats, Indexes, equal
from oppscore.crm.cells import AHEAD, DELETE, GAP, MERGE, PATCH, READ, UPSERT, Cells
from oppscore.crm.compiled import compiled, subroutine
from oppscore.crm.events import MAX_CLOCK_SKEW
from oppscore.crm.reading import base_hops, compare, hops, observe

_MAX_SKEW = MAX_CLOCK_SKEW.total_seconds()
_TICK = 1e-5  # Seconds.


@subroutine
def _is_before(cells: Cells, one: int, other: int, end: int) -> bool:
    order = hops(cells, other, end) - hops(cells, one, end)
    if order == 0:
        order = compare(cells, one, other, end)
    return bool(order < 0 or (order == 0 and cells[one]["kind"] == GAP != cells[other]["kind"]))


@compiled
def insert(
    held: Cells,
    starts: Indexes,
    sizes: NDArray[np.int32],
    rows: Indexes,
    runs_by_row: Indexes,
    runs: Indexes,
    new: Cells,
    new_bounds: Indexes,
    out: Cells,
) -> tuple[Indexes, Floats]:
    """Write each row's events, old and new, to `out` in order. Returns where each row begins, and
    the time of an edit that events from the future gave way to, or NaN.
    """
    bounds, longest = np.zeros(len(rows) + 1, np.int64), 0
    for i, row in enumerate(rows):
        size = 0 + sizes[row]
        for run in runs[runs_by_row[i] : runs_by_row[i + 1]]:
            size += new_bounds[run + 1] - new_bounds[run]
        bounds[i + 1], longest = bounds[i] + size, max(longest, size)
    work, order = np.empty(longest, out.dtype), np.empty(longest, np.int64)
    reordered = np.empty(len(rows))
    for i, row in enumerate(rows):
        end, count, reordered[i] = 0, 0, np.nan
        for at in range(starts[row], starts[row] + sizes[row]):
            work[end], end = held[np.uint64(at)], end + 1
        for run in runs[runs_by_row[i] : runs_by_row[i + 1]]:
            for at in range(new_bounds[run], new_bounds[run + 1]):
                work[end], end = new[np.uint64(at)], end + 1
        any_ahead = False
        for event in range(end):
            any_ahead |= work[event]["kind"] == AHEAD
            if work[event]["kind"] <= UPSERT:
                if any_ahead and event >= sizes[row]:
                    _follow_if_repeat(work, order, count, event, end)
                place = count
                while place and _is_before(work, event, order[place - 1], end):
                    place -= 1
                if (
                    any_ahead
                    and place < count
                    and _gives_way(work, order, place, count, event, end)
                ):
                    for early in range(place, count):
                        work[order[early]]["value"] = work[event]["value"] - _TICK * (count - early)
                    place, reordered[i] = count, work[event]["value"]
                for later in range(count, place, -1):
                    order[later] = order[later - 1]
                order[place], count = event, count + 1
        written = bounds[i]
        for at in order[:count]:
            out[written], written, at = work[at], written + 1, at + 1
            while at < end and work[at]["kind"] > UPSERT:
                out[np.uint64(written)], written, at = work[np.uint64(at)], written + 1, at + 1
    return bounds, reordered


@subroutine
def _time_ahead(cells: Cells, event: int, end: int) -> float:
    """The time that an event from the future came with; NaN for any other."""
    for at in range(event + 1, end):
        if cells[at]["kind"] == AHEAD:
            return float(cells[at]["value"])
        if not UPSERT < cells[at]["kind"] < 0:
            break
    return np.nan


@subroutine
def _gives_way(cells: Cells, order: Indexes, place: int, count: int, event: int, end: int) -> bool:
    """A new edit is properly dated, and only events from the future come after its place. They
    arrived first, so they were made first."""
    is_edit = cells[event]["kind"] >= PATCH and not hops(cells, event, end)
    is_repeat = place > 0 and compare(cells, order[place - 1], event, end) == 0
    if not is_edit or is_repeat or not np.isnan(_time_ahead(cells, event, end)):
        return False
    for later in range(place, count):
        if not _time_ahead(cells, order[later], end) <= cells[event]["value"] + _MAX_SKEW:
            return False
    return True


@subroutine
def _follow_if_repeat(cells: Cells, order: Indexes, count: int, event: int, end: int) -> None:
    """An event from the future that has given way must not outrank the edit by coming again."""
    time = cells[event]["value"]
    for place in range(count):
        if _time_ahead(cells, order[place], end) == time:
            cells[event]["value"] = cells[order[place]]["value"]
            if compare(cells, order[place], event, end) == 0:
                return
            cells[event]["value"] = time


@compiled
def prune(cells: Cells, bounds: Indexes, tracked: Indexes, fields: int) -> int:
    """Drop, in place, each cell that the present cannot depend on, whatever events still come.
    Returns how many are left."""
    longest = 0
    for i in range(len(bounds) - 1):
        longest = max(longest, bounds[i + 1] - bounds[i])
    found, events = np.empty(longest, np.int64), np.empty(longest, np.int64)
    kept, set_in = np.zeros(len(cells), np.bool_), np.full(fields, -1)
    start = written = 0
    for i in range(len(bounds) - 1):
        end = bounds[i + 1]
        for field in tracked:
            for n in range(observe(cells, start, end, field, np.inf, found, events)):
                kept[found[n]] = True
        _mark_current(cells, start, end, kept, set_in)
        for at in range(start, end):
            cells[np.uint64(written)] = cells[np.uint64(at)]
            written += kept[np.uint64(at)]
        start, bounds[i + 1] = end, written
    return written


@subroutine
def _mark_current(cells: Cells, start: int, end: int, kept: Flags, set_in: Indexes) -> None:
    """From the newest event back, mark what nothing newer has replaced.

    Of upsert(Stage, Notes), patch(Notes), upsert(Stage, Notes), patch(Notes), that is the last
    patch and the last upsert's Stage. The first upsert stays too, with only the Stage that
    history has marked.
    """
    base, after = base_hops(cells, start, end, np.inf), end
    replaced = deleted = gap_settled = False
    merge = merge_end = -1
    for event in range(end - 1, start - 1, -1):
        kind = cells[event]["kind"]
        if kind > UPSERT:
            continue
        alive = not deleted and hops(cells, event, end) <= base
        # The newest stays even with nothing to say, since it shows that the record exists.
        needed = after == end or (alive and (kind == DELETE or (kind == UPSERT and not replaced)))
        if kind in (GAP, READ):
            needed, gap_settled = alive and not (replaced or gap_settled), True
        for at in range(event + 1, after):
            field = cells[at]["kind"]
            if field >= 0:
                kept[at] |= alive and not replaced and set_in[field] != start
                needed, set_in[field] = needed | kept[at], start
            elif field == AHEAD and cells[at]["value"] != cells[event]["value"]:
                needed = True  # It was moved, and a repeat must be too.
        for at in range(event, after):
            if cells[at]["kind"] < 0:
                kept[at] = needed
        if kind == MERGE:
            merge, merge_end = event, after
        replaced, deleted = replaced or DELETE <= kind <= UPSERT, deleted or kind == DELETE
        after = event
    for at in range(start, end if merge >= 0 else start):
        kept[at] = merge <= at < merge_end


@compiled
def differ(
    held: NDArray[np.uint8],
    starts: Indexes,
    sizes: NDArray[np.int32],
    rows: Indexes,
    new: NDArray[np.uint8],
    bounds: Indexes,
    width: int,
) -> Flags:
    """Whether each row's cells are other than they were."""
    changed = np.empty(len(rows), np.bool_)
    for i, row in enumerate(rows):
        changed[i] = sizes[row] != bounds[i + 1] - bounds[i]
        if not changed[i]:
            size = sizes[row] * width
            changed[i] = not equal(held, starts[row] * width, new, bounds[i] * width, size)
    return changed
