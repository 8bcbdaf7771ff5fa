"""Keeps a Parquet copy of the history topic, and erases deals from both.

Kafka has the original. Any number of processes may fill one copy, since adding is idempotent.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from filelock import FileLock
from pydantic import BaseModel, ValidationError

from oppscore.crm.durable import replace_file
from oppscore.crm.schema import DEAL
from oppscore.crm.snapshots import Snapshots
from oppscore.jobs.score_files import ID, SCHEMA, SEQUENCE, ScoreFiles
from oppscore.stream.history import Block, erasure
from oppscore.transport.client import Message, Offsets
from oppscore.transport.cluster import Cluster
from oppscore.transport.topics import RETENTION

ROWS_AT_ONCE = 50_000

_FROM_HEADER = ("stage", "seller_probability", SEQUENCE, "json")
_KEYS = {it.name: it.type for it in SCHEMA if it.name not in _FROM_HEADER}
_PARSING = pyarrow.json.ParseOptions(
    pa.schema(_KEYS | {"cause": pa.struct({"kind": pa.string()})}),
    unexpected_field_behavior="ignore",
)


class _Progress(BaseModel):
    topic: str = ""  # Its id. One that was made again has other offsets.
    offsets: dict[int, int] = {}
    erased: set[str] = set()  # No file holds these deals.
    purged: bool = True  # Nor does Kafka, as far as is known.


@dataclass
class Unsaved:
    """What has been read from Kafka since the last save."""

    topic: str  # Its id.
    retention: int  # In milliseconds; negative is for ever.
    starts: Offsets
    offsets: Offsets  # All before these has been added.
    scores: pa.Table = field(default_factory=SCHEMA.empty_table)
    erased: set[str] = field(default_factory=set)

    def add(self, blocks: list[Block]) -> float:
        """Returns the earliest `as_of` among them, in seconds."""
        self.erased.update(id for block in blocks for id in block.erased)
        if not (blocks := [block for block in blocks if block.scores]):
            return inf
        scores = pa.concat_tables([self.scores, new := _table(blocks)])
        self.scores = scores.combine_chunks() if scores[ID].num_chunks > 64 else scores
        return float(pc.min(new["as_of"]).value / 1e6)

    def cut(self) -> "Unsaved":
        """Hand over what it holds, and go on empty."""
        held = replace(self)
        self.starts, self.scores, self.erased = self.offsets, SCHEMA.empty_table(), set()
        return held


class ScoreCopy:
    def __init__(self, snapshots: Path) -> None:
        self.folder = snapshots / "scores"
        self.files, self._snapshots = ScoreFiles(self.folder), Snapshots(snapshots)
        # BI tools pass over names that begin with a dot.
        self._progress_file, self._lock = self.folder / ".progress", FileLock(self.folder / ".lock")

    def update(self, cluster: Cluster) -> None:
        """Copy all that Kafka has now."""
        if not (unsaved := self.begin(cluster)):
            return
        ends = cluster.admin.ends(unsaved.offsets)
        with closing(cluster.reader()) as reader:
            reader.assign(unsaved.offsets)
            for batches in cluster.read_until(reader, ends):
                for blocks in in_lots([it for batch in batches for it in batch.messages()]):
                    unsaved.add(blocks)
                    if len(unsaved.scores) >= ROWS_AT_ONCE:
                        self.save(unsaved.cut())
                unsaved.offsets = reader.positions()
        self.save(unsaved)

    def begin(self, cluster: Cluster) -> Unsaved | None:
        """Where to read on. None if no scorer has made the topic."""
        topic = cluster.topics.history
        if not (found := cluster.admin.descriptions([topic.name]).get(topic.name)):
            return None
        progress = self._progress()
        done = progress.offsets if progress.topic == found.id else {}
        starts = {(topic.name, n): done.get(n, 0) for n in range(found.partitions)}
        return Unsaved(found.id, int(*cluster.admin.options(topic.name, RETENTION)), starts, starts)

    def save(self, unsaved: Unsaved) -> None:
        expired = time.time_ns() - unsaved.retention * 10**6 if unsaved.retention >= 0 else 0
        with self._changing() as progress:
            self._erase(progress, unsaved.erased)
            erased = pc.is_in(unsaved.scores[ID], pa.array(progress.erased, pa.string()))
            progress.purged &= not pc.any(erased).as_py()
            recent = pc.greater_equal(unsaved.scores[SEQUENCE], max(expired, 0))
            self.files.add(unsaved.scores.filter(pc.and_not(recent, erased)))
            self.files.tidy(expired)
            if progress.topic != unsaved.topic:
                progress.topic, progress.offsets = unsaved.topic, {}
            for at, offset in unsaved.offsets.items():
                # It is behind if the folder was emptied meanwhile, and then the gap must be read.
                if (done := progress.offsets.get(at[1], 0)) >= unsaved.starts[at]:
                    progress.offsets[at[1]] = max(done, offset)

    def erased(self) -> set[str]:
        return self._progress().erased | self._snapshots.erased(DEAL)

    def erase(self) -> int:
        """Remove the deals that were erased from the snapshots, and count the rows that went."""
        with self._changing() as progress:
            return self._erase(progress, ())

    def purge(self, cluster: Cluster) -> int:
        """Write each block that has an erased deal again without it, so that compaction removes
        the old one, and tell the other copies. Counts the scores that went."""
        topic, progress = cluster.topics.history, self._progress()
        if progress.purged or not cluster.admin.descriptions([topic.name]):
            return 0
        ids, untold = progress.erased, set(progress.erased)
        marks = {b'{"opportunity_id":%b' % orjson.dumps(id) for id in ids}
        newest: dict[str, tuple[int, bytes, int]] = {}
        for message in cluster.read(topic):
            newest.pop(key := (message.key or b"").decode(), None)
            for block in _blocks([message]):
                untold -= set(block.erased)
                starts = (line.partition(b',"status":"')[0] for line in block.scores.splitlines())
                if count := sum(map(marks.__contains__, starts)):
                    newest[key] = message.partition, block.without(ids).dump(), count
        with closing(cluster.writer()) as writer:
            for key, (partition, value, _) in newest.items():
                writer.send(topic.name, [(key, value)], {key: partition})
            writer.flush()
        lots = (sorted(untold)[at : at + 200] for at in range(0, len(untold), 200))
        cluster.write(topic, map(erasure, lots))
        with self._changing() as progress:
            progress.purged = progress.erased <= ids
        return sum(count for _, _, count in newest.values())

    def _erase(self, progress: _Progress, more: Collection[str]) -> int:
        if not (new := (self._snapshots.erased(DEAL) | set(more)) - progress.erased):
            return 0
        progress.erased |= new
        progress.purged = False
        return self.files.remove(new)

    @contextmanager
    def _changing(self) -> Iterator[_Progress]:
        """Progress is noted last, so that whatever a crash cuts short is done again."""
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(exist_ok=True)
        with self._lock:
            yield (progress := self._progress())
            content = progress.model_dump_json().encode()
            replace_file(self._progress_file, content, self.folder / ".draft")

    def _progress(self) -> _Progress:
        try:
            return _Progress.model_validate_json(self._progress_file.read_bytes())
        except (FileNotFoundError, ValidationError):
            return _Progress()  # Reading everything again does no harm.


def in_lots(messages: list[Message]) -> Iterator[list[Block]]:
    """A poll's blocks may hold a million scores, too many to unpack together."""
    lot, size = list[Block](), 0
    for block in _blocks(messages):
        lot.append(block)
        if (size := size + len(block.places)) >= ROWS_AT_ONCE // 5:
            yield lot
            lot, size = [], 0
    yield lot


def _blocks(messages: list[Message]) -> Iterator[Block]:
    for it in messages:
        if it.value:
            yield Block.parse(it.value, f"Message {it.topic}/{it.partition}/{it.offset}")


def _table(blocks: list[Block]) -> pa.Table:
    text = b"\n".join(block.scores for block in blocks)
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
    parsed = pyarrow.json.read_json(pa.BufferReader(text), reading, _PARSING)
    columns = {name: parsed[name] for name in _KEYS} | {
        "cause": pc.struct_field(parsed["cause"], "kind"),
        "stage": [it.stage_names[code] for it in blocks for code in it.stages],
        "seller_probability": [seller for it in blocks for seller in it.sellers],
        SEQUENCE: [it.sequence + place for it in blocks for place in it.places],
        "json": text.split(b"\n"),
    }
    return pa.table(columns, schema=SCHEMA)
