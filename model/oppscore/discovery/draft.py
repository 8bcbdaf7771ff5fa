"""The config while it is being worked out: each table and field, beside its data."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from oppscore.base import UserError
from oppscore.crm.categorical import Categorical
from oppscore.crm.files import Dialect
from oppscore.crm.schema import DEAL, Field, FieldType, Table
from oppscore.crm.values import casefold
from oppscore.discovery.keys import loose_ids
from oppscore.exports.cells import python_values
from oppscore.exports.columns import Column, Mask, Texts, Typed, among, sample, select
from oppscore.exports.labels import ABSENT, BLANKS, blanked
from oppscore.exports.sheet import Sheet, slug

SAMPLE = 1_000


@lru_cache(maxsize=1 << 12)
def words(name: str) -> str:
    """A name as plain words: `LastModifiedDate` and `last_modified_date__c` are both
    "last modified date"."""
    name = re.sub(r"__c$|^_|_value$(?<=id_value)", "", name, flags=re.IGNORECASE)
    name = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    return " ".join(re.findall(r"[^\W_]+", plain.casefold()))


@dataclass(eq=False)
class DraftField:
    name: str
    header: str
    cells: Column
    type: FieldType = "text"
    read: Typed | None = None  # The cells as their type, unless there is an `error`.
    error: UserError | None = None
    to: str | None = None
    label: str | None = None
    group: str | None = None
    exclude: str | None = None
    actionable: bool = False
    aliases: dict[str, str] = field(default_factory=dict)

    @property
    def words(self) -> str:
        return words(self.label or self.header)

    def called(self, pattern: re.Pattern[str]) -> bool:
        return pattern.search(self.words) is not None

    @cached_property
    def filled(self) -> Mask:
        return ~self.cells.among(BLANKS)

    @cached_property
    def _distinct(self) -> Texts:
        return select(self.cells.texts, ~among(self.cells.texts, ABSENT))

    @property
    def variety(self) -> int:
        """How many different cells hold something."""
        return len(self._distinct)

    @cached_property
    def distinct(self) -> list[str]:
        """Those cells, in the order of the file."""
        return list(self._distinct.to_pylist())

    @cached_property
    def sample(self) -> list[str]:
        return sample(self._distinct, SAMPLE)

    @cached_property
    def loose_ids(self) -> set[str]:
        return set(loose_ids(self._distinct))

    @property
    def values(self) -> Categorical:
        """As events will have them."""
        read = self.read
        if read is None:
            read = self.cells.respelt(blanked(self.cells.texts, ABSENT))
        column = python_values(read, self.type)
        if not self.aliases:
            return column
        aliases = {casefold(code): meaning for code, meaning in self.aliases.items()}
        return column.map(lambda v: aliases.get(casefold(v), v) if isinstance(v, str) else v)

    def counts(self, rows: Mask | slice = slice(None)) -> dict[Any, int]:
        """How many of these rows have each value."""
        return tally(self.values, rows)

    def settle(self) -> Field:
        return Field(
            type=self.type,
            to=self.to,
            column=None if self.header == self.name else self.header,
            label=None if self.exclude else self.label,
            group=None if self.exclude and self.to != DEAL else self.group,
            exclude=self.exclude,
            actionable=self.actionable and not self.exclude,
            aliases={} if self.type == "text" else self.aliases,
        )


def tally(column: Categorical, rows: Mask | slice = slice(None)) -> dict[Any, int]:
    counts: dict[Any, int] = {}
    sizes = np.bincount(column.codes[rows], minlength=len(column.values)).tolist()
    for value, size in zip(column.values, sizes, strict=True):
        if size and value is not None:
            counts[value] = counts.get(value, 0) + size
    return counts


@dataclass(eq=False)
class DraftTable:
    path: Path
    title: str  # The file's or the worksheet's name, as words.
    sheet: Sheet
    dialect: Dialect
    fields: list[DraftField]
    entity: str = ""
    id: DraftField | None = None
    modified: DraftField | None = None
    created: DraftField | None = None
    currency: DraftField | None = None
    deleted: DraftField | None = None
    many: bool = False
    names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.sheet)

    def find(self, pattern: re.Pattern[str], *types: FieldType) -> DraftField | None:
        """The field with the shortest name that fits, since longer ones qualify it."""
        fits = [f for f in self.fields if f.called(pattern) and (not types or f.type in types)]
        return min(fits, key=lambda f: (not f.variety, len(f.words), f.words), default=None)

    def settle(self, file: Path) -> Table:
        # By name, so that the order of a file's columns cannot change the model.
        fields = sorted(self.fields, key=lambda field: slug(field.name))
        return Table(
            file=file,
            id=self.id.name if self.id else None,
            modified=self.modified.name if self.modified else None,
            created=self.created.name if self.created else None,
            currency=self.currency.name if self.currency else None,
            deleted=self.deleted.name if self.deleted else None,
            many=self.many,
            names=self.names,
            dialect=self.dialect,
            fields={field.name: field.settle() for field in fields},
        )
