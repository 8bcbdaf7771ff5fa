"""A .jsonl file: one event a line."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path

from oppscore.base import UserError
from oppscore.crm.events import BadEventError, Event
from oppscore.crm.intake import Intake
from oppscore.crm.schema import Schema


def numbered_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, with its number. A missing file is refused at once."""
    if not path.exists():
        raise UserError(f"There is no {path}. Check its name.")

    def read() -> Iterator[tuple[int, bytes]]:
        with path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if message := line.removeprefix(BOM_UTF8).strip():
                    yield number, message

    return read()


def line_events(schema: Schema, path: Path) -> Iterator[Event]:
    """The file's events, normalized. Blank lines are skipped."""
    normalize = Intake(schema).normalize
    for number, message in numbered_lines(path):
        try:
            yield normalize(Event.parse(message))
        except BadEventError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
