"""A .jsonl file: one event a line."""

from collections.abc import Iterator
from pathlib import Path

from oppscore.base import UserError
from oppscore.crm.events import BadEventError, Event
from oppscore.crm.intake import Intake
from oppscore.crm.schema import Schema


def line_events(schema: Schema, path: Path) -> Iterator[Event]:
    """The file's events, admitted. Blank lines are skipped."""
    admit = Intake(schema).admit
    if not path.exists():
        raise UserError(f"There is no {path}. Check its name.")
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if message := line.removeprefix(b"\xef\xbb\xbf").strip():
                try:
                    yield admit(Event.parse(message))
                except BadEventError as error:
                    raise UserError(f"{path}, line {number}: {error}") from None
