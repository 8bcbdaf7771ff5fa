"""What `oppscore train` costs in time and memory, on simulated exports."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from oppscore.simulation.crm import Simulation
from oppscore.simulation.exports import export


def run() -> None:
    print("| Deals | History | Wall, s | CPU, s | Peak memory, MB |\n" + "|---" * 5 + "|")
    for history in ("events", "none"):
        for deals in (10_000, 100_000):
            with TemporaryDirectory() as folder:
                wall, cpu, memory = measure(export(Simulation(deals), Path(folder), history))
            print(f"| {deals:,} | {history} | {wall:.0f} | {cpu:.0f} | {memory:.0f} |", flush=True)


def measure(config: Path) -> tuple[float, float, float]:
    command = [Path(sys.executable).with_name("oppscore"), "train", "--config", config]
    start = time.perf_counter()
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"`oppscore train` failed with status {status}")
    megabyte = 2**20 if sys.platform == "darwin" else 2**10
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / megabyte
