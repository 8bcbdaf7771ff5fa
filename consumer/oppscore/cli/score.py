"""`oppscore score`."""

import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from oppscore.cli.options import DEFAULT_CONFIG, AsOf, ConfigPath, ExportedAt, say

if TYPE_CHECKING:
    from oppscore.config import Config
    from oppscore.crm.events import Event
    from oppscore.scoring.model import Model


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

    from oppscore.config import load_config
    from oppscore.scoring.registry import Registry
    from oppscore.scoring.writeback import write_csv

    settings = load_config(config)
    if drivers is not None:
        scoring = settings.scoring.model_copy(update={"drivers": drivers})
        settings = settings.model_copy(update={"scoring": scoring})
    model = Registry(settings.registry).load()
    gc.disable()  # Scoring makes millions of small objects and no cycles.
    now = as_of or datetime.now(UTC)
    if file and file.suffix.lower() in (".jsonl", ".ndjson"):
        scores = _after_events(settings, model, file, now, exported_at)
    else:
        scores = _of_table(settings, model, file, now, exported_at)
    if csv:
        write_csv(scores, settings.writeback, sys.stdout)
    else:
        option = orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE
        sys.stdout.buffer.writelines(orjson.dumps(score, option=option) for score in scores)
    gc.enable()


def _of_table(
    config: "Config", model: "Model", file: Path | None, now: datetime, exported_at: datetime | None
) -> Iterator[dict[str, Any]]:
    from oppscore.crm.store import Store
    from oppscore.exports.tables import export_events, file_events
    from oppscore.stream.offline import Offline, surroundings

    offline = Offline(Store(config), model, config.scoring)
    offline.store.apply_all(export_events(surroundings(config) if file else config, exported_at))
    if file is None:
        return offline.scores(offline.open_deals(), now)
    rows = file_events(config, file, exported_at, model.deal_fields)
    return offline.scores(map(offline.given, _latest(rows)), now)


def _latest(rows: Iterable["Event"]) -> Iterable["Event"]:
    """A table may list a deal twice, as it stood at two times."""
    latest: dict[str, Event] = {}
    for row in rows:
        if row.time >= latest.setdefault(row.id, row).time:
            latest[row.id] = row
    return latest.values()


def _after_events(
    config: "Config", model: "Model", file: Path, now: datetime, exported_at: datetime | None
) -> Iterator[dict[str, Any]]:
    import orjson

    from oppscore.crm.schema import DEAL
    from oppscore.exports.tables import export_events
    from oppscore.stream.processor import Processor
    from oppscore.stream.replay import replay

    events = list(_timely_events(config, file, now))
    processor = Processor(config, model, config.scoring, config.writeback)
    store = processor.store
    store.apply_all(export_events(config, exported_at))
    before = replay(processor, [], now)
    after = replay(processor, events, now)
    edited = dict.fromkeys(event.id for event in events if event.entity == DEAL)
    related = {(event.entity, event.id) for event in events if event.entity != DEAL}
    using = sorted({id for record in related for id in store.deals_using(*record)})
    for id in edited | dict.fromkeys(using) | after:
        if final := after.get(id, before.get(id)):
            score = orjson.loads(final)
            if id in edited or id in after or score["status"] == "scored":
                yield score


def _timely_events(config: "Config", file: Path, now: datetime) -> Iterator["Event"]:
    """The file's events, less those that the stream would set aside as dated in the future."""
    from oppscore.crm.events import BadEventError
    from oppscore.crm.intake import Intake
    from oppscore.exports.lines import line_events

    intake, latest = Intake(config), max(now, datetime.now(UTC))
    for event in line_events(config, file):
        try:
            yield intake.admit(event, latest)
        except BadEventError as error:
            say(f"{file}: left out an event for {event.entity} {event.id!r}. {error}")
