"""Records as the compacted state topics hold them: deals by id, the rest by entity and id."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, repeat

import orjson

from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.store import Store
from oppscore.transport.client import Offsets, Partition, RecordBatch
from oppscore.transport.cluster import Cluster
from oppscore.transport.topics import Topics

State = tuple[str, str, bytes | None]  # An entity, an id, and the record; None removes it.


def related_key(entity: str, id: str) -> str:
    return orjson.dumps((entity, id)).decode()


def states(batch: RecordBatch, topics: Topics, schema: Schema) -> Iterator[State]:
    """Records of a table that has left the config are passed over."""
    keys: list[bytes] = batch.keys()  # type: ignore[assignment]  # Compacted topics demand a key.
    if batch.topic != topics.related.name:
        return zip(repeat(DEAL), map(bytes.decode, keys), batch.values)
    named = zip(map(orjson.loads, keys), batch.values, strict=True)
    return ((entity, id, state) for (entity, id), state in named if entity in schema.tables)


def load_store(cluster: Cluster, schema: Schema, *, retired: bool = False) -> Store:
    """The stream's state at one moment. `retired` adds the closed deals that have left memory."""
    topics, store = cluster.topics, Store(schema)
    wanted = [topics.deals, topics.related, *([topics.outcomes] if retired else [])]
    cluster.prepare(*wanted)
    outcomes: dict[str, bytes | None] = {}
    for batch in chain.from_iterable(_up_to_a_cut(cluster, cluster.partitions(*wanted))):
        if batch.topic == topics.outcomes.name:
            outcomes.update((id, state) for _, id, state in states(batch, topics, schema))
        else:
            for state in states(batch, topics, schema):
                store.put(*state)
    for id, outcome in outcomes.items():
        if outcome is not None and id not in store.states[DEAL]:
            store.put(DEAL, id, outcome)
    return store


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
