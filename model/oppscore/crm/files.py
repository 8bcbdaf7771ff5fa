"""Where a table's export is, and how it is written."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from oppscore.base import Section


class Dialect(Section):
    """What a file cannot always say about itself."""

    date_order: Literal["day-first", "month-first"] | None = Field(
        None, description="How to read a date such as 01/02/2026."
    )
    decimal: Literal[".", ","] | None = Field(None, description="How to read 1.234 or 1,234.")


class History(Section):
    """Past changes, which let training see deals as they stood while open."""

    file: Path = Field(description="A table of past states, or a .jsonl file of events.")
    deal: str | None = Field(None, description="The table's column that holds the deal's id.")
    time: str | None = Field(None, description="The table's column that dates each row.")
    dialect: Dialect = Dialect()
