"""Events run through the stream's processor in memory, for the scores that it would end with."""

from collections.abc import Iterable
from datetime import datetime
from itertools import islice

from oppscore.base import UserError
from oppscore.crm.events import Event
from oppscore.stream.processor import Processor

BATCH = 10_000


def replay(processor: Processor, events: Iterable[Event], now: datetime) -> dict[str, bytes | None]:
    """The last score published for each deal, once nothing is left to do. None is a tombstone."""
    scores: dict[str, bytes | None] = {}
    events = iter(events)
    batch = list(islice(events, BATCH))
    while True:
        results = processor.handle(batch, now, 0 if batch else BATCH)
        scores.update(results.scores)
        for place, reason in results.refused:
            event = batch[place]
            raise UserError(f"The event for {event.entity} {event.id!r} is refused. {reason}")
        batch = results.follow_ups + list(islice(events, BATCH))
        if not batch and not processor.waiting:
            return scores
