"""The exactly-once loop: read, process, then commit scores, state and offsets together."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from itertools import cycle

from oppscore.stream.admission import verify
from oppscore.stream.history import Recorder
from oppscore.stream.metrics import Metrics
from oppscore.stream.processor import Processor
from oppscore.stream.replica import Replica
from oppscore.stream.results import Results
from oppscore.stream.router import Routed, Router
from oppscore.stream.setup import Setup
from oppscore.transport.checkpoints import Manifest, position_records
from oppscore.transport.client import Assignment, Keyed, Offsets, OutageError, Writer
from oppscore.transport.cluster import Cluster, behind
from oppscore.transport.topics import NUDGE, Topic

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.25  # Also how often the group is asked whether it wants to rebalance.
_SMALL_BATCH = 512
_NO_OFFSET = -1
_REMINDER_SECONDS = 30
_CHECKPOINT_SECONDS = 5
_NUDGE_SECONDS = 6 * 3600


class Session:
    """One set of clients and the memory that goes with them.

    Memory runs ahead of Kafka until a commit succeeds, so after any error the whole is discarded.
    """

    def __init__(
        self,
        setup: Setup,
        cluster: Cluster,
        manifest: Manifest,
        processor: Processor,
        metrics: Metrics,
    ) -> None:
        self.processor = processor
        self._setup, self._cluster, self._metrics = setup, cluster, metrics
        self._topics, self._manifest = cluster.topics, manifest
        self._router = Router(cluster, setup.schema, setup.sources)
        self._replica = Replica(cluster, processor)
        self._history = Recorder(setup, cluster, processor)
        self._assignment: Assignment | None = None  # Set once its partitions are restored.
        self._committed: Offsets = {}
        self._checkpointed: Offsets = {}
        self._group_asked = self._next_nudge = self._next_reminder = self._next_checkpoint = 0.0
        self._limit = min(_SMALL_BATCH, setup.stream.max_batch)
        with ExitStack() as opened:
            # Two take turns: a broker makes a writer back off until its last commit is wound up.
            ids = [f"{setup.transactional_id}.{turn}" for turn in "ab"]
            self._writers = cycle(
                [opened.enter_context(closing(cluster.transactions(id))) for id in ids]
            )
            self._reader = opened.enter_context(closing(cluster.reader(strict=True)))
            topics = [self._topics.changes.name, *setup.source_topics]
            self._member = opened.enter_context(closing(cluster.member(topics)))
            self.close = opened.pop_all().close

    def steps(self, patience: float = _IDLE_SECONDS) -> Iterator[bool]:
        """Work in short steps, with no transaction open between them. True: nothing was to do."""
        log.info("Joining the group %s.", self._setup.kafka.prefix)
        while True:
            assignment = self._ask_group()
            if assignment is None:
                yield False
            elif assignment is not self._assignment:
                yield from self._take_over(assignment)
            else:
                yield self._process(assignment, patience)

    def caught_up(self) -> bool:
        """The whole group has committed its input, and what others wrote has been read here."""
        if any(self._cluster.lag(self._cluster.inputs(self._setup.source_topics)).values()):
            return False
        ends = self._cluster.admin.ends(self._replica.followed())
        return not behind(self._reader.positions(), ends)

    def finish(self) -> None:
        """Bring the checkpoint up to date. Once the group's offsets and the messages have expired,
        an older one would make messages that were read look lost."""
        if self._assignment:
            self._next_checkpoint = 0.0
            with suppress(OutageError):
                self._commit(self._assignment, Routed(), Results())

    def _ask_group(self) -> Assignment | None:
        if self._assignment and time.monotonic() - self._group_asked < _IDLE_SECONDS:
            return self._assignment
        assignment = self._member.poll(0 if self._assignment else 0.05)
        self._group_asked = time.monotonic()
        if self._assignment and assignment is not self._assignment:
            self._replica.read_to(self._reader.positions())
            self._assignment, self._metrics.restored = None, False
        return assignment

    def _take_over(self, assignment: Assignment) -> Iterator[bool]:
        """Restore an assignment, unless the group replaces it first.

        The last owner may have a transaction open. If it passed the group's check, it had already
        written everything, so waiting for its offsets and reading to the very end takes it in.
        If it had not, it can never commit.
        """
        started = time.monotonic()
        self._cluster.prepare(*self._setup.topics)
        changes = self._topics.changes.name
        self._replica.own({number for topic, number in assignment.partitions if topic == changes})
        while (committed := self._member.committed(assignment.partitions)) is None:
            yield False
            if self._member.poll(0) is not assignment:
                return
        checkpoint = verify(self._cluster, self._manifest, self._setup.source_topics)
        starts = self._cluster.admin.starts([*assignment.partitions, *self._replica.positions])
        self._replica.read_to({at: max(n, starts[at]) for at, n in self._replica.positions.items()})
        ends = self._cluster.admin.ends(self._replica.positions)
        self._reader.assign(self._replica.positions)
        for batches in self._cluster.read_until(self._reader, ends):
            for batch in batches:
                self._replica.load(batch)
            self._replica.read_to(self._reader.positions())
            yield False
            if self._member.poll(0) is not assignment:
                return
        places = starts | checkpoint.offsets | committed  # The group's offsets may have expired.
        # An offset that the group lacks goes with the first commit, or it would show as lag.
        self._committed = {at: committed.get(at, _NO_OFFSET) for at in assignment.partitions}
        self._checkpointed = checkpoint.offsets
        self._reader.assign({at: places[at] for at in self._committed} | self._replica.followed())
        unmoved, now = self.processor.unmoved, self._setup.as_of or datetime.now(UTC)
        for results in self.processor.catch_up(self._setup.stream.background_batch, now):
            self._commit(assignment, Routed(), results)
            yield False
            if self._member.poll(0) is not assignment:
                return
        if unmoved:  # The next try reads on, to take in what the whole group has moved.
            self._await_move(unmoved)
            yield False
            return
        self._assignment, self._metrics.restored = assignment, True
        log.info(
            "Scoring %d partitions, with %s deals restored in %.1f s.",
            len(assignment.partitions),
            f"{len(self.processor.state.deals):,}",
            time.monotonic() - started,
        )

    def _await_move(self, rows: int) -> None:
        if time.monotonic() > self._next_reminder:
            self._next_reminder = time.monotonic() + _REMINDER_SECONDS
            topic = self._topics.children.name
            log.info("Waiting for the group to move %s child rows to %s.", f"{rows:,}", topic)
        time.sleep(_IDLE_SECONDS)

    def _process(self, assignment: Assignment, patience: float) -> bool:
        batches = self._reader.poll(0 if self.processor.waiting else patience, self._limit)
        now, as_of, inputs = datetime.now(UTC), self._setup.as_of, []
        for batch in batches:
            if (batch.topic, batch.partition) in self._committed:
                inputs.append(batch)
            else:
                self._replica.load(batch, as_of or now)

        routed = self._router.sort(inputs, now, as_of)
        backlog = self._setup.stream.background_batch
        results = self.processor.handle(routed.events, as_of or now, backlog, time.monotonic())
        self._router.route_results(routed, results)
        self._replica.free_blocks(results.state, time.time(), backlog)

        self._commit(assignment, routed, results)
        self._metrics.count(inputs, routed, results, self._router.intake.dropped)
        return not (batches or self.processor.waiting or self.processor.postponed or results.state)

    def _commit(self, assignment: Assignment, routed: Routed, results: Results) -> None:
        positions = self._reader.positions()
        moved = {at: positions[at] for at, done in self._committed.items() if positions[at] != done}
        nudge = time.monotonic() > self._next_nudge and bool(self._committed)
        checkpoint = self._checkpoint_due(self._committed | moved)
        if not (moved or results.state or results.scores or nudge or checkpoint):
            return
        started, ends = time.monotonic(), self._metrics.state_ends
        writer = next(self._writers)
        writer.begin()
        self._send(writer, routed, results, checkpoint)
        if nudge:
            self._nudge(writer, assignment)
        # The group checks a transaction only through its offsets, so there is always one.
        writer.commit(moved or dict([min(self._committed.items())]), assignment)
        self._committed |= moved
        self._checkpointed |= checkpoint
        self._metrics.commits += 1
        self._replica.wrote_to(ends)
        self._pace(time.monotonic() - started)

    def _checkpoint_due(self, offsets: Offsets) -> Offsets:
        if time.monotonic() < self._next_checkpoint:
            return {}
        self._next_checkpoint = time.monotonic() + _CHECKPOINT_SECONDS
        return {
            at: offset for at, offset in offsets.items() if offset != self._checkpointed.get(at)
        }

    def _send(self, writer: Writer, routed: Routed, results: Results, checkpoint: Offsets) -> None:
        topics = self._topics
        outputs: list[tuple[Topic, Sequence[Keyed]]] = [
            (topics.scores, results.scores),
            (topics.history, self._history.blocks(results.scores)),
            (topics.writeback, results.writebacks),
            (topics.changes, routed.forwards),
            (topics.checkpoints, position_records(checkpoint)),
            (
                topics.dead_letters,
                [(letter.origin, letter.dump()) for letter in routed.dead_letters],
            ),
        ]
        for topic, records in outputs:
            if records:
                homes = self._cluster.partitioner(topic).by_key([key for key, _ in records])
                writer.send(topic.name, records, homes)
        for messages in self._replica.messages(results.state, time.time()):
            writer.send(*messages)

    def _nudge(self, writer: Writer, assignment: Assignment) -> None:
        """Kafka closes a segment, and so can compact it, only when it is written to. Without this,
        a quiet partition would keep a deleted record's earlier versions for ever."""
        topics, self._next_nudge = self._topics, time.monotonic() + _NUDGE_SECONDS
        for number in (
            number for name, number in assignment.partitions if name == topics.changes.name
        ):
            for topic in topics.state:
                writer.send(topic.name, [(NUDGE, None)], {NUDGE: number})

    def _pace(self, seconds: float) -> None:
        """Grow batches while they commit well within the timeout; a slow link gets small ones."""
        quick = seconds < self._setup.kafka.transaction_seconds / 4
        wanted = self._limit * 2 if quick else self._limit // 2
        self._limit = min(max(wanted, _SMALL_BATCH), self._setup.stream.max_batch)
