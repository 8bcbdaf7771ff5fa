"""What a partial history leaves unsaid: how records began, and when deals closed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from math import inf
from typing import Any

from oppscore.crm.events import UNDATED, Event
from oppscore.crm.schema import DEAL
from oppscore.crm.values import DAY
from oppscore.training.lifecycles import Lifecycle, days

GUESSED = 0.02  # A field guessed for more of its table's records than this is hindsight.
PURE = 0.98  # A stage closes deals if this share of those in it have one outcome.


class Openings:
    """Fills in how records began, and counts the fields for which that was a guess."""

    def __init__(self) -> None:
        self._records = 0
        self._patched: set[str] = set()
        self._assumed: Counter[str] = Counter()  # Taken never to have changed.
        self._unknown: Counter[str] = Counter()  # Changed, and from what nobody says.

    def fill(
        self, events: list[Event], time: datetime, trusted: float, ending: Iterable[str] = ()
    ) -> list[Event]:
        """The upsert at `time` that a record's history lacks, if it does.

        A first version from before `trusted` needs none. `ending` are fields never to copy back.
        """
        self._records += 1
        first = events[0]
        whole = next((event for event in events if event.op == "upsert"), None)
        if whole is None or (whole is first and 0 < days(first.time) <= trusted):
            return []
        earlier = [event for event in events[: events.index(whole)] if event.op == "patch"]
        changed = {name for event in earlier for name in event.fields or ()}
        initial = {name for e in earlier if e.time == first.time for name in e.fields or ()}
        hidden = {*changed, *ending}
        fields = {name: value for name, value in (whole.fields or {}).items() if name not in hidden}
        self._patched |= changed
        self._assumed.update(fields.keys())
        self._unknown.update(changed - initial if first.entity == DEAL else changed)
        if whole.time == time == UNDATED:
            return []
        return [whole.model_copy(update={"time": time, "seq": None, "fields": fields})]

    def guessed(self) -> set[str]:
        """A field that the history tracks, and that did not change, is no guess."""
        untracked = {name: n for name, n in self._assumed.items() if name not in self._patched}
        guessed = self._unknown + Counter(untracked)
        return {name for name, count in guessed.items() if count > GUESSED * self._records}


class Closings:
    """Where history tracks the stage but not the outcome's field, a last stage marks the close."""

    def __init__(self) -> None:
        self._outcomes: dict[str, Counter[bool | None]] = defaultdict(Counter)
        self._entered: list[tuple[str, str, float]] = []

    def note(self, id: str, life: Lifecycle, turned: float | None, seen: list[Any]) -> None:
        if not seen:
            return
        stage = seen[-1][1]
        self._outcomes[stage][life.won] += 1
        others = [place for place, (_, value) in enumerate(seen) if value != stage]
        if life.won is not None and len(seen) > 1:
            entered = seen[max(others, default=-1) + 1][0][0] / DAY
            if entered:
                self._entered.append((id, stage, min(entered, turned or inf)))

    def found(self) -> Iterator[tuple[str, float]]:
        closing = {
            stage
            for stage, counts in self._outcomes.items()
            if max(counts[True], counts[False]) >= PURE * counts.total()
        }
        return ((id, time) for id, stage, time in self._entered if stage in closing)
