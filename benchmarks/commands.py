"""Every command on CRMs of three sizes, and `score` on a million deals.

python -m benchmarks.commands [--sizes 1000 10000 100000] [--million]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from rich.console import Console
from rich.table import Table

from tests.broker import Broker

OPPSCORE = Path(sys.executable).with_name("oppscore")


def timed(folder, command, **variables):
    """Wall seconds, and the peak of memory in MB."""
    start = time.perf_counter()
    with (folder / "stderr").open("w+") as errors, (folder / "stdout").open("w") as output:
        process = subprocess.Popen(
            [OPPSCORE, *command.split()],
            cwd=folder,
            env=os.environ | variables,
            stdout=output,
            stderr=errors,
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            raise RuntimeError(f"oppscore {command} failed: {errors.read()}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def commands(folder, deals, servers):
    kafka = {"OPPSCORE_KAFKA__BOOTSTRAP_SERVERS": servers, "OPPSCORE_KAFKA__PREFIX": f"n{deals}"}
    steps = {
        "--help": "--help",
        "simulate": f"simulate crm --deals {deals} --history table",
        "init": "init crm",
        "train": "train",
        "score": "score",
        "explain": f"explain O-{deals:05}",
        "forecast": "forecast",
        "produce": "produce",
        "consume": "consume --until-idle",
        "watch": "watch --until-idle",
        "snapshot": "snapshot",
    }
    for name, command in steps.items():
        yield name, timed(folder, command, **kafka)[0]


def million(folder):
    """The open deals, repeated under new ids until there are a million."""
    timed(folder, "simulate . --deals 20000 --history none")
    timed(folder, "train")
    deals = pd.read_csv(folder / "opportunities.csv", dtype=str).query(
        "Stage not in ['Won', 'Lost']"
    )
    deals = deals.sample(1_000_000, replace=True, random_state=0)
    deals.assign(Id=[f"M-{n}" for n in range(len(deals))]).to_csv(
        folder / "opportunities.csv", index=False
    )
    for command in ("score", "score opportunities.csv"):
        seconds, megabytes = timed(folder, command)
        with (folder / "stdout").open() as lines:
            print(
                f"{command}: {sum(1 for _ in lines):,} deals, {seconds:.1f} s, {megabytes:,.0f} MB"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[1000, 10_000, 100_000])
    parser.add_argument("--million", action="store_true", help="only `score` on a million deals")
    options = parser.parse_args()
    if options.million:
        with tempfile.TemporaryDirectory() as folder:
            return million(Path(folder))
    seconds = {}
    with Broker() as broker:
        for deals in options.sizes:
            with tempfile.TemporaryDirectory() as folder:
                for name, taken in commands(Path(folder), deals, broker.address):
                    seconds.setdefault(name, []).append(f"{taken:.2f}")
    table = Table("Seconds", *(f"{deals:,} deals" for deals in options.sizes), box=None)
    for name, row in seconds.items():
        table.add_row(name, *row)
    return Console().print(table)


if __name__ == "__main__":
    main()
