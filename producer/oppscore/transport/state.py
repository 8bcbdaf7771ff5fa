"""Records as the compacted state topics hold them: deals by id, the rest by entity and id."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain

import orjson

from oppscore.crm import records
from oppscore.crm.arrays import Packed
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.state import State
from oppscore.transport.client import Offsets, Partition, RecordBatch
from oppscore.transport.cluster import Cluster
from oppscore.transport.topics import Topics

Stored = tuple[list[str], list[bytes | None]]  # Ids, and their records; None removes one.

# The key of no record. Its tombstone gives a quiet partition a reason to be compacted.
NUDGE = '["",""]'


def related_key(entity: str, id: str) -> str:
    return orjson.dumps((entity, id)).decode()


def retired_key(entity: str, id: str) -> str:
    return id if entity == DEAL and not id.startswith('["') else related_key(entity, id)


def stored_records(batch: RecordBatch, topics: Topics) -> dict[str, Stored]:
    """By entity."""
    keys: list[str] = list(map(bytes.decode, batch.keys()))  # type: ignore[arg-type]  # Compacted.
    if batch.topic == topics.deals.name and NUDGE not in keys:
        return {DEAL: (keys, batch.values)}
    found: dict[str, Stored] = defaultdict(lambda: ([], []))
    for key, record in zip(keys, batch.values, strict=True):
        is_pair = batch.topic != topics.deals.name and key.startswith('["')
        entity, id = orjson.loads(key) if is_pair else (DEAL, key)
        if key != NUDGE:
            found[entity][0].append(id)
            found[entity][1].append(record)
    return found


def load_state(cluster: Cluster, schema: Schema) -> State:
    """The stream's state at one moment, with the records that have retired. Those of a table that
    has left the config are passed over."""
    topics, state = cluster.topics, State(schema, keep_past=False)
    cluster.prepare(*(wanted := (topics.deals, topics.related, topics.outcomes)))
    retired: dict[str, dict[str, bytes | None]] = defaultdict(dict)
    for batch in chain.from_iterable(_up_to_a_cut(cluster, cluster.partitions(*wanted))):
        for entity, (ids, stored) in stored_records(batch, topics).items():
            if entity in schema.tables and batch.topic == topics.outcomes.name:
                retired[entity].update(zip(ids, stored, strict=True))
            elif entity in schema.tables:
                records.restore(state, entity, ids, stored)
    for entity, newest in retired.items():
        kept = {id: record for id, record in newest.items() if record is not None}
        records.add(state, entity, Packed.of_strings(list(kept)), Packed.of_bytes([*kept.values()]))
    return state


def _up_to_a_cut(cluster: Cluster, partitions: list[Partition]) -> Iterator[list[RecordBatch]]:
    # The bulk is read before the cut is chosen, so compaction has no time to remove part of it.
    with closing(cluster.reader()) as reader:
        reader.assign(dict.fromkeys(partitions, 0))
        yield from cluster.read_until(reader, cluster.admin.ends(partitions))
        cut = _cut(cluster, partitions)
        for batches in cluster.read_until(reader, cut):
            yield [_before(cut, batch) for batch in batches]


def _cut(cluster: Cluster, partitions: list[Partition]) -> Offsets:
    """Offsets that split no transaction. Writers that never all pause may have one split."""
    for _ in range(200):
        settled = cluster.admin.settled_ends(partitions)
        if (ends := cluster.admin.ends(partitions)) == settled:
            break
    return ends


def _before(cut: Offsets, batch: RecordBatch) -> RecordBatch:
    end = cut[batch.topic, batch.partition]
    count = bisect_left(range(len(batch.values)), end, key=lambda i: batch.message(i).offset)
    return replace(batch, values=batch.values[:count], keys=lambda: batch.keys()[:count])
