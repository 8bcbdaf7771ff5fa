"""Which columns a model is offered, and why each other field is not."""

import numpy as np

from oppscore.crm.schema import DEAL, Schema
from oppscore.features.columns import Column, offered_columns
from oppscore.training.examples import Examples
from oppscore.training.history import TrainingHistory

COMMON = 0.03  # The share of rows from which a field's being empty is worth a feature.
SURE = 4  # Standard errors.


def usable_columns(
    history: TrainingHistory, examples: Examples
) -> tuple[list[Column], dict[str, str]]:
    """The columns to train on, and the reason for each field that has none among them."""
    ended, offered = examples.take(examples.ended), offered_columns(history.schema)
    columns = [column for column in offered if _varies(ended, column)]
    used = {column.source for column in columns}
    left_out = _excluded(history.schema)
    for column in offered:
        if column.source not in used:
            reason = examples.leaks.get(column.source) or _idle(history, ended, column)
            left_out.setdefault(column.source, reason)
    return columns + missing_indicators(history, ended, columns), left_out


def _varies(ended: Examples, column: Column) -> bool:
    known = ended.table.known(column)
    if not known.any():
        return False
    values = ended.table[column][known]
    # Final rows are blank where others are not, and that is no news about a deal.
    partly = not known[~ended.final].all() if column.source in ended.leaks else not known.all()
    return partly or bool((values != values[:1]).any())


def _idle(history: TrainingHistory, ended: Examples, column: Column) -> str:
    if ended.table.known(column).any():
        return "the same on every closed deal"
    if not history.latest.known(column).any():
        return "empty"
    if column.measure == "age":
        return "no history shows the deal while open, and its whole duration is not its age"
    if column.moves_daily and not column.reads_history:
        return "a date, and no history shows it while the deal was open"
    return "never filled while a past deal was open"


def _excluded(schema: Schema) -> dict[str, str]:
    return {
        name if entity == DEAL else f"{entity}.{name}": f"the config excludes it: {field.exclude}"
        for entity in (DEAL, *schema.joins)
        for name, field in schema.tables[entity].fields.items()
        if field.exclude
    }


def missing_indicators(
    history: TrainingHistory, ended: Examples, columns: list[Column]
) -> list[Column]:
    """Ablation resets a field to "unknown". Where empty is news, it needs its own sign."""
    is_open = history.lifecycles.open[history.latest.deal]
    indicators: dict[bytes, Column] = {}  # A missing account empties all its fields at once.
    for indicator in dict.fromkeys(column.emptiness() for column in columns):
        empty = ended.table.known(indicator)
        if not COMMON < (share := empty.mean()) < 1 - COMMON:
            continue
        some, others = ended.outcomes.take(empty), ended.outcomes.take(~empty)
        error = np.hypot(some.error(some.won), others.error(others.won))
        today = history.latest.known(indicator)[is_open].mean() if is_open.sum() >= 20 else share
        alike = 1 / 3 < today * (1 - share) / max(share * (1 - today), 1e-9) < 3
        if alike and abs(some.rate - others.rate) > SURE * error:
            indicators.setdefault(empty.tobytes(), indicator)
    return list(indicators.values())
