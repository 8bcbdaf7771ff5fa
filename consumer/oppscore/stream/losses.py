"""Finds what Kafka has lost since the scorer last ran, and carries on once a person says so."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, Self

import orjson

from oppscore.base import UserError
from oppscore.transport.checkpoints import (
    Checkpoint,
    deleted_topics,
    lost_state,
    position_records,
)
from oppscore.transport.client import Offsets
from oppscore.transport.cluster import Cluster
from oppscore.transport.topics import NUDGE, Topic

RELOAD = "publish a fresh export with `oppscore produce`"


class Losses(NamedTuple):
    state: list[str]  # State topics that were deleted.
    scores: list[str]  # The scores topic, if it was.
    inputs: list[str]  # Input topics that were, or that now end before the scorer's offset.
    expired: Offsets  # How many offsets of an input partition went before they were read.

    @classmethod
    def find(cls, cluster: Cluster, sources: Collection[str], checkpoint: Checkpoint) -> Self:
        admin, topics, inputs = cluster.admin, cluster.topics, cluster.inputs(sources)
        ids = checkpoint.manifest.topics if checkpoint.manifest else {}
        # All three only grow, so in this order a scorer at work stays between start and end.
        starts, places, ends = admin.starts(inputs), admin.committed(), admin.ends(inputs)
        # With no offset yet, `changes` is due from 0. A CRM's topic is due from its start, since
        # what it held before the scorer came is no loss.
        places = dict.fromkeys(cluster.partitions(topics.changes), 0) | checkpoint.offsets | places
        replaced = deleted_topics(cluster, ids, [topics.changes.name, *sources])
        replaced += [at[0] for at, end in ends.items() if places.get(at, 0) > end]
        missed = {at: start - places.get(at, start) for at, start in starts.items()}
        return cls(
            lost_state(cluster, checkpoint.manifest),
            deleted_topics(cluster, ids, [topics.scores.name]),
            sorted(set(replaced)),
            {at: count for at, count in missed.items() if count > 0 and at[0] not in replaced},
        )

    def messages(self) -> Iterator[str]:
        for name in self.state:
            yield f"The state topic {name} was deleted, so records are missing."
        for name in self.scores:
            yield f"The topic {name} was deleted, so quiet deals have no score."
        for name in self.inputs:
            yield f"The topic {name} was deleted or cut short, with any changes still unread."
        for (name, number), count in self.expired.items():
            yield f"Up to {count:,} messages of {name}/{number} expired before they were read."

    @property
    def needs_export(self) -> bool:
        """Only the CRM can bring back what is gone."""
        return bool(self.state or self.inputs or self.expired)

    def refuse(self) -> None:
        if any(self):
            then = f", then {RELOAD}" if self.needs_export else ""
            raise UserError(
                f"{' '.join(self.messages())} The scorer has stopped rather than go on as if "
                f"nothing were lost. Run `oppscore resume`{then}."
            )

    def mend(self, cluster: Cluster, sources: Collection[str], checkpoint: Checkpoint) -> None:
        """Save what can be saved. It can be run again until the manifest has been replaced."""
        topics, admin, inputs = cluster.topics, cluster.admin, cluster.inputs(sources)
        places = checkpoint.offsets | admin.committed()
        # Events are safe to apply twice, so lost state is rebuilt from all that Kafka still has.
        offsets = {
            at: start if self.state or at[0] in self.inputs else max(start, places.get(at, 0))
            for at, start in admin.starts(inputs).items()
        }
        admin.move_group(offsets)
        cluster.write(topics.checkpoints, position_records(offsets))
        if topics.children.name in self.state:
            _copy_child_rows(cluster, topics.outcomes, topics.children, _DEAL)
        elif topics.outcomes.name in self.state:
            _copy_child_rows(cluster, topics.children, topics.outcomes, _ID)
        if topics.deals.name in self.state:
            cluster.write(topics.deals, [(NUDGE, None)])  # An empty one counts as lost.


_ID, _DEAL = 1, 2  # The parts of a child row's key.


def _copy_child_rows(cluster: Cluster, source: Topic, target: Topic, placed_by: int) -> None:
    """Both topics hold each child row that names a deal, so either can refill the other."""
    places = cluster.partitioner(target)
    rows = ((it.key.decode(), it.value) for it in cluster.read(source) if it.key)
    children = (row for row in rows if row[0].startswith('["') and len(orjson.loads(row[0])) == 3)
    cluster.write(target, children, lambda key: places[orjson.loads(key)[placed_by]])
