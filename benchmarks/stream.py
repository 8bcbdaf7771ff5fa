"""The stream on real Apache Kafka: oppscore on each client against the peers, round by round."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import orjson
import psutil
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.figures import Figure
from benchmarks.workload import NOW, Workload

ROOT = Path(__file__).parents[1]
PARTITIONS = 6
PATIENCE = 900


class Contender:
    """One or more scorer processes, with topics of their own, and a client on each side of them."""

    def __init__(self, name, servers, command):
        self.name, self._command, self.processes = name, command, []
        self._servers, self._changes = servers, f"{name}.changes"
        self.scores = {}
        common = {"bootstrap.servers": servers, "log_level": 2}
        self._admin = AdminClient(common)
        compacted = {"cleanup.policy": "compact"}
        topics = [NewTopic(self._changes, PARTITIONS)]
        if "oppscore" not in name:
            topics += [
                NewTopic(f"{name}.{t}", PARTITIONS, config=compacted) for t in ("scores", "state")
            ]
        for created in self._admin.create_topics(topics).values():
            created.result()
        writing = common | {"partitioner": "murmur2_random"}
        self._bulk = Producer(writing | {"transactional.id": f"{name}-feed", "linger.ms": 100})
        self._bulk.init_transactions()
        self._live = Producer(
            writing | {"linger.ms": 1, "max.in.flight": 1, "socket.nagle.disable": True}
        )
        self._group = Consumer(common | {"group.id": name, "isolation.level": "read_uncommitted"})
        self._reader = Consumer(
            common
            | {"group.id": "reader", "fetch.queue.backoff.ms": 10, "enable.auto.commit": False}
        )
        self._reading = False

    def start(self):
        settings = {
            "PREFIX": self.name,
            "PARTITIONS": PARTITIONS,
            "BOOTSTRAP_SERVERS": self._servers,
        }
        settings["CLIENT"] = "confluent-kafka" if "confluent" in self.name else "kafka-python"
        environment = os.environ | {f"OPPSCORE_KAFKA__{k}": str(v) for k, v in settings.items()}
        self.processes.append(
            psutil.Popen(self._command, cwd=ROOT, env=environment, stderr=subprocess.DEVNULL)
        )

    def stop(self):
        while self.processes:
            self.processes[-1].kill()
            self.processes.pop().wait()

    def cpu(self):
        return [sum(process.cpu_times()[:2]) for process in self.processes]

    def run(self, events):
        """Release events all at once. Returns each process's CPU seconds, and the wall seconds."""
        self._bulk.begin_transaction()
        for event in events:
            self._bulk.produce(self._changes, orjson.dumps(event), event["id"])
        self._bulk.flush()
        partitions = [TopicPartition(self._changes, n) for n in range(PARTITIONS)]
        ends = [self._group.get_watermark_offsets(partition)[1] for partition in partitions]
        cpu, start = self.cpu(), time.perf_counter()
        self._bulk.commit_transaction()
        while any(
            p.offset < end for p, end in zip(self._group.committed(partitions), ends, strict=True)
        ):
            if time.perf_counter() - start > PATIENCE or any(
                p.poll() is not None for p in self.processes
            ):
                raise RuntimeError(f"{self.name} stopped scoring; run {self._command} to see why")
            time.sleep(0.02)
        return np.subtract(self.cpu(), cpu), time.perf_counter() - start

    def read_scores(self):
        """Bring `scores` up to date."""
        if not self._reading:
            self._reader.assign(
                [TopicPartition(f"{self.name}.scores", n, 0) for n in range(PARTITIONS)]
            )
            self._reading = True
        while messages := self._reader.consume(10_000, 2):
            for message in messages:
                score = orjson.loads(message.value())
                impacts = [
                    d["impact"] for side in ("positive", "negative") for d in score[side][:1]
                ]
                self.scores[message.key()] = score["probability"], max(map(abs, impacts), default=0)

    def latencies(self, events, rate):
        """Milliseconds from each event's sending until a read_committed reader has its score."""
        self.read_scores()
        messages = [(event["id"].encode(), orjson.dumps(event)) for event in events]
        sent, waits, start, count = {}, [], time.perf_counter(), 0
        while (now := time.perf_counter()) < start + len(events) / rate + 2:
            for key, value in messages[count : int((now - start) * rate)]:
                sent[key], count = time.perf_counter(), count + 1
                self._live.produce(self._changes, value, key)
            self._live.poll(0)
            for message in self._reader.consume(1000, 0.001):
                waits.append(1000 * (time.perf_counter() - sent.pop(message.key())))
        # A few edits change no score. Many unanswered would mean that the scorer fell behind.
        if len(sent) > len(events) / 100:
            raise RuntimeError(f"{len(sent)} of {len(events)} events got no score in time")
        return waits


