"""A large pipeline, against release 0.1.0: the CPU time and memory to restore and rescore it, and
whether that holds up live events.

Run with `python -m benchmarks.restore`.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from datetime import timedelta
from http.client import HTTPConnection
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.offline import COMMAND, ROOT, cpu, environment, release
from benchmarks.workload import NOW, Workload
from oppscore.crm.arrays import Packed
from oppscore.crm.events import Event
from oppscore.crm.schema import DEAL
from oppscore.transport import blocks
from oppscore.transport.cluster import MAX_POLL, Cluster
from oppscore.transport.settings import KafkaSettings
from tests.broker import Broker
from tests.service.harness import stored_deals

SAMPLES = 5_000
YESTERDAY = NOW - timedelta(days=1)
BIG_ACCOUNT = "A-0000000"  # It has a twentieth of the deals.


def fill(cluster, start, deals, accounts, *, in_blocks):
    """Have the scorer write some state, and copy its few deals to make many. Ids of accounts are
    all as long, so one can stand in for another in a record of any format."""
    related, samples = Workload(0, accounts).load(), Workload(SAMPLES, 1).load()[1:]
    for number, account in enumerate(related):
        account["id"] = f"A-{number:07}"
    for deal in samples:
        deal["fields"]["Account"] = BIG_ACCOUNT
    cluster.publish(Event(**row) for row in related + samples)
    start("--until-idle", "--as-of", YESTERDAY.isoformat()).communicate()
    records, topic = list(stored_deals(cluster).values()), cluster.topics.deals
    assert len(records) == SAMPLES

    def deal(number):
        account = b"A-%07d" % (number // 5 % accounts if number % 20 else 0)
        return f"O-{number}", records[number % SAMPLES].replace(BIG_ACCOUNT.encode(), account)

    if not in_blocks:
        cluster.write(topic, map(deal, range(deals)))
        return
    for first in range(0, deals, MAX_POLL):
        ids, some = zip(*map(deal, range(first, min(first + MAX_POLL, deals))), strict=True)
        when = int(YESTERDAY.timestamp())
        found = list(blocks.pack(ids, Packed.of_bytes(some), cluster.partitioner(topic), when))
        homes = {it.key: it.partition for it in found}
        cluster.write(topic, [(it.key, it.value) for it in found], homes.get)


class Scorer:
    def __init__(self, process):
        self.pid, self.started = process.pid, time.monotonic()
        self._port = int(re.search(r":(\d+)/metrics", process.stderr.readline())[1])

    def __getitem__(self, name):
        with closing(HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request("GET", "/metrics")
            found = re.search(rf"^{name} (\S+)", connection.getresponse().read().decode(), re.M)
        return float(found[1]) if found else None

    def await_value(self, name, value):
        while self[name] != value:
            time.sleep(0.25)

    def peak_gigabytes(self):
        return (
            int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1])
            / 2**20
        )


def starter(folder, kafka, source):
    settings = {"bootstrap_servers", "client", "prefix"}
    variables = {f"OPPSCORE_KAFKA__{name.upper()}": getattr(kafka, name) for name in settings}
    variables |= environment(source) | {"OPPSCORE_STREAM__HTTP_PORT": "0"}
    options = {"cwd": folder, "env": variables, "stderr": subprocess.PIPE, "text": True}
    return lambda *arguments: subprocess.Popen([*COMMAND, "consume", *arguments], **options)


@contextmanager
def scorer(start):
    with start("--as-of", NOW.isoformat()) as process:
        try:
            yield Scorer(process)
        finally:
            process.terminate()


def during_a_large_rescore(cluster, running, deals):
    """Change the large account, then time one live event after another until its deals are done."""

    def change(entity, id, **fields):
        cluster.publish([Event(entity=entity, id=id, op="upsert", time=NOW, fields=fields)])

    with closing(cluster.reader()) as reader:
        reader.assign(cluster.admin.ends(cluster.partitions(cluster.topics.scores)))
        started, waits, left = time.monotonic(), [], {b"O-%d" % n for n in range(0, deals, 20)}
        change("account", BIG_ACCOUNT, Employees=1, Tier="Tier 0")
        running.await_value("oppscore_events_total", 1)
        while left:
            sent, id, seen = time.monotonic(), f"live-{len(waits)}", set()
            change(DEAL, id, Stage="Stage 1")
            while id.encode() not in seen:
                seen.update(*(run.keys() for run in reader.poll(1, MAX_POLL)))
            waits.append(1000 * (time.monotonic() - sent))
            left -= seen
    return {
        "rescore_s": time.monotonic() - started,
        "live_events": len(waits),
        "live_median_ms": median(waits),
        "live_max_ms": max(waits),
    }


def measure(cluster, running, name, deals):
    def report(stage, **figures):
        figures |= {
            "s": time.monotonic() - running.started,
            "cpu_s": running["process_cpu_seconds_total"],
            "peak_gb": running.peak_gigabytes(),
        }
        print(name, stage, json.dumps({k: round(v, 2) for k, v in figures.items()}), flush=True)

    running.await_value("oppscore_ready", 1)
    report("restored", deals=running['oppscore_records{table="opportunity"}'])
    running.await_value("oppscore_waiting", 0)
    report("all rescored", scores=running["oppscore_scores_total"])
    report("large account", **during_a_large_rescore(cluster, running, deals))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deals", type=int, default=1_000_000)
    parser.add_argument("--accounts", type=int, default=200_000)
    parser.add_argument("--clients", nargs="+", default=["confluent-kafka", "kafka-python"])
    parser.add_argument("--sides", nargs="+", default=["now", "release"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Broker() as broker:
        for side in options.sides:  # Each writes the same model, in a format that it reads.
            script = "from benchmarks.workload import *; write_project(Path.cwd())"
            (home := Path(folder, side)).mkdir()
            cpu([sys.executable, "-c", script], home, ROOT if side == "now" else release())
        for client, side in product(options.clients, options.sides):
            name = f"{side}-{client}"
            kafka = KafkaSettings(bootstrap_servers=broker.address, prefix=name, client=client)
            start = starter(Path(folder, side), kafka, ROOT if side == "now" else release())
            with Cluster(kafka.model_copy(update={"client": "confluent-kafka"})) as cluster:
                fill(cluster, start, options.deals, options.accounts, in_blocks=side == "now")
                with scorer(start) as running:
                    measure(cluster, running, name, options.deals)
                cluster.admin.delete(list(cluster.topics))


if __name__ == "__main__":
    main()
