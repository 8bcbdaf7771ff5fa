"""The `oppscore` command. Each subcommand imports what it needs when it runs, so help is quick."""

import sys
from importlib import import_module

import typer

from oppscore.cli.options import say

app = typer.Typer(
    help="Win probabilities for CRM opportunities, with their reasons, live from Kafka.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _group() -> None:
    pass


for _name in [
    "demo",
    "init",
    "train",
    "score",
    "explain",
    "forecast",
    "produce",
    "consume",
    "watch",
    "dead_letters",
    "stale",
    "snapshot",
    "retrain",
    "models",
    "simulate",
]:
    try:
        _command = getattr(import_module(f"oppscore.cli.{_name}"), _name)
    except ModuleNotFoundError:
        continue
    if isinstance(_command, typer.Typer):
        app.add_typer(_command, name=_name.replace("_", "-"))
    else:
        app.command()(_command)


def main() -> None:
    try:
        app()
    except Exception as error:
        from oppscore.base import UserError

        if not isinstance(error, UserError | OSError):
            raise
        say(f"Error: {error}")
        sys.exit(1)
