"""A file of a CRM's messages, one a line, read as if each had come from its topic."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from oppscore.base import UserError
from oppscore.crm.events import BadEventError, Event
from oppscore.crm.intake import Intake
from oppscore.crm.schema import Schema
from oppscore.sources.formats import decoder
from oppscore.sources.settings import Source


class _Line(NamedTuple):
    value: bytes
    timestamp: float
    key: None = None
    headers: tuple[()] = ()


class MessageFile:
    """A bad line is noted in `faults`, and does not hide the lines after it."""

    def __init__(self, path: Path, source: Source, schema: Schema | None) -> None:
        if not path.exists():
            raise UserError(f"There is no {path}. Check its name.")
        self.faults: dict[int, str] = {}
        self._path = path
        self._decode = decoder(source, schema)
        self._intake = Intake(schema) if schema else None

    def events(self) -> Iterator[Event]:
        now = datetime.now(UTC).timestamp()
        with self._path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if value := line.removeprefix(BOM_UTF8).strip():
                    try:
                        events = self._decode(_Line(value, now))
                        yield from list(map(self._intake.admit, events)) if self._intake else events
                    except BadEventError as error:
                        self.faults[number] = str(error)
