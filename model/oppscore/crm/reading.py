"""What a record's events add up to before some time. The present is the time before infinity."""

import numpy as np
from numpy.typing import NDArray

from oppscore.crm.arrays import Floats, Indexes
from oppscore.crm.cells import DELETE, GAP, HOPS, INTO, MERGE, READ, SEQ, UPSERT, Cells
from oppscore.crm.compiled import compiled, subroutine
from oppscore.crm.values import DAY

# What is known of a record: nothing, some patches, all of it, or that it is gone.
UNKNOWN, PARTIAL, WHOLE, DELETED, MERGED = range(5)

# A tracked field's first values all count, up to this many. After those, each day's last does.
EVERY_VALUE = 32

SUMMARY = np.dtype(
    [
        ("status", np.int64),
        ("into", np.int64),  # The row that a merged record continues in.
        ("whole_at", np.float64),  # The time of the newest upsert, delete or merge.
        ("changed_at", np.float64),
        ("gap_at", np.float64),  # The time of a gap that nothing has made good, or NaN.
    ]
)


@subroutine
def hops(cells: Cells, event: int, end: int) -> float:
    """0 for a record's own event."""
    inherited = event + 1 < end and cells[event + 1]["kind"] == HOPS
    return float(cells[event + 1]["value"]) if inherited else 0.0


@subroutine
def is_seen(cells: Cells, event: int, end: int, before: float, most_hops: float) -> bool:
    count = hops(cells, event, end)
    if count > most_hops:
        return False
    return bool(
        cells[event]["value"] < before and (not count or cells[event + 2]["value"] < before)
    )


@subroutine
def base_hops(cells: Cells, start: int, end: int, before: float) -> float:
    """A survivor's values stand: inherited events count only until it is known whole itself.

    They come first in a record, most hops first. So an account that has one patch of its own, and
    inherits an upsert, is that upsert with the patch on top, whichever is newer.
    """
    base = np.inf
    if start < end and hops(cells, start, end):
        for at in range(start, end):
            if DELETE <= cells[at]["kind"] <= UPSERT and is_seen(cells, at, end, before, base):
                base = hops(cells, at, end)
    return base


@subroutine
def compare(cells: Cells, one: int, other: int, end: int) -> float:
    """Below 0 if one event is before the other by time, then `seq`; 0 if they tie."""
    if cells[one]["value"] != cells[other]["value"]:
        return float(cells[one]["value"] - cells[other]["value"])
    one += 3 if hops(cells, one, end) else 1
    other += 3 if hops(cells, other, end) else 1
    while True:
        more = one < end and cells[one]["kind"] == SEQ
        others = other < end and cells[other]["kind"] == SEQ
        if not (more and others):
            return 1.0 * more - 1.0 * others
        if cells[one]["value"] != cells[other]["value"]:
            return float(cells[one]["value"] - cells[other]["value"])
        one, other = one + 1, other + 1


@compiled
def read(
    cells: Cells,
    starts: Indexes,
    sizes: NDArray[np.int32],
    rows: Indexes,
    times: Floats,
    slots: Indexes,
    values: Floats,
    summaries: NDArray[np.void],
) -> None:
    """Fill in each row's summary, and its values for the fields that have a slot."""
    for i, row in enumerate(rows):
        start = starts[row] if row >= 0 else 0
        end, before = start + (sizes[row] if row >= 0 else 0), times[i]
        base, seen = base_hops(cells, start, end, before), False
        status, into, whole_at, changed_at, gap_at = UNKNOWN, -1, np.nan, np.nan, np.nan
        for slot in range(values.shape[1]):
            values[i, slot] = np.nan
        for at in range(start, end):
            kind, value = cells[np.uint64(at)]["kind"], cells[np.uint64(at)]["value"]
            if kind >= 0:
                if seen and slots[kind] >= 0:
                    values[i, slots[kind]] = value
            elif kind == INTO and seen:
                into = int(value)
                break
            elif kind <= UPSERT:
                seen = is_seen(cells, at, end, before, base)
                if not seen:
                    continue
                if kind in (UPSERT, DELETE, MERGE):
                    for slot in range(values.shape[1] if status else 0):
                        values[i, slot] = np.nan
                    status = WHOLE if kind == UPSERT else DELETED if kind == DELETE else MERGED
                    whole_at, gap_at = value, np.nan
                elif kind in (GAP, READ):
                    gap_at = value if kind == GAP else np.nan
                # That a merged record was deleted says nothing of its survivor.
                gone = kind == DELETE and hops(cells, at, end)
                status = UNKNOWN if gone else max(status, PARTIAL)
                if kind not in (GAP, READ) and not changed_at > value:
                    changed_at = value
        for slot in range(values.shape[1] if status == DELETED else 0):
            values[i, slot] = np.nan
        summary = summaries[i]
        summary["status"], summary["into"], summary["gap_at"] = status, into, gap_at
        summary["whole_at"], summary["changed_at"] = whole_at, changed_at


