"""`make bench`: oppscore against the best that other tools add up to, side by side in one run."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks import kernel, offline, stream, workload
from benchmarks.figures import ratio
from tests.broker import Broker

OURS, DEFAULT = "oppscore-confluent", "oppscore-kafka-python"
RESULTS = Path(__file__).with_name("results.json")
TARGETS = {
    "kernel_vs_xgboost": 7,
    "kernel_vs_onedal": 3.5,
    "single_vs_xgboost": 25,
    "stream_vs_handwritten": 2.7,
    "stream_vs_onedal": 2,
    "default_vs_handwritten": 1.3,
    "default_vs_quix": 3,
    "p99_ms": 60,
    **{f"{command}_vs_release": 5 for command in ("score", "explain", "forecast")},
    **{f"{command}_vs_release": 2.5 for command in ("init", "train")},
    "rows_vs_duckdb": 1,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--deals", type=int, default=100_000)
    parser.add_argument("--edits", type=int, default=30_000, help="events a round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--trees", type=int, default=300)
    parser.add_argument("--depth", type=int, default=6)
    parser.add_argument("--kernel-only", action="store_true")
    parser.add_argument("--no-commands", action="store_true", help="leave out the offline commands")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print("Training the model, then timing the kernel.", file=sys.stderr)
        batch, single = kernel.measure(
            folder, workload.write_project(folder, options.trees, options.depth)
        )
        figures = {"batch CPU": batch, "one deal CPU": single}
        results = {
            f"kernel_vs_{peer}": ratio(batch[peer], batch["oppscore"]) for peer in list(batch)[1:]
        }
        results["single_vs_xgboost"] = ratio(single["xgboost"], single["oppscore"])
        if not options.kernel_only:
            print("Timing the stream. This takes about five minutes.", file=sys.stderr)
            figures["stream CPU"], figures["stream wall"], ratios = _stream(
                folder, list(batch)[1:], options
            )
            results |= ratios
    seconds = {}
    if not (options.kernel_only or options.no_commands):
        print("Timing the commands against release 0.1.0. This takes ten minutes.", file=sys.stderr)
        offline.warm_up()
        seconds = {deals: offline.measure(deals, rounds=1) for deals in (60_000, 1000)}
        results |= offline.ratios(seconds[60_000]) | {"1000_deals": offline.ratios(seconds[1000])}
    RESULTS.write_text(
        json.dumps(results | {"microseconds": figures, "seconds": seconds}, indent=1) + "\n"
    )
    _show(figures, results)


def _stream(folder, engines, options):
    _install_quix()
    sizes = {
        "deals": options.deals,
        "rounds": options.rounds,
        "edits": min(options.edits, options.deals),
    }
    with Broker() as broker:
        cpu, wall, service = stream.measure(
            folder, broker.address, [OURS, DEFAULT, *engines, "quix"], **sizes
        )
    pairs = {
        "stream_vs_handwritten": ("xgboost", OURS),
        "stream_vs_onedal": ("onedal", OURS),
        "default_vs_handwritten": ("xgboost", DEFAULT),
        "default_vs_quix": ("quix", DEFAULT),
    }
    pairs = {key: pair for key, pair in pairs.items() if pair[0] in cpu}
    results = {key: ratio(cpu[theirs], cpu[ours]) for key, (theirs, ours) in pairs.items()}
    results["p99_ms"] = max(figures["p99_ms"] for figures in service.values())
    results["wall"] = {
        key: ratio(wall[theirs], wall[ours]) for key, (theirs, ours) in pairs.items()
    }
    results["events_per_second"] = {
        name: round(1e6 / figure.median) for name, figure in wall.items()
    }
    return cpu, wall, results | service


def _install_quix():
    """In an environment of its own, since it pins older Kafka and pydantic packages."""
    home = stream.ROOT / ".cache/quix"
    if not (home / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        xgboost = "xgboost" if sys.platform == "darwin" else "xgboost-cpu"
        subprocess.run([home / "bin/pip", "install", "--quiet", "quixstreams", xgboost], check=True)
        (home / "installed").touch()


def _show(figures, results):
    times = Table("µs a deal or event", "Contender", "Median (least-most)", box=None)
    for measure, contenders in figures.items():
        for name, figure in contenders.items():
            times.add_row(measure, name, str(figure))
    targets = Table("Measure", "Result", "Must reach", "", box=None)
    for key, value in results.items():
        if target := TARGETS.get(key):
            met = value <= target if key == "p99_ms" else value >= target
            targets.add_row(key, str(value), str(target), "met" if met else "MISSED")
    Console().print(times, "", targets, "")
    for key in [key for key in results if key not in TARGETS]:
        print(f"{key}: {results[key]}")


if __name__ == "__main__":
    main()
