"""Records as the compacted state topics hold them: deals in blocks, the rest by entity and id.

The key of a child row that names a deal has that deal too.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import orjson

from oppscore.base import UserError
from oppscore.crm import records
from oppscore.crm.arrays import Packed
from oppscore.crm.records import Stored
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.state import State
from oppscore.transport import blocks
from oppscore.transport.checkpoints import lost_state, read_checkpoint
from oppscore.transport.client import Offsets, Partition, RecordBatch
from oppscore.transport.cluster import MAX_POLL, Cluster
from oppscore.transport.topics import NUDGE, Topics


def related_key(entity: str, id: str) -> str:
    return orjson.dumps((entity, id)).decode()


def retired_key(entity: str, id: str, deal: str | None) -> str:
    if deal:
        return orjson.dumps((entity, id, deal)).decode()
    return id if entity == DEAL and not id.startswith('["') else related_key(entity, id)


def stored_records(batch: RecordBatch, topics: Topics) -> Iterator[tuple[str, Stored]]:
    """Each entity, with some of its records."""
    if batch.topic == topics.deals.name:
        yield from ((DEAL, lot.stored) for lot in blocks.unpack(batch))
        return
    found: dict[str, list[Any]] = defaultdict(list)
    for key, record in zip(blocks.state_keys(batch), batch.values, strict=True):
        entity, id, *deal = orjson.loads(key) if key.startswith('["') else (DEAL, key)
        if key != NUDGE:
            found[entity].append((id, deal[0] if deal else None, record))
    yield from ((entity, Stored(*zip(*rows, strict=True))) for entity, rows in found.items())


class StateCopy:
    """The whole state, put together from its topics, with the records that have retired. The child
    rows are among those, so their copies are not read. A table that has left the config is passed
    over."""

    def __init__(self, cluster: Cluster, schema: Schema) -> None:
        self.state, self._topics = State(schema, keep_past=False), cluster.topics
        wanted = self._topics.deals, self._topics.related, self._topics.outcomes
        cluster.prepare(*wanted)
        if lost := lost_state(cluster, read_checkpoint(cluster).manifest):
            raise UserError(
                f"The state topic {lost[0]} was deleted, so records are missing. "
                "Run `oppscore resume`."
            )
        self.partitions = cluster.partitions(*wanted)
        # A record that moves leaves a tombstone in the other topic, which may be read after it. So
        # of a table's two topics, the one with less in it is kept aside, and added afterwards.
        self._aside: dict[str, dict[str, bytes | None]] = defaultdict(dict)

    def take(self, batches: Iterable[RecordBatch]) -> None:
        schema, due = self.state.schema, defaultdict[str, dict[str, None]](dict)
        for batch in batches:
            for entity, (ids, _, stored) in stored_records(batch, self._topics):
                if entity not in schema.tables:
                    continue
                aside = self._aside[entity]
                if (batch.topic == self._topics.outcomes.name) == (entity in schema.children):
                    records.restore(self.state, entity, ids, stored)
                else:
                    aside.update(zip(ids, stored, strict=True))
                due[entity] |= dict.fromkeys(filter(aside.__contains__, ids) if aside else ())
        for entity, wanted in due.items():
            kept = ((id, record) for id in wanted if (record := self._aside[entity][id]))
            while some := dict(islice(kept, MAX_POLL)):
                packed = Packed.of_strings(list(some)), Packed.of_bytes(list(some.values()))
                records.add(self.state, entity, *packed)


def load_state(cluster: Cluster, schema: Schema) -> State:
    """The stream's state at one moment."""
    copy = StateCopy(cluster, schema)
    copy.take(chain.from_iterable(_up_to_a_cut(cluster, copy.partitions)))
    return copy.state


def _up_to_a_cut(cluster: Cluster, partitions: list[Partition]) -> Iterator[list[RecordBatch]]:
    # The bulk is read before the cut is chosen, so compaction has no time to remove part of it.
    with closing(cluster.reader()) as reader:
        reader.assign(dict.fromkeys(partitions, 0))
        yield from cluster.read_until(reader, cluster.admin.ends(partitions))
        cut = _cut(cluster, partitions)
        for batches in cluster.read_until(reader, cut):
            yield [_before(cut, batch) for batch in batches]


def _cut(cluster: Cluster, partitions: list[Partition]) -> Offsets:
    """Offsets that split no transaction. If the writers never all pause, one that is just
    committing may be in for some partitions and out for others."""
    for _ in range(200):
        settled = cluster.admin.settled_ends(partitions)
        if cluster.admin.ends(partitions) == settled:
            break
    return settled


def _before(cut: Offsets, batch: RecordBatch) -> RecordBatch:
    end = cut[batch.topic, batch.partition]
    count = bisect_left(range(len(batch.values)), end, key=lambda i: batch.message(i).offset)
    return replace(batch, values=batch.values[:count], keys=lambda: batch.keys()[:count])