@contextmanager
def running(name, servers, folder):
    python = ROOT / ".cache/quix/bin/python" if name == "quix" else sys.executable
    if name.startswith("oppscore"):
        options = ["--config", folder / "oppscore.toml", "--as-of", NOW.isoformat()]
        command = [Path(python).with_name("oppscore"), "consume", *options]
    elif name == "quix":
        command = [python, "-m", "benchmarks.peers.quix", servers, name, folder]
    else:
        command = [python, "-m", "benchmarks.peers.handwritten", servers, name, folder, name]
    contender = Contender(name, servers, list(map(str, command)))
    contender.start()
    try:
        yield contender
    finally:
        contender.stop()


def measure(folder, servers, names, *, deals, rounds, edits):
    crm = Workload(deals, deals // 5)
    load = crm.load()
    cpu, wall = ({name: Figure() for name in names} for _ in range(2))
    with ExitStack() as stack:
        contenders = [stack.enter_context(running(name, servers, folder)) for name in names]
        # Accounts go first, since the peers do not rescore a deal when its account arrives.
        for events in (
            load[: crm.accounts],
            load[crm.accounts :][:50_000],
            load[crm.accounts :][50_000:],
            crm.edits(edits),
        ):
            for contender in contenders if events else ():
                contender.run(events)
        for _ in range(rounds):
            events = crm.edits(edits)
            for contender in contenders:
                seconds, elapsed = contender.run(events)
                cpu[contender.name].append(1e6 * seconds.sum() / edits)
                wall[contender.name].append(1e6 * elapsed / edits)
            contenders.append(contenders.pop(0))
        _check_same_scores(contenders, deals)
        ours = [contender for contender in contenders if contender.name.startswith("oppscore")]
        for peer in set(contenders) - set(ours):
            peer.stop()
        service = {contender.name: _service(contender, crm, edits) for contender in ours}
    return cpu, wall, service


def _check_same_scores(contenders, deals):
    for contender in contenders:
        contender.read_scores()
        assert len(contender.scores) == deals, (
            f"{contender.name} scored {len(contender.scores)} deals"
        )
        expected = [contenders[0].scores[id] for id in contender.scores]
        # Scores have four decimals, and an impact at the threshold of being listed may not be.
        np.testing.assert_allclose(list(contender.scores.values()), expected, atol=0.0011)
        np.testing.assert_allclose(
            [p for p, _ in contender.scores.values()], [p for p, _ in expected], atol=0.00011
        )


def _service(contender, crm, edits):
    """Latency, the cost of idling, and how a second instance shares the work."""
    waits = contender.latencies(crm.edits(min(30_000, crm.deals)), rate=2000)
    before = contender.cpu()[0]
    time.sleep(5)
    idle = (contender.cpu()[0] - before) / 5
    contender.start()
    contender.run(crm.edits(edits))
    while True:  # Until the second instance has joined, restored its share and gone quiet.
        before = contender.cpu()
        time.sleep(3)
        if sum(contender.cpu()) - sum(before) < 0.2:
            break
    shares, elapsed = contender.run(crm.edits(edits))
    return {
        "p50_ms": round(float(np.percentile(waits, 50)), 1),
        "p99_ms": round(float(np.percentile(waits, 99)), 1),
        "idle_cpu_percent": round(100 * idle, 1),
        "two_instances_cpu_us": (1e6 * shares / edits).round(1).tolist(),
        "two_instances_wall_us": round(1e6 * elapsed / edits, 1),
    }
