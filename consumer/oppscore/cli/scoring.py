"""Which deals `oppscore score` scores, for each kind of input."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import orjson

from oppscore.cli.options import say
from oppscore.config import Config
from oppscore.crm.events import BadEventError, Event
from oppscore.crm.files import holds_events
from oppscore.crm.intake import Intake
from oppscore.crm.records import Record
from oppscore.crm.schema import DEAL
from oppscore.crm.store import Store
from oppscore.exports.lines import line_events
from oppscore.exports.tables import deal_rows, export_events
from oppscore.scoring.model import Model
from oppscore.scoring.scorer import Draft
from oppscore.stream.offline import Offline
from oppscore.stream.processor import Processor
from oppscore.stream.replay import replay

# The scores of any part of the deals, and how many deals there are.
Job = tuple[Callable[[slice], Iterable[Draft]], int]


def job(
    config: Config, model: Model, file: Path | None, now: datetime, exported_at: datetime | None
) -> Job:
    if file and holds_events(file):
        scores = list(_after_events(config, model, file, now, exported_at))
        return scores.__getitem__, len(scores)
    offline = Offline(Store(config), model, config.scoring)
    # With no history to merge, rows need not pass through the store.
    if table := file or (None if config.history else config.deal.file):
        rows = deal_rows(config, table, model.deal_fields)
        latest = rows.latest()
        if file or len(latest) == len(rows):
            offline.store.apply_all(export_events(_surroundings(config), exported_at))

            def given(part: slice) -> Iterable[Draft]:
                deals = map(offline.given, rows.events(exported_at, rows=latest[part]))
                return offline.scores(deals if file else offline.if_open(deals), now)

            return given, len(latest)
    offline.store.apply_all(export_events(config, exported_at))
    states = list(offline.store.states[DEAL].items())

    def stored(part: slice) -> Iterable[Draft]:
        deals = ((id, Record.load(state)) for id, state in states[part])
        return offline.scores(offline.if_open(deals), now)

    return stored, len(states)


def _surroundings(config: Config) -> Config:
    """What a table's deals are joined to: the related tables, and their own history."""
    tables = config.tables | {DEAL: config.deal.model_copy(update={"file": None})}
    return config if config.history else config.model_copy(update={"tables": tables})


def _after_events(
    config: Config, model: Model, file: Path, now: datetime, exported_at: datetime | None
) -> Iterator[Draft]:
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


def _timely_events(config: Config, file: Path, now: datetime) -> Iterator[Event]:
    """The file's events, less those that the stream would set aside as dated in the future."""
    intake, latest = Intake(config), max(now, datetime.now(UTC))
    for event in line_events(config, file):
        try:
            yield intake.normalize(event, latest)
        except BadEventError as error:
            say(f"{file}: left out an event for {event.entity} {event.id!r}. {error}")
