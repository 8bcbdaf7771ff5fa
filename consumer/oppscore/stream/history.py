"""The score history as Kafka holds it: a transaction's scores, in a few compressed blocks.

A message for each score would cost more than scoring does. A block is a version byte and an LZ4
frame of JSON lines: a header, and then each score exactly as it was published.
"""

import time
import uuid
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from itertools import compress
from typing import Any, NamedTuple

import lz4.frame
import numpy as np
import orjson

from oppscore.base import UserError
from oppscore.crm.categorical import Categorical
from oppscore.stream.processor import Processor
from oppscore.stream.results import Messages
from oppscore.stream.setup import Setup
from oppscore.transport.client import Keyed
from oppscore.transport.cluster import Cluster

FORMAT = 1
_SCORES = 1000  # In a block. So few are compressed while they are in the CPU's cache.


class Block(NamedTuple):
    """Scores, and how each one's deal stood: its stage, and its seller's own probability."""

    sequence: int  # The wall clock in nanoseconds. Adding a score's place puts it in order.
    places: Any
    stage_names: list[str | None]
    stages: Any  # Places in `stage_names`.
    sellers: Any
    erased: list[str]  # Deals that every copy of the history must drop.
    scores: bytes

    def dump(self) -> bytes:
        header = self._asdict()
        scores = header.pop("scores")
        text = b"%b\n%b" % (orjson.dumps(header, option=orjson.OPT_SERIALIZE_NUMPY), scores)
        return b"%c%b" % (FORMAT, lz4.frame.compress(text))

    @classmethod
    def parse(cls, value: bytes, origin: str) -> "Block":
        if value[0] != FORMAT:
            raise UserError(
                f"{origin} is not in history format {FORMAT}. Upgrade oppscore if a newer one "
                "wrote it. No other program may write to that topic."
            )
        try:
            header, _, scores = lz4.frame.decompress(value[1:]).partition(b"\n")
            return cls(**orjson.loads(header), scores=scores)
        except (RuntimeError, ValueError, TypeError):
            raise UserError(f"{origin} is damaged. Write a tombstone for its key.") from None

    def without(self, ids: Collection[str]) -> "Block":
        lines = self.scores.splitlines()
        kept = [orjson.loads(line)["opportunity_id"] not in ids for line in lines]
        own = {n: list(compress(getattr(self, n), kept)) for n in ("places", "stages", "sellers")}
        return self._replace(scores=b"\n".join(compress(lines, kept)), **own)  # type: ignore[arg-type]


class Recorder:
    def __init__(self, setup: Setup, cluster: Cluster, processor: Processor) -> None:
        self._setup, self._cluster, self._processor = setup, cluster, processor
        self._sequence = 0

    def blocks(self, scores: Messages) -> list[Keyed]:
        if not (scores and self._setup.stream.history_days):
            return []
        state, model = self._processor.state, self._processor.model.id
        now = self._setup.as_of or datetime.now(UTC)
        max_bytes = self._cluster.max_bytes(self._cluster.topics.history)
        roles, size = state.schema.roles, len(scores)
        names = list(filter(None, (roles.stage, roles.probability)))
        deals = state.deals.read(state.deals.find([id for id, _ in scores]), names)
        stages, sellers = Categorical([None], np.zeros(size, np.int64)), np.full(size, np.nan)
        if roles.stage:
            stages = deals.column(roles.stage)
        if roles.probability:
            sellers = np.ascontiguousarray(deals.numbers(roles.probability))
        lines = [score or _deleted(id, model, now) for id, score in scores]
        sequence = max(time.time_ns(), self._sequence)
        self._sequence = sequence + size

        def dump(start: int, end: int) -> bytes:
            own, places = slice(start, end), np.arange(end - start)
            about = sequence + start, places, stages.values, stages.codes[own], sellers[own]
            return Block(*about, [], b"\n".join(lines[own])).dump()

        spans = ((start, min(start + _SCORES, size)) for start in range(0, size, _SCORES))
        return [(_new_key(), it) for span in spans for it in _fitting(dump, *span, max_bytes)]


def _fitting(dump: Callable[[int, int], bytes], start: int, end: int, most: int) -> list[bytes]:
    """Halve a span of scores until each part fits the topic. A nested function that called itself
    would be a cycle, and would hold every batch's scores until the next garbage collection."""
    if len(block := dump(start, end)) <= most or end - start == 1:
        return [block]
    middle = (start + end) // 2
    return _fitting(dump, start, middle, most) + _fitting(dump, middle, end, most)


def erasure(ids: list[str]) -> Keyed:
    return _new_key(), Block(time.time_ns(), [], [], [], [], ids, b"").dump()


def _new_key() -> str:
    """Compaction removes a block only when erasure writes its key again."""
    return uuid.uuid4().hex


def _deleted(id: str, model: str, now: datetime) -> bytes:
    """What stands for a tombstone."""
    keys = {"opportunity_id": id, "status": "deleted", "model": model, "as_of": now}
    return orjson.dumps(keys, option=orjson.OPT_UTC_Z)
