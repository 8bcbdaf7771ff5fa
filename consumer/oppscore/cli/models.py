"""`oppscore models`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from oppscore.cli.options import DEFAULT_CONFIG, ConfigPath, Json, printable, say

if TYPE_CHECKING:
    from oppscore.crm.schema import Schema
    from oppscore.scoring.registry import Registry

models = typer.Typer(help="List the models, and choose the one in service.", no_args_is_help=True)

Reason = Annotated[str, typer.Option(help="Why, for the history.")]


@models.command("list")
def list_(as_json: Json = False, config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Print every model, oldest first, with what was last decided about it."""
    registry, _ = _open(config)
    serving, reasons = registry.current(), {}
    for decision in registry.history():
        if decision.model != serving or decision.action != "rejected":
            reasons[decision.model] = (decision.action, decision.reason)
    rows = []
    for id in registry.ids():
        action, reason = reasons.get(id, (None, ""))
        status = "in service" if id == serving else _STATUS[action]
        rows.append({"model": id, "status": status, "reason": reason} | _about(registry, id))
    rows.sort(key=lambda row: row["trained_at"])
    _print(rows, ("model", "trained_at", "status", "reason"), as_json)


@models.command()
def history(as_json: Json = False, config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Print every promotion, rollback and rejection, with its reason."""
    decisions = _open(config)[0].history()
    rows = [it.model_dump() | {"at": it.at.strftime(_TIME)} for it in decisions]
    _print(rows, ("at", "action", "model", "reason"), as_json)


@models.command()
def promote(
    model: Annotated[str, typer.Argument(help="An id from `oppscore models list`.")],
    reason: Reason = "Promoted by hand.",
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Put a model in service. Running consumers pick it up."""
    registry, schema = _open(config)
    registry.promote(model, reason, schema)
    say(f"Model {model} is in service.")


@models.command()
def rollback(reason: Reason = "Rolled back by hand.", config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Go back to the model that was in service before this one."""
    registry, schema = _open(config)
    say(f"Model {registry.rollback(reason, schema).model} is in service again.")


_TIME = "%Y-%m-%dT%H:%M:%SZ"
_STATUS = {None: "unused", "promoted": "replaced", "restored": "replaced", "rejected": "rejected"}


def _open(config: Path) -> tuple["Registry", "Schema"]:
    from oppscore.config import load_config
    from oppscore.scoring.registry import Registry

    settings = load_config(config)
    return Registry(settings.registry), settings


def _about(registry: "Registry", id: str) -> dict[str, str]:
    from oppscore.base import UserError

    try:
        trained_at = registry.load(id).card.trained_at
    except UserError as error:
        return {"trained_at": "", "status": "damaged", "reason": str(error)}
    return {"trained_at": trained_at.strftime(_TIME), "report": registry.report(id)}


def _print(rows: Sequence[dict[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    if as_json:
        print(json.dumps(rows, indent=1))
    elif not rows:
        say("There are no models yet. Run `oppscore train`.")
    else:
        lines = [[name.upper().replace("_", " ") for name in columns]]
        lines += [[printable(row[name]) for name in columns] for row in rows]
        widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
        for line in lines:
            print("  ".join(map(str.ljust, line, widths)).rstrip())
