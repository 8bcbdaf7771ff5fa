"""`oppscore score`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from oppscore.cli.options import DEFAULT_CONFIG, ConfigPath, ExportedAt, KnownBy, say


def score(
    file: Annotated[
        Path | None,
        typer.Argument(help="A table of deals, or a .jsonl file of events. Default: open deals."),
    ] = None,
    drivers: Annotated[int | None, typer.Option(min=0, help="Most drivers on each side.")] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print the write-back's flat rows.")] = False,
    as_of: KnownBy = None,
    exported_at: ExportedAt = None,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Print each deal's score and drivers, one JSON line a deal."""
    import orjson

    from oppscore.app.score_file import score_file
    from oppscore.config import load_config
    from oppscore.scoring import writeback
    from oppscore.scoring.registry import Registry

    settings = load_config(config)
    if drivers is not None:
        scoring = settings.scoring.model_copy(update={"drivers": drivers})
        settings = settings.model_copy(update={"scoring": scoring})
    model = Registry(settings.registry).load()
    batches, out = score_file(settings, model, file, as_of, exported_at, say), sys.stdout.buffer
    if csv:
        out.write(writeback.csv_header(settings.writeback))
    for scores in filter(None, batches):
        if csv:
            out.write(writeback.csv_rows(map(orjson.loads, scores), settings.writeback))
        else:
            out.write(b"\n".join([*scores, b""]))
    out.flush()
