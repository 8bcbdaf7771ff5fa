"""oppscore's topics: their names, how they are created, and what an existing one must satisfy."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from oppscore.base import UserError
from oppscore.crm.records import MAX_RECORD_BYTES
from oppscore.transport.client import MAX_WRITE_BYTES
from oppscore.transport.settings import HISTORY_DAYS

# The key of no record. Its tombstone gives a quiet partition a reason to be compacted.
NUDGE = '["",""]'
RETENTION = "retention.ms"

_MINUTE, _DAY = 60_000, 86_400_000
# The longest that an overwritten or deleted value waits for compaction, once its segment is closed.
# Only a later write closes a segment.
MAX_COMPACTION_LAG_MS = _DAY
# Only closed segments are compacted, so small ones keep a restore short. The least lag lets a
# reader finish a consistent cut before a newer record can remove one that is in it.
_COMPACTED: dict[str, str | int] = {
    "cleanup.policy": "compact",
    "segment.bytes": 64 << 20,
    "segment.ms": 60 * _MINUTE,
    "min.compaction.lag.ms": _MINUTE,
    "max.compaction.lag.ms": MAX_COMPACTION_LAG_MS,
}
# Kafka removes whole segments, and compaction joins small ones, so their size bounds the overstay.
_HISTORY: dict[str, str | int] = {
    "cleanup.policy": "compact,delete",
    RETENTION: HISTORY_DAYS * _DAY,
    "segment.bytes": 2 * MAX_WRITE_BYTES,
    "max.compaction.lag.ms": MAX_COMPACTION_LAG_MS,
}


class TopicDescription(NamedTuple):
    """A topic as the cluster has it."""

    partitions: int
    policy: str
    max_bytes: int
    id: str = ""  # A topic that is deleted and made again gets another.


@dataclass(frozen=True)
class Topic:
    name: str
    options: dict[str, str | int] = field(hash=False)
    why_policy: str | None = None  # What another cleanup policy would lose.
    is_state: bool = False

    @property
    def creation_options(self) -> dict[str, str]:
        options = {"max.message.bytes": MAX_WRITE_BYTES} | self.options
        return {name: str(value) for name, value in options.items()}

    def check(self, actual: TopicDescription, changes: TopicDescription) -> None:
        policy = self.options["cleanup.policy"]
        least = MAX_RECORD_BYTES + (64 << 10) if self.is_state else 1_000_000
        if self.why_policy and set(actual.policy.split(",")) != set(str(policy).split(",")):
            raise UserError(
                f"The topic {self.name} has cleanup.policy={actual.policy}, so {self.why_policy}. "
                + self._remedy(f"cleanup.policy={f'[{policy}]' if ',' in str(policy) else policy}")
            )
        if actual.max_bytes < least:
            raise UserError(
                f"The topic {self.name} takes messages of {actual.max_bytes:,} bytes, and oppscore "
                f"may write {least:,}. " + self._remedy(f"max.message.bytes={MAX_WRITE_BYTES}")
            )
        if self.is_state and actual.partitions != changes.partitions:
            raise repartitioned(
                f"The topic {self.name} has {actual.partitions} partitions "
                f"and the changes topic has {changes.partitions}"
            )

    def _remedy(self, option: str) -> str:
        return f"Run: kafka-configs.sh --alter --topic {self.name} --add-config {option}"


def repartitioned(symptom: str) -> UserError:
    return UserError(
        f"{symptom}, so records would be parted from their state. A partition count cannot change: "
        "set a new kafka.prefix with the kafka.partitions you want, and load it with "
        "`oppscore produce`."
    )


class Topics:
    def __init__(self, prefix: str) -> None:
        def state(name: str) -> Topic:
            return Topic(f"{prefix}.{name}", _COMPACTED, "quiet records would expire", True)

        self.changes = Topic(
            f"{prefix}.changes", {"cleanup.policy": "delete"}, "patches would be compacted away"
        )
        self.scores = Topic(f"{prefix}.scores", _COMPACTED, "quiet deals' scores would expire")
        self.history = Topic(f"{prefix}.history", _HISTORY, "scores could not expire or be erased")
        self.writeback = Topic(f"{prefix}.writeback", _COMPACTED)
        self.dead_letters = Topic(
            f"{prefix}.dead-letters",
            {"cleanup.policy": "compact,delete", RETENTION: 30 * _DAY},
        )
        self.checkpoints = Topic(
            f"{prefix}.checkpoints", _COMPACTED, "the scorer could not tell when changes are lost"
        )
        self.deals = state("state.deals")
        self.related = state("state.related")
        self.outcomes = state("state.outcomes")
        self.children = state("state.children")

    @property
    def state(self) -> list[Topic]:
        return [topic for topic in self if topic.is_state]

    def __iter__(self) -> Iterator[Topic]:
        return iter(vars(self).values())


class SyncTopics(NamedTuple):
    """What `oppscore sync` remembers. Nothing else reads these."""

    cursors: Topic
    digests: Topic

    @classmethod
    def of(cls, prefix: str) -> "SyncTopics":
        why = "sync would forget what it has published"
        return cls(*(Topic(f"{prefix}.sync.{name}", _COMPACTED, why) for name in cls._fields))
