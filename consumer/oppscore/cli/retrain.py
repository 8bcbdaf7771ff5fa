"""`oppscore retrain`."""

import json
import re
from datetime import timedelta
from typing import Annotated

import typer

from oppscore.cli.options import DEFAULT_CONFIG, AsOf, BootstrapServers, ConfigPath, Json, say

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _duration(text: str) -> timedelta:
    parts = re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text.strip().lower())
    seconds = float(parts[1]) * _SECONDS[parts[2]] if parts else 0
    if not 1 <= seconds <= 366 * _SECONDS["d"]:
        raise typer.BadParameter("give from a second to a year, as 90s, 30m, 12h, 1d or 2w.")
    return timedelta(seconds=seconds)


def retrain(
    every: Annotated[
        timedelta | None,
        typer.Option(parser=_duration, metavar="DURATION", help="Keep running: 30m, 12h, 1d..."),
    ] = None,
    as_json: Json = False,
    as_of: AsOf = None,
    bootstrap_servers: BootstrapServers = None,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Take a snapshot, train on the new outcomes, and promote the model if it is no worse."""
    from oppscore.base import UserError
    from oppscore.config import load_config
    from oppscore.crm.snapshots import Snapshots
    from oppscore.jobs.retraining import Retraining
    from oppscore.jobs.schedule import repeat
    from oppscore.jobs.snapshot import take_snapshot
    from oppscore.scoring.registry import Registry

    if every and as_of:
        raise UserError("--as-of would give every snapshot the same date. Use it without --every.")
    it = load_config(config, bootstrap_servers)
    registry, snapshots = Registry(it.registry), Snapshots(it.snapshots.folder)
    job = Retraining(it, registry, snapshots, it.retrain, it.training, it.scoring, say)

    def run() -> None:
        if registry.current():  # First, or a snapshot would lack a field that the model reads.
            registry.load().check(it)
        now, state = take_snapshot(it, it.kafka, it.sources, it.snapshots, as_of)
        say(f"Wrote {snapshots.path(now)}.")
        result = job.run(now, state)
        verdict = f"Model {result.candidate} is {result.action}. " if result.candidate else ""
        say(f"{verdict}{result.reason} Model {result.model} is in service.")
        if as_json:
            print(json.dumps(result._asdict()), flush=True)

    if every:
        repeat(run, every, say)
    run()
