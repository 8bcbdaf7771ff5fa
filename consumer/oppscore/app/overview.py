"""All that the web app shows of the open deals. Any thread may ask."""

import time
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from sys import maxsize
from threading import RLock
from typing import NamedTuple

from oppscore.app.details import Details
from oppscore.app.display_names import ROLES
from oppscore.app.history import Curve, DealHistory, ScoreHistory
from oppscore.app.levers import Lever, levers
from oppscore.app.pipeline import Deal, Pipeline, Totals
from oppscore.app.query import Query
from oppscore.app.scoring import Scoring, Selection
from oppscore.base import UserError
from oppscore.config import Config
from oppscore.crm.schema import DEAL
from oppscore.crm.values import day_of
from oppscore.scoring.score import Explanation


class NotFoundError(UserError):
    pass


class Listing(NamedTuple):
    deals: list[Deal]  # Those asked for. The rest describes all that the query chose.
    totals: Totals
    grades: dict[str, int]


class DealView(NamedTuple):
    explanation: Explanation
    row: Deal | None  # Only an open deal has one.
    names: dict[str, str]  # By role.
    levers: list[Lever]
    curve: Curve


class Overview:
    """Hold `lock` to change the state, and then call `publish` or `describe`."""

    def __init__(
        self, config: Config, scoring: Scoring, history: ScoreHistory, now: datetime, *, live: bool
    ) -> None:
        self.config, self.roles, self.live = config, config.roles, live
        self.scoring, self.score_history, self.now = scoring, history, now
        self.details, self.notes, self.lock = Details(config, scoring.state), list[str](), RLock()
        self.loaded_at = time.time()
        self._pipeline = Pipeline(day_of(now), config.scoring.trend_points)

    @property
    def today(self) -> date:
        return self.now.date()

    def publish(self, scores: Mapping[str, bytes | None]) -> None:
        with self.lock:
            ids = self._pipeline.publish(scores)
            self._recall(ids)
            self.describe(ids)

    def describe(self, ids: Sequence[str]) -> None:
        """Read these deals afresh."""
        with self.lock:
            if ids := [id for id in ids if id in self._pipeline]:
                rows = self.scoring.state.deals.find(ids)
                self._pipeline.describe(ids, self.details.read(rows, self._pipeline.today))

    def renew(self, scoring: Scoring, now: datetime) -> None:
        """For a new model, a new day or new names."""
        with self.lock:
            self.scoring, self.details, self.now = scoring, Details(self.config, scoring.state), now
            self._pipeline.today, self.loaded_at = day_of(now), time.time()
            self._recall(self._pipeline.ids)
            self.describe(self._pipeline.ids)

    def listing(self, query: Query, start: int = 0, count: int = maxsize) -> Listing:
        with self.lock:
            chosen = (pipeline := self._pipeline).select(query)
            deals, slots = pipeline.deals(chosen.between(start, start + count)), chosen.slots
            return Listing(deals, pipeline.totals(slots), pipeline.counts("grade", slots))

    def choices(self) -> dict[str, list[str]]:
        """What the open deals can be filtered by."""
        with self.lock:
            return {name: list(self._pipeline.counts(name)) for name in ("owner", "stage")}

    def owners(self) -> dict[str, str]:
        """The names of the open deals' owners, by id."""
        with self.lock:
            state = self.scoring.state
            return self.details.names.by_key("owner", state, state.deals.find(self._pipeline.ids))

    def explain(self, id: str, changes: Mapping[str, str]) -> Explanation:
        with self.lock:
            return self.scoring.explain(self._stored(id), changes)

    def deal(self, id: str, changes: Mapping[str, str]) -> DealView:
        with self.lock:
            chosen, state = self._stored(id), self.scoring.state
            rows, (id,) = chosen.deals.rows, chosen.ids
            names = {role: self.details.names.of(role, state, rows)[0] for role in ROLES}
            curve, offered = self.score_history.curve(id), levers(self.scoring.model, state, rows)
            explanation = self.scoring.explain(chosen, changes, curve.features)
            return DealView(explanation, self._pipeline.deal(id), names, offered, curve)

    def history(self, id: str) -> DealHistory:
        """A deal that is gone still has the scores that were published."""
        if self.live:
            history = self.score_history.of(self.scoring.normalize(DEAL, id, {}).id)
            if history.scores:
                return history
        with self.lock:
            return self.score_history.of(self._stored(id).ids[0])

    def _recall(self, ids: Sequence[str]) -> None:
        if ids:
            self._pipeline.describe(ids, {"week_ago": self.score_history.week_ago(ids, self.now)})

    def _stored(self, id: str) -> Selection:
        try:
            return self.scoring.stored(id, None)
        except UserError as error:
            raise NotFoundError(str(error)) from None
