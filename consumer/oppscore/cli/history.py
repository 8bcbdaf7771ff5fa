"""`oppscore history`."""

from typing import TYPE_CHECKING, Annotated

import typer

from oppscore.cli.options import (
    DEFAULT_CONFIG,
    ConfigPath,
    ExportedAt,
    Json,
    KnownBy,
    Live,
    LiveServers,
    is_live,
    say,
)
from oppscore.cli.output import print_json
from oppscore.cli.tables import print_table

if TYPE_CHECKING:
    from oppscore.app.history import DealHistory, PastScore
    from oppscore.config import Config


def history(
    context: typer.Context,
    id: Annotated[str | None, typer.Argument(help="The deal's id or name.")] = None,
    parquet: Annotated[
        bool,
        typer.Option("--parquet", help="Instead, copy all past scores to Parquet; print where."),
    ] = False,
    live: Live = False,
    bootstrap_servers: LiveServers = None,
    as_of: KnownBy = None,
    exported_at: ExportedAt = None,
    json: Json = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Show a deal's past scores: with --live as published, else recomputed from the exports."""
    from oppscore.app.history import Published, Recomputed
    from oppscore.app.names import find_deal
    from oppscore.app.scoring import Scoring
    from oppscore.base import UserError
    from oppscore.config import load_config
    from oppscore.scoring.registry import Registry

    if parquet == (id is not None):
        raise UserError("Give a deal's id or name, or --parquet for every deal's scores.")
    if (parquet or is_live(context)) and (as_of or exported_at):
        raise UserError("--as-of and --exported-at date exports, and published scores need none.")
    settings = load_config(config, bootstrap_servers)
    if id is None:
        (published := Published(settings)).catch_up()
        if not any(published.folder.glob("*.parquet")):
            raise UserError("No score has been published yet. Run `oppscore consume` first.")
        print(published.folder)
        return
    if is_live(context):
        found = _published(settings, id)
    else:
        scoring = Scoring.load(settings, Registry(settings.registry).load(), say, exported_at)
        found = Recomputed(settings, scoring, as_of).of(find_deal(settings, scoring.state, id))
    if json:
        print_json([found.dump()])
        return
    print_table(_HEADERS, list(map(_row, found.scores)))
    for note in found.notes + ["For what the scorer published, add --live."] * found.recomputed:
        say(note)


def _published(config: "Config", text: str) -> "DealHistory":
    from oppscore.app.data import load_data
    from oppscore.app.history import Published
    from oppscore.app.names import find_deal
    from oppscore.base import UserError

    (published := Published(config)).catch_up()
    if not (found := published.of(text)).scores:  # Only the state, which is slower, has names.
        found = published.of(find_deal(config, load_data(config, say, live=True), text))
    if not found.scores:
        raise UserError(" ".join([f"The history has no score for {text[:80]!r}.", *found.notes]))
    return found


_HEADERS = ("As of (UTC)", "Score", "Move", "Model", "Why", "Top driver")


def _row(score: "PastScore") -> list[str]:
    from oppscore.app.history import why

    top = max(score.positive + score.negative, key=lambda it: abs(it.impact), default=None)
    return [
        f"{score.as_of:%Y-%m-%d %H:%M}",
        f"{score.score:>3} {score.grade}" if score.grade else score.status,
        "" if score.change is None else f"{100 * score.change:+5.1f}",
        score.model,
        why(score.cause, score.status),
        f"{100 * top.impact:+.0f} {top.reason}" if top else "",
    ]
