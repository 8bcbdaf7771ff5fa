"""A large pipeline: how long a restore takes, in how much memory, and whether it holds up events.

Run with `python -m benchmarks.restore`.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from benchmarks.workload import NOW, Workload, write_project
from oppscore.config import load_config
from oppscore.crm.events import Event
from oppscore.crm.intake import Intake
from oppscore.crm.schema import DEAL
from oppscore.stream.processor import Processor
from oppscore.transport.cluster import MAX_POLL, Cluster
from oppscore.transport.state import related_key
from tests.broker import Broker

CLIENTS = ("kafka-python", "confluent-kafka")
SAMPLES = 5_000
BIG_ACCOUNT = "A-0"  # It has a twentieth of the deals.


def fill(cluster, config, model, deals, accounts):
    """Write the state. Deals are copies of a few, so every score is due, as after a promotion."""
    processor, normalize = (
        Processor(config, model, config.scoring, config.writeback),
        Intake(config).normalize,
    )

    def states(rows):
        return processor.handle([normalize(Event(**row)) for row in rows], NOW).states

    places = cluster.partitioner(cluster.topics.related)
    related = [(related_key(e, id), id, s) for e, id, s in states(Workload(0, accounts).load())]
    with closing(cluster.writer()) as writer:
        records = [(key, state) for key, _, state in related]
        writer.send(cluster.topics.related.name, records, {k: places[id] for k, id, _ in related})
        writer.flush()
    samples = [state for _, _, state in states(Workload(SAMPLES, 1).load()[1:])]

    def deal(number):
        account = f"A-{number // 5 % accounts}" if number % 20 else BIG_ACCOUNT
        return f"O-{number}", samples[number % SAMPLES].replace(
            b'"A-0"', b'"%b"' % account.encode()
        )

    cluster.write(cluster.topics.deals, map(deal, range(deals)))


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


@contextmanager
def scorer(folder, address, client):
    settings = {"BOOTSTRAP_SERVERS": address, "KAFKA__CLIENT": client, "STREAM__HTTP_PORT": "0"}
    command = [Path(sys.executable).with_name("oppscore"), "consume", "--as-of", NOW.isoformat()]
    variables = os.environ | {f"OPPSCORE_{name}": value for name, value in settings.items()}
    with subprocess.Popen(
        command, cwd=folder, env=variables, stderr=subprocess.PIPE, text=True
    ) as it:
        try:
            yield Scorer(it)
        finally:
            it.terminate()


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


def measure(cluster, running, client, deals):
    def report(stage, **figures):
        figures |= {
            "s": time.monotonic() - running.started,
            "cpu_s": running["process_cpu_seconds_total"],
            "peak_gb": running.peak_gigabytes(),
            "load": os.getloadavg()[0],
        }
        print(client, stage, json.dumps({k: round(v, 2) for k, v in figures.items()}), flush=True)

    running.await_value("oppscore_ready", 1)
    report("restored", deals=running['oppscore_records{table="opportunity"}'])
    if client == CLIENTS[-1]:  # Only once, since it adds to the state.
        report("large account", **during_a_large_rescore(cluster, running, deals))
        running.await_value("oppscore_waiting", 0)
        report("all rescored")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deals", type=int, default=1_000_000)
    parser.add_argument("--accounts", type=int, default=200_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Broker() as broker:
        model = write_project(Path(folder))
        config = load_config(Path(folder, "oppscore.toml"), broker.address)
        with Cluster(config.kafka.model_copy(update={"client": "confluent-kafka"})) as cluster:
            fill(cluster, config, model, options.deals, options.accounts)
            for client in CLIENTS:
                with scorer(folder, broker.address, client) as running:
                    measure(cluster, running, client, options.deals)


if __name__ == "__main__":
    main()
