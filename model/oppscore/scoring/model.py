"""A model: trees, the encoding they read, their calibration, and a sample of past deals."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oppscore.base import Section, UserError
from oppscore.crm.labels import Labels
from oppscore.crm.schema import DEAL, Schema
from oppscore.features.activity import is_activity, tables_of, timing_fields
from oppscore.features.builder import fields_read
from oppscore.features.columns import Column, source_of
from oppscore.features.encoder import Encoder, Encoding, Rows
from oppscore.features.measures import MEASURES, TRACK_RECORDS
from oppscore.scoring.drivers import Ranking, rank, sigmoid
from oppscore.scoring.kernel import Kernel
from oppscore.scoring.reasons import reasons_of
from oppscore.scoring.trees import Trees


class Calibration(Section):
    """A sigmoid on the margin. Being smooth, it keeps small impacts."""

    slope: float = 1.0
    intercept: float = 0.0

    def __call__(self, margins: NDArray[np.float64]) -> NDArray[np.float64]:
        return sigmoid(margins, self.slope, self.intercept)


class Card(Section):
    """Everything about a model that is not an array."""

    trained_at: datetime
    crm: Schema
    columns: tuple[Encoding, ...]
    calibration: Calibration = Calibration()
    labels: Labels = {}  # Those of the exports, to tell a live value that is none of them.
    evidence: dict[str, Any] = {}  # What training measured, as JSON.


class Sample(NamedTuple):
    """Past deals as they stood while open, encoded, so with no ids and no text."""

    rows: Rows
    won: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Model:
    card: Card
    booster: bytes = field(repr=False)  # XGBoost's JSON.
    sample: Sample = field(repr=False)

    @cached_property
    def id(self) -> str:
        """The day of training, and a hash of all that decides a score."""
        decisive = self.card.model_dump_json(
            include={"columns", "calibration"}, exclude_none=True
        ).encode()
        return f"{self.card.trained_at:%Y%m%d}-{sha256(decisive + self.booster).hexdigest()[:6]}"

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.card.columns)

    @cached_property
    def kernel(self) -> Kernel:
        return Kernel(Trees.parse(self.booster), self.encoder)

    @cached_property
    def _ranking(self) -> tuple[Any, ...]:
        """The last arguments of `rank`, which are the same for every batch."""
        encoder, line = self.encoder, self.card.calibration
        reasons = reasons_of(self.kernel, encoder, self.sample.rows)
        return line.slope, line.intercept, *reasons, encoder.column_of, encoder.group_of

    @cached_property
    def deal_fields(self) -> set[str]:
        """The deal's own fields that the model reads, or follows to other tables."""
        crm, columns = self.card.crm, self.card.columns
        routes = [crm.route(table) for it in columns for table in tables_of(crm, it.table)]
        own = {column.field for column in columns if column.table == DEAL}
        return own | {route[0].field for route in routes if route and not route[0].backward}

    def probabilities(self, rows: Rows) -> NDArray[np.float64]:
        """For each row, its probability without each group in turn, and last as it is."""
        return self.card.calibration(self.kernel.margins(rows))

    def rank(self, rows: Rows, limit: int) -> Ranking:
        """Each row's probability, and up to `limit` drivers on each side."""
        margins, bins = self.kernel.run(rows, ablate=limit > 0)
        return Ranking(*rank(margins, limit, *rows, bins, *self._ranking))

    def check(self, schema: Schema) -> None:
        """Refuse a config under which this model would read other values than it learnt from."""
        trained, columns = self.card.crm, self.card.columns
        read = fields_read(trained, columns)
        for join in dict.fromkeys(join for table in read for join in trained.route(table)):
            if schema.joins.get(join.table) != join:
                raise self._refusal(f"reaches the table `{join.table}` through `{join.field}`")
            if schema.tables[join.table].many != (many := trained.tables[join.table].many):
                raise self._refusal(f"has `many = {str(many).lower()}` for `{join.table}`")
        for table, names in read.items():
            stored, currency = schema.stored(table), trained.tables[table].currency
            for name in names:
                source = source_of(table, name)
                if name not in stored:
                    raise self._refusal(f"reads the field `{source}`")
                if _reading(schema, table, name) != _reading(trained, table, name):
                    kind = trained.tables[table].fields[name].type
                    raise self._refusal(f"reads `{source}` with the type {kind}")
                if name == currency != schema.tables[table].currency:
                    raise self._refusal(f"converts money by `{source}`")
        for column in columns:
            if MEASURES[column.measure].needs_opening and trained.roles.created not in (
                None,
                schema.roles.created,
            ):
                raise self._refusal(f"has `{trained.roles.created}` in the role `created`")
            if column.reads_history and column.field not in schema.tracked:
                raise self._refusal(f"keeps the history of `{column.field}`, by its role")
            if column.measure in TRACK_RECORDS and column.field not in schema.parties:
                raise self._refusal(f"keeps track records by `{column.field}`, by its role")
            if _timings(schema, column) != _timings(trained, column):
                raise self._refusal(f"dates the rows of `{column.table}` in its own way")

    def _refusal(self, need: str) -> UserError:
        return UserError(
            f"Model {self.id} {need}, and this config does not. Restore that, or run "
            "`oppscore train`."
        )


def _timings(schema: Schema, column: Column) -> list[object]:
    """What decides which of a table's rows the column takes in."""
    if not (MEASURES[column.measure].timed or is_activity(schema, column.table)):
        return []
    children = [schema.route(table)[0].table for table in tables_of(schema, column.table)]
    return [(it, timing_fields(schema, it), schema.tables[it].activity) for it in sorted(children)]


def _reading(schema: Schema, table: str, name: str) -> str:
    """What a field's type means for its values."""
    kind = schema.tables[table].fields[name].type
    if kind == "money" and not schema.currency_table(table):
        return "number"
    return "string" if kind in ("category", "text", "id", "link") else kind