@subroutine
def observe(
    cells: Cells, start: int, end: int, field: int, before: float, found: Indexes, events: Indexes
) -> int:
    """List the cells that make up a tracked field's history, with their events, and count them.

    Whether a value counts depends on the set of events alone, and one that has ceased to count
    never does again. So the stream can drop it, and still agree with training in any order.
    """
    base, count, values, event, seen = base_hops(cells, start, end, before), 0, 0, start, False
    for at in range(start, end):
        kind = cells[np.uint64(at)]["kind"]
        if kind <= UPSERT:
            if hops(cells, at, end) != hops(cells, event, end):
                values = 0
            event, seen = at, is_seen(cells, at, end, before, base)
            if seen and kind == DELETE:
                count, values = 0, EVERY_VALUE + 1
        elif kind == field and seen:
            last = events[count - 1] if count else -1
            if count and compare(cells, last, event, end) == 0:
                count, values = count - 1, max(values, 1)  # The later arrival takes its place.
            else:
                if count and values > EVERY_VALUE:
                    count -= cells[last]["value"] // DAY == cells[event]["value"] // DAY
                values += 1
            found[count], events[count] = at, event
            count += 1
    return count


@compiled
def histories(
    cells: Cells,
    starts: Indexes,
    sizes: NDArray[np.int32],
    rows: Indexes,
    times: Floats,
    field: int,
) -> tuple[Indexes, Floats, Floats]:
    """Each row's history of a tracked field: where each begins, then the times and the values."""
    longest = total = 0
    for row in rows:
        longest, total = max(longest, sizes[row]), total + sizes[row] // 2
    found, events = np.empty(longest, np.int64), np.empty(longest, np.int64)
    bounds, moments, values = np.empty(len(rows) + 1, np.int64), np.empty(total), np.empty(total)
    bounds[0] = end = 0
    for i, row in enumerate(rows):
        count = observe(
            cells, starts[row], starts[row] + sizes[row], field, times[i], found, events
        )
        for n in range(count):
            moments[end], values[end] = cells[events[n]]["value"], cells[found[n]]["value"]
            end += 1
        bounds[i + 1] = end
    return bounds, moments[:end], values[:end]


@compiled
def timelines(
    cells: Cells,
    starts: Indexes,
    sizes: NDArray[np.int32],
    rows: Indexes,
    slots: Indexes,
    width: int,
) -> tuple[Indexes, Indexes, Floats]:
    """Each upsert or patch that the rows have now: its row's place, its first cell, and the
    values after it."""
    total = 0
    for row in rows:
        for at in range(starts[row], starts[row] + sizes[row]):
            total += cells[at]["kind"] <= UPSERT
    owners, events = np.empty(total, np.int64), np.empty(total, np.int64)
    values, last = np.empty((total, width)), -1
    for i, row in enumerate(rows):
        start, end, first = starts[row], starts[row] + sizes[row], last + 1
        base, seen = base_hops(cells, start, end, np.inf), False
        for at in range(start, end):
            kind = cells[at]["kind"]
            if kind <= UPSERT:
                seen = kind > GAP and kind != DELETE and is_seen(cells, at, end, np.inf, base)
                if seen:
                    last += 1
                    owners[last], events[last] = i, at
                    for slot in range(width):
                        blank = kind == UPSERT or last == first
                        values[last, slot] = np.nan if blank else values[last - 1, slot]
            elif kind >= 0 and seen and slots[kind] >= 0:
                values[last, slots[kind]] = cells[at]["value"]
    return owners[: last + 1], events[: last + 1], values[: last + 1]
