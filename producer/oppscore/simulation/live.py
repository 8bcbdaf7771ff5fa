"""The simulated CRM's future, played at a set rate and dated by the wall clock."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from math import inf, nextafter

from oppscore.crm.events import Event
from oppscore.simulation.crm import Simulation, arrivals, event
from oppscore.simulation.market import Change

LARGEST_BATCH = 1000
SHORTEST_PAUSE = 0.05


class Live:
    """The `count` changes that follow the day `after`; by default all that follow the export."""

    def __init__(self, crm: Simulation, after: float | None = None, count: int | None = None):
        self._after = crm.days if after is None else after
        self._changes = islice(crm.changes(self._after), count)
        self._held: dict[int, float] = {}

    @property
    def position(self) -> float:
        """The `after` that would resume the stream with nothing lost, and a little repeated."""
        return min(self._held.values(), default=self._after)

    def events(self) -> Iterator[Event]:
        for number, late_or_not in arrivals(self._made()):
            del self._held[number]
            yield late_or_not

    def batches(self, rate: float) -> Iterator[list[Event]]:
        """Events as they fall due, `rate` a second. A slow reader is not flooded afterwards."""
        events = self.events()
        size = int(min(max(rate * SHORTEST_PAUSE, 1), LARGEST_BATCH))
        due = time.monotonic()
        while batch := list(islice(events, size)):
            yield batch
            now = time.monotonic()
            due = max(due + len(batch) / rate, now - 1)
            time.sleep(max(due - now, 0))

    def _made(self) -> Iterator[tuple[Change, tuple[int, Event]]]:
        for number, change in enumerate(self._changes):
            # Just before it, since other changes may share its instant.
            self._after = self._held[number] = nextafter(change.day, -inf)
            yield change, (number, event(change, datetime.now(UTC)))
