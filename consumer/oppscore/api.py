"""oppscore from Python: load a model, then score and explain deals."""

from collections.abc import Mapping
from datetime import UTC, date, datetime
from os import PathLike
from pathlib import Path
from typing import Any, overload

import numpy as np
import pandas as pd

from oppscore.base import UserError
from oppscore.config import Config, load_config
from oppscore.crm.schema import DEAL
from oppscore.crm.store import Store
from oppscore.crm.values import utc
from oppscore.exports.tables import export_events, frame_events
from oppscore.scoring.model import Model
from oppscore.scoring.registry import Registry
from oppscore.scoring.score import Explanation, Score
from oppscore.stream.offline import Deal, Offline

__all__ = ["Explanation", "Oppscore", "Score", "UserError", "load"]


def load(config: str | PathLike[str] = "oppscore.toml", model: str | None = None) -> "Oppscore":
    """The model in service, or the one with this id, with the configured exports to enrich from."""
    settings = load_config(Path(config))
    return Oppscore(settings, Registry(settings.registry).load(model))


class Oppscore:
    def __init__(self, config: Config, model: Model) -> None:
        self._config, self._model = config, model
        self._offline = Offline(Store(config), model, config.scoring)
        self._offline.store.apply_all(export_events(config))

    @property
    def model(self) -> str:
        return self._model.id

    @overload
    def score(self, deals: Mapping[str, Any] | str, as_of: datetime | None = None) -> Score: ...
    @overload
    def score(self, deals: pd.DataFrame, as_of: datetime | None = None) -> pd.DataFrame: ...
    def score(self, deals: Any, as_of: datetime | None = None) -> Any:
        """A `Score` for a deal's fields or its id; for a DataFrame, a row for each row."""
        if not isinstance(deals, pd.DataFrame):
            return Score(**next(self._offline.scores([self._deal(deals)], _clock(as_of))))
        scores = self._offline.scores(self._rows(deals), _clock(as_of))
        return pd.DataFrame(scores, index=deals.index).drop(
            columns=["change", "cause"], errors="ignore"
        )

    @overload
    def explain(
        self,
        deals: Mapping[str, Any] | str,
        as_of: datetime | None = None,
        what_if: Mapping[str, Any] = ...,
    ) -> Explanation: ...
    @overload
    def explain(
        self, deals: pd.DataFrame, as_of: datetime | None = None, what_if: Mapping[str, Any] = ...
    ) -> list[Explanation]: ...
    def explain(
        self, deals: Any, as_of: datetime | None = None, what_if: Mapping[str, Any] = {}
    ) -> Any:
        """An `Explanation` for a deal's fields or its id; for a DataFrame, one for each row."""
        now = _clock(as_of)
        if isinstance(deals, pd.DataFrame):
            return [self._offline.explain(deal, now, what_if) for deal in self._rows(deals)]
        return self._offline.explain(self._deal(deals), now, what_if)

    def _rows(self, frame: pd.DataFrame) -> list[Deal]:
        rows = frame_events(self._config, frame, self._model.deal_fields) if len(frame) else ()
        # Every row gets an answer, also one that is marked as deleted.
        deals = [self._offline.given(row.model_copy(update={"op": "upsert"})) for row in rows]
        if len(deals) != len(frame):
            raise UserError("The DataFrame has rows with no values. Drop them: dropna(how='all').")
        return deals

    def _deal(self, deal: Mapping[str, Any] | str) -> Deal:
        if isinstance(deal, str):
            return self._offline.stored(deal)
        row = self._offline.normalize(
            DEAL, "new", {name: _plain(value) for name, value in deal.items()}
        )
        if deal and self._config.deal.fields.keys().isdisjoint(row.fields or ()):
            known = ", ".join(sorted(self._model.deal_fields))
            raise UserError(f"The dict has none of the deal's fields. The model reads: {known}.")
        row.id = (row.fields or {}).get(self._config.deal.id or "") or row.id
        return self._offline.given(row)


def _clock(as_of: datetime | None) -> datetime:
    return utc(as_of) if as_of else datetime.now(UTC)


def _plain(value: Any) -> Any:
    """A Python, NumPy or pandas value as the JSON that an event would hold."""
    if pd.isna(value) is True:
        return None
    if isinstance(value, date):
        return value.isoformat()
    return value.item() if isinstance(value, np.generic) else value
