"""A record: what a CRM row's events add up to, in whichever order and however often they come."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

import orjson

from oppscore.base import UserError
from oppscore.crm.events import Event, Op
from oppscore.crm.values import utc

FORMAT = 1
MAX_RECORD_BYTES = 2 << 20
MAX_HISTORY = 32
MAX_HOPS = 16

# An event's place in the order: its time in seconds, then its `seq`.
Stamp = list[float]
Observation = list[Any]  # [stamp, value]


@dataclass(slots=True)
class Record:
    fields: dict[str, Any] = field(default_factory=dict)
    # The newest upsert or delete. It dates every field that is not in `patched`.
    whole: Stamp | None = None
    patched: dict[str, Stamp] = field(default_factory=dict)
    history: dict[str, list[Observation]] = field(default_factory=dict)
    # The tombstone stays: a late update must not revive a deleted record.
    deleted: bool = False
    # A change that the source lost after `whole`, which makes the record stale.
    gap: Stamp | None = None
    # When the record was last read whole from the CRM. That makes good every earlier gap.
    read_at: float = 0
    merged_into: str | None = None
    # What the scorer last said about a deal. Stored here so that both commit together.
    memo: list[Any] | None = None

    @property
    def exists(self) -> bool:
        """It is known whole, and not deleted."""
        return self.whole is not None and not self.deleted

    def apply(self, event: Event, tracked: Collection[str] = ()) -> list[str]:
        """Merge an admitted event, and name the fields that it changed.

        Of two events with equal stamps, the later arrival wins.
        """
        if self.merged_into is not None:
            return []
        seconds = event.time.timestamp()
        stamp = [seconds, *event.seq] if event.seq else [seconds]
        current = self.whole is None or stamp >= self.whole
        op, fields, changed = event.op, event.fields or {}, []
        if op == "patch":
            for name, value in fields.items():
                if name in tracked:
                    self._observe(name, stamp, value)
                if current and stamp >= self.patched.get(name, stamp):
                    if value != self.fields.get(name):
                        changed.append(name)
                    self.patched[name] = stamp
                    self.fields[name] = value
            return changed
        if op == "upsert":
            for name in tracked:
                self._observe(name, stamp, fields.get(name))
            if event.read_at:
                self.read_at = max(self.read_at, utc(event.read_at).timestamp())
        elif op == "merge":
            self.merged_into, self.deleted, self.whole = event.into, True, stamp
            changed = list(self.fields)
            self.fields, self.patched, self.history, self.gap = {}, {}, {}, None
            return changed
        if current and op == "gap":
            self.gap = max(stamp, self.gap or stamp)
        elif current:
            self.deleted = op != "upsert"
            changed = self._replace(stamp, {} if self.deleted else fields)
        if self.gap and self.gap <= max([self.read_at], stamp if current and op != "gap" else []):
            self.gap = None
        return changed

    def _replace(self, stamp: Stamp, fields: dict[str, Any]) -> list[str]:
        old, self.whole = self.fields, stamp
        if not old:
            self.fields = fields.copy()
            return list(fields)
        self.patched = {name: at for name, at in self.patched.items() if at > stamp}
        new = self.fields = fields | {name: old[name] for name in self.patched}
        return [name for name in old | new if old.get(name) != new.get(name)]

    def _observe(self, name: str, stamp: Stamp, value: Any) -> None:
        # Repeats are kept while there is room: a late event may yet fall between two of them.
        seen = self.history.setdefault(name, [])
        if not seen or stamp > seen[-1][0]:
            seen.append([stamp, value])
        else:
            place = bisect_left(seen, stamp, key=itemgetter(0))
            seen[place : place + (seen[place][0] == stamp)] = [[stamp, value]]
        if len(seen) > MAX_HISTORY:
            del seen[next((i for i in range(1, MAX_HISTORY) if seen[i][1] == seen[i - 1][1]), 0)]

    def hand_over(self, event: Event) -> list[Event]:
        """What a merged record's successor is sent: all that it knew, then each later event."""
        if self.merged_into is None:
            merging = event.op == "merge" and event.into and not self.deleted
            return list(self.events(event.entity, event.into or "")) if merging else []
        # Counting the hops ends the circle that two records merged into each other would make.
        if event.op in ("delete", "merge") or event.hops >= MAX_HOPS:
            return []
        return [event.model_copy(update={"id": self.merged_into, "hops": event.hops + 1})]

    def edited(
        self, entity: str, fields: dict[str, Any], at: float, tracked: Collection[str]
    ) -> "Record":
        """A copy with some fields set at a time, or just after its last change if that is later."""
        stamps = [self.whole or [at], *self.patched.values()]
        time = datetime.fromtimestamp(max(at, *(stamp[0] + 0.001 for stamp in stamps)), UTC)
        copy = Record.load(self.dump())
        copy.apply(Event(entity=entity, id="copy", op="patch", time=time, fields=fields), tracked)
        return copy

    def events(self, entity: str, id: str) -> Iterator[Event]:
        """Events that rebuild this record's values and history under `id`."""
        if self.whole is not None:
            older = {name: v for name, v in self.fields.items() if name not in self.patched}
            yield event_at(self.whole, entity, id, "delete" if self.deleted else "upsert", older)
        for name, seen in self.history.items():
            yield from (event_at(at, entity, id, "patch", {name: value}) for at, value in seen)
        for name, at in self.patched.items():
            yield event_at(at, entity, id, "patch", {name: self.fields[name]})
        if self.gap is not None:
            yield event_at(self.gap, entity, id, "gap", None)

    def dump(self) -> bytes:
        return sealed(self.body(), self.memo)

    def body(self) -> bytes:
        """The state up to its memo, which `sealed` adds once the deal is scored."""
        parts = (
            FORMAT,
            self.fields,
            self.whole,
            self.patched,
            self.history,
            self.deleted,
            self.gap,
            self.read_at,
            self.merged_into,
        )
        return orjson.dumps(parts)[:-1]

    @classmethod
    def load(cls, state: bytes) -> "Record":
        version, *parts = orjson.loads(state)
        if version != FORMAT:
            raise UserError(
                f"The stored state has format {version}, and this oppscore reads format {FORMAT}. "
                "Upgrade oppscore."
            )
        return cls(*parts)


def sealed(body: bytes, memo: list[Any] | None) -> bytes:
    return b"%b,%b]" % (body, orjson.dumps(memo))


def event_at(stamp: Stamp, entity: str, id: str, op: Op, fields: dict[str, Any] | None) -> Event:
    time, seq = datetime.fromtimestamp(stamp[0], UTC), tuple(map(int, stamp[1:]))
    return Event(entity=entity, id=id, op=op, time=time, seq=seq or None, fields=fields)
