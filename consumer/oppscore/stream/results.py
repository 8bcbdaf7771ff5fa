"""What the processor makes of one batch."""

from collections import Counter
from dataclasses import dataclass, field

from oppscore.crm.arrays import Indexes, Packed
from oppscore.crm.events import Event

Messages = list[tuple[str, bytes | None]]  # Deals' ids, and a value for each; None removes it.


class DealWrites:
    """Deals' records in the order of writing, some at a time. An empty one removes its deal."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.rows: list[Indexes] = []
        self.records: list[Packed] = []

    def __len__(self) -> int:
        return len(self.ids)

    def put(self, rows: Indexes, ids: list[str], records: Packed) -> None:
        self.ids += ids
        self.rows.append(rows)
        self.records.append(records)

    def remove(self, rows: Indexes, ids: list[str]) -> None:
        self.put(rows, ids, Packed.of_bytes([b""] * len(ids)))


@dataclass
class Writes:
    """For the state topics. A record of None removes it."""

    deals: DealWrites = field(default_factory=DealWrites)
    related: list[tuple[str, str, bytes | None]] = field(default_factory=list)  # Entity and id.
    # Entity, id, and for a child row its deal, whose partition gets a copy.
    retired: list[tuple[str, str, str | None, bytes | None]] = field(default_factory=list)
    freed_blocks: dict[str, int] = field(default_factory=dict)  # Keys, and their partitions.

    def __bool__(self) -> bool:
        return bool(self.deals or self.related or self.retired or self.freed_blocks)


@dataclass
class Results:
    """They must be committed together, or the processor thrown away."""

    scores: Messages = field(default_factory=list)
    writebacks: Messages = field(default_factory=list)
    state: Writes = field(default_factory=Writes)
    follow_ups: list[Event] = field(default_factory=list)
    refused: list[tuple[int, str]] = field(default_factory=list)  # A place in the events, and why.
    applied: int = 0
    ahead: list[Event] = field(default_factory=list)  # Applied, though dated in the future.
    newest: dict[str, float] = field(default_factory=dict)  # By table, the last event's time.
    unknown_labels: Counter[tuple[str, str]] = field(default_factory=Counter)  # Table and field.
    missing: Counter[str] = field(default_factory=Counter)
