"""`oppscore score`."""

import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from oppscore.cli.options import DEFAULT_CONFIG, AsOf, ConfigPath, ExportedAt


def score(
    file: Annotated[
        Path | None,
        typer.Argument(help="A table of deals, or a .jsonl file of events. Default: open deals."),
    ] = None,
    drivers: Annotated[int | None, typer.Option(min=0, help="Most drivers on each side.")] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print the write-back's flat rows.")] = False,
    as_of: AsOf = None,
    exported_at: ExportedAt = None,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Print each deal's score and drivers, one JSON line a deal."""
    import gc

    import orjson

    from oppscore.cli.parallel import in_parts
    from oppscore.cli.scoring import job
    from oppscore.config import load_config
    from oppscore.scoring import writeback
    from oppscore.scoring.registry import Registry

    settings = load_config(config)
    if drivers is not None:
        scoring = settings.scoring.model_copy(update={"drivers": drivers})
        settings = settings.model_copy(update={"scoring": scoring})
    model = Registry(settings.registry).load()
    gc.set_threshold(500_000)  # Scoring makes millions of small objects and no cycles.
    scores_of, size = job(settings, model, file, as_of or datetime.now(UTC), exported_at)

    def render(part: slice) -> bytes:
        if csv:
            return writeback.csv_rows(scores_of(part), settings.writeback)
        lines = bytearray()
        for score in scores_of(part):
            lines += orjson.dumps(score, option=orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE)
        return bytes(lines)

    if csv:
        sys.stdout.buffer.write(writeback.csv_header(settings.writeback))
    sys.stdout.buffer.writelines(in_parts(render, size))
    sys.stdout.flush()
