"""The gate that every event passes: names and values are made canonical, or it is refused."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from math import inf
from typing import Any

from oppscore.crm import values
from oppscore.crm.events import MAX_CLOCK_SKEW, BadEventError, Event, PlainEvent
from oppscore.crm.ids import long_salesforce_id
from oppscore.crm.schema import Field, Schema
from oppscore.crm.values import casefold

# A field's canonical name, its parser, and what the parser expects.
Reader = tuple[str, Callable[[Any], Any], str]


CLOCK_TOLERANCE = 60  # Seconds by which an event may be dated after it was sent.
_FIRST_SECONDS = -6e10  # Well within the calendar.
MAX_DROPPED = 1000  # Names that are remembered.


class Intake:
    def __init__(self, schema: Schema) -> None:
        # How often each field was left out, as (table, field): undeclared, or personal data.
        self.dropped: Counter[tuple[str, str]] = Counter()
        self._long_ids = schema.crm == "salesforce"
        self._currencies = {casefold(code) for code in schema.rates}
        self._tables = {
            spelling: (entity, table.currency, readers)
            for entity, table in schema.tables.items()
            for readers in [self._readers(schema.stored(entity))]
            for name in (*table.names, entity)
            for spelling in (name, casefold(name))
        }
        self._entities = ", ".join(schema.tables)

    def normalize(self, event: Event, now: datetime | None = None, sent: float = inf) -> Event:
        """Make the event canonical, in place. Doing so again changes nothing.

        With `now`, an event from far in the future is refused. One that is dated after it was
        `sent` is marked as ahead, so that it cannot outrank real edits. `sent` is in seconds, and
        no later than now.
        """
        self.normalize_plain(vars(event), now, sent)
        return event

    def normalize_plain(self, event: PlainEvent, now: datetime | None, sent: float) -> float:
        """The same for an event's keys. Returns its time in seconds."""
        named, time = event["entity"], event["time"]
        table = self._tables.get(named) or self._tables.get(casefold(named))
        if table is None:
            raise BadEventError(
                f"The entity {named!r} is not a configured table ({self._entities})."
            )
        event["entity"], currency, readers = table
        if time.tzinfo is None:
            time = event["time"] = values.utc(time)
        seconds: float = time.timestamp()
        # Nearly all are older than their message, and that settles every check at once.
        if not _FIRST_SECONDS < seconds < sent + CLOCK_TOLERANCE < inf:
            _check_time("The event", time, now)
            # A message that is a day older than its event has a timestamp that means nothing.
            if now and seconds > sent + MAX_CLOCK_SKEW.total_seconds():
                sent = now.timestamp()
            if seconds > sent + CLOCK_TOLERANCE:
                event["ahead"] = True
        if "read_at" in event or "merged_at" in event:
            for name in ("read_at", "merged_at"):
                if at := event.get(name):
                    _check_time(f"`{name}`", at.replace(tzinfo=at.tzinfo or UTC), now)
        if self._long_ids and len(event["id"]) == 15:
            event["id"] = long_salesforce_id(event["id"])
        if event["op"] in ("upsert", "patch"):
            if (fields := event.get("fields")) is None:
                raise BadEventError(f"The {event['op']} has no `fields`.")
            fields = event["fields"] = self._read(table[0], fields, readers)
            if currency and (code := fields.get(currency)):
                self._check_currency(currency, code)
            return seconds
        event["fields"] = None
        if event["op"] == "merge":
            if self._long_ids and event.get("into"):
                event["into"] = long_salesforce_id(event["into"])
            if event.get("into") in (None, event["id"]) or event.get("merged_at"):
                raise BadEventError("A merge needs `into`, the id of another record.")
        return seconds

    def salvage(self, entity: str, fields: dict[str, Any]) -> dict[str, Any]:
        """Fields that were stored before they were declared. One of the wrong type is empty."""
        canonical, readers = dict[str, Any](), self._tables[entity][2]
        if fields.keys() <= readers.keys():
            with suppress(BadEventError):
                return self._read(entity, fields, readers)
        for name in sorted(fields, key=readers.__contains__):  # Its own spelling comes last.
            with suppress(BadEventError):
                canonical |= self._read(entity, {name: fields[name]}, readers)
        return canonical

    def _read(
        self, entity: str, fields: dict[str, Any], readers: dict[str, Reader]
    ) -> dict[str, Any]:
        canonical = {}
        for spelling, value in fields.items():
            if reader := readers.get(spelling) or readers.get(casefold(spelling)):
                name, parse, expected = reader
                try:
                    canonical[name] = None if value is None else parse(value)
                except (ValueError, TypeError, OverflowError):
                    raise BadEventError(f"The field {name!r} does not hold {expected}.") from None
            elif len(self.dropped) < MAX_DROPPED:
                self.dropped[entity, spelling[:80]] += 1
        return canonical

    def _check_currency(self, field: str, code: Any) -> None:
        if casefold(str(code)) not in self._currencies:
            raise BadEventError(
                f"`{field}` names the currency {str(code)[:24]!r}, which has no rate. "
                "Add it under [rates] in the config."
            )

    def _readers(self, fields: dict[str, Field]) -> dict[str, Reader]:
        readers = {name: self._reader(name, field) for name, field in fields.items()}
        spellings = {
            casefold(spelling): readers[name]
            for name, field in fields.items()
            for spelling in (field.column or name, name)
        }
        return spellings | readers

    def _reader(self, name: str, field: Field) -> Reader:
        parse, expected = values.PARSERS[field.type]
        aliases = {casefold(code): meaning for code, meaning in field.aliases.items()}
        lengthen = self._long_ids and field.type in ("id", "link")

        def respell(label: str) -> str:
            label = aliases.get(casefold(label), label)
            return long_salesforce_id(label) if lengthen else label

        def parse_and_respell(value: Any) -> Any:
            parsed = parse(value)
            if isinstance(parsed, list):
                return sorted(set(map(respell, parsed)))
            return respell(parsed) if isinstance(parsed, str) else parsed

        return name, parse_and_respell if aliases or lengthen else parse, expected


def _check_time(what: str, time: datetime, now: datetime | None) -> None:
    if now is not None and time - now > MAX_CLOCK_SKEW:
        fault = "more than a day ahead"
    elif not 1 < time.year < 9999:  # In another zone, these years leave the calendar.
        fault = "at the end of the calendar"
    else:
        return
    raise BadEventError(
        f"{what} is dated {time.date()}, {fault}. Check the source's clock and its unit of time."
    )
