"""Scoring and explaining without a stream: a state that stands still, read on one day."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import cached_property
from math import inf
from typing import Any, Self

import numpy as np
import orjson
from pydantic import ValidationError

from oppscore.app.data import Tell, exports_date, load_data
from oppscore.app.past import Past, end_of
from oppscore.base import UserError, describe
from oppscore.config import Config
from oppscore.crm.arrays import Indexes
from oppscore.crm.cells import DATE, held, time_at
from oppscore.crm.changes import Changes
from oppscore.crm.events import UNDATED, Event
from oppscore.crm.freshness import is_old, newest_change
from oppscore.crm.intake import Intake
from oppscore.crm.reading import DELETED, MERGED
from oppscore.crm.schema import DEAL
from oppscore.crm.state import GONE, INCOMPLETE, OPEN, State
from oppscore.crm.values import DAY, day_of, label, utc
from oppscore.features import what_if
from oppscore.features.builder import Deals, FeatureBuilder, FeatureValues, fields_read
from oppscore.scoring import messages
from oppscore.scoring.explanation import details
from oppscore.scoring.model import Model
from oppscore.scoring.score import Explanation, WhatIf
from oppscore.scoring.scorer import CHUNK, Scorer
from oppscore.scoring.trend import NEW, current_trends

__all__ = ["Scoring", "Selection", "Tell"]

# Fewer rows than this say little about their age, since any one deal may be quiet for weeks.
_ROWS_THAT_DATE = 30
_FIRST_SCORE = messages.cause("new")


class Selection:
    """Some deals, their ids, and the clock to score them by."""

    def __init__(self, deals: Deals, ids: list[str], now: datetime) -> None:
        self.deals, self.ids, self.now = deals, ids, now

    def __getitem__(self, some: slice) -> "Selection":
        return Selection(self.deals.take(some), self.ids[some], self.now)

    def keep(self, wanted: Any) -> "Selection":
        places = np.arange(len(self.ids))[wanted]
        return Selection(self.deals.take(places), [self.ids[at] for at in places], self.now)


class Scoring:
    """`tell` is given what a user must know about a result, such as deals that it leaves out.

    `data_date` says when the exports were made. Old ones are scored at that time, not now.
    """

    def __init__(
        self,
        config: Config,
        model: Model,
        state: State,
        tell: Tell,
        *,
        live: bool = False,
        data_date: datetime | None = None,
    ) -> None:
        self.state, self.model, self.data_date = state, model, data_date
        self._config, self._tell, self._live = config, tell, live
        self._scorer, self._intake = Scorer(model, state, config.scoring), Intake(config)

    @classmethod
    def load(
        cls,
        config: Config,
        model: Model,
        tell: Tell,
        exported_at: datetime | None = None,
        *,
        live: bool = False,
    ) -> Self:
        model.check(config)
        state = load_data(config, tell, live=live, exported_at=exported_at)
        date = None if live else exports_date(state, exported_at)
        return cls(config, model, state, tell, live=live, data_date=date)

    @classmethod
    def of_exports(
        cls, config: Config, model: Model, tell: Tell, exported_at: datetime | None = None
    ) -> Self:
        return cls.load(config, model, tell, exported_at)

    @classmethod
    def of_stream(cls, config: Config, model: Model, tell: Tell) -> Self:
        return cls.load(config, model, tell, live=True)

    def clock(self, as_of: datetime | None, brought: datetime | None = None) -> datetime:
        """The time to score at. `brought` dates the rows or events that the user adds."""
        now = utc(as_of) if as_of else datetime.now(UTC)
        if self._live or not (dates := list(filter(None, (self.data_date, brought)))):
            return now
        if not as_of and is_old(max(dates), now):
            self._tell(
                f"The data ends on {max(dates).date()}, so these scores are as of that day, and "
                "deals that closed since count as open. For today's, export again or use --live."
            )
            now = max(dates)
        if self.data_date and is_old(self.data_date, now) and (as_of or self._config.joins):
            self._tell(
                f"The configured exports end on {self.data_date.date()}, so scores as of "
                f"{now.date()} lack their later changes. Export again, or use --live."
            )
        return now

    def open_deals(self, as_of: datetime | None) -> Selection:
        chosen = self._select(self.state.deals.rows(), as_of)
        if (before := self._past_end(as_of)) == inf:
            return chosen.keep(np.isin(self._standing(chosen.deals), (OPEN, INCOMPLETE)))
        chosen = self._as_they_stood(chosen, before)
        return chosen.keep(self._standing(chosen.deals) == OPEN)

    def listed(self, ids: list[str], as_of: datetime | None) -> Selection:
        """Stored deals, open or closed."""
        chosen = self.opened_by(self._select(self.state.deals.find(ids), as_of), as_of)
        before = self._past_end(as_of)
        return chosen if before == inf else self._as_they_stood(chosen, before)

    def state_on(self, as_of: datetime | None) -> State:
        """Without what came after the date."""
        if (before := self._past_end(as_of)) == inf:
            return self.state
        deals = self._as_they_stood(self._select(self.state.deals.rows(), as_of), before).deals
        return self.past.cut(deals.rows, deals.before, before)

    def stored(self, id: str, as_of: datetime | None) -> Selection:
        id = self.normalize(DEAL, id, {}).id
        rows, before = self.state.deals.find([id]), self._past_end(as_of)
        if not self.state.deals.holds(rows)[0]:
            raise UserError(f"There is no deal with the id {id!r}.")
        chosen = self._select(rows, as_of)
        if before < inf:
            then, date = self.past.at(rows, before), f"{chosen.now:%Y-%m-%d}"
            if then.unborn[0]:
                opened = time_at(self.past.lifecycles.opened[rows[0]] * DAY)
                raise UserError(
                    f"{id!r} did not exist on {date}: it was opened on {opened.date()}."
                )
            if then.untold[0]:
                raise UserError(
                    f"The data cannot tell how {id!r} stood on {date}: all that it has of the "
                    "deal is later. Add a [[history]] that goes back that far."
                )
            chosen.deals = chosen.deals._replace(before=then.before)
            self._caution(self._standing(chosen.deals)[0] == OPEN, then.hindsight[0])
        if self._standing(chosen.deals)[0] == GONE:
            (record,) = self.state.deals.read(rows, (), chosen.deals.before).summaries
            why = ", as it was deleted" if record["status"] == DELETED else ""
            if record["status"] == MERGED:
                why = (
                    f", as it was merged into {self.state.deals.ids_of(record['into'][None])[0]!r}"
                )
            raise UserError(f"There is no deal with the id {id!r}{why}.")
        return chosen

    def given(self, rows: Changes, as_of: datetime | None) -> Selection:
        """Rows that the user brings, each in the place of a stored deal and with its history."""
        before, now = self._past_end(as_of), datetime.now(UTC)
        deals = what_if.given(self.state, rows, before, self._live or bool(self._config.history))
        is_dated = rows.size >= _ROWS_THAT_DATE
        now = self.clock(
            as_of, newest_change(self.state, deals.table, deals.rows) if is_dated else now
        )
        if before < inf:
            self._caution(True, False)
        if later := np.count_nonzero(rows.times >= end_of(as_of)):
            self._tell(
                f"{later:,} rows were changed after {now:%Y-%m-%d}. They cannot tell how their "
                "deals stood then, so their later values stand in."
            )
        deals = deals._replace(today=np.full(rows.size, day_of(now), float))
        return Selection(deals, rows.ids.to_strings(), now)

    def opened_by(self, chosen: Selection, as_of: datetime | None) -> Selection:
        """Without the deals that were opened after the date."""
        deals, created = chosen.deals, self._config.roles.created
        if not created:
            return chosen
        later = deals.table.read(deals.rows, [created]).numbers(created) >= end_of(as_of)
        if later.any():
            self._tell(
                f"Left out {later.sum():,} deals that were opened after {chosen.now.date()}."
            )
        return chosen.keep(~later)

    def normalize(self, entity: str, id: str, fields: Mapping[str, Any]) -> Event:
        try:
            row = Event(entity=entity, id=id, op="upsert", time=UNDATED, fields=dict(fields))
        except ValidationError as error:
            raise UserError(f"That is no deal: {describe(error)}.") from None
        return self._intake.normalize(row)

    def scores(self, chosen: Selection) -> Iterator[list[bytes]]:
        """The deals' scores as JSON, in order and some at a time, as the stream would
        publish them. A deal that is gone has none."""
        chosen = chosen.keep(self._standing(chosen.deals) != GONE)
        for start in range(0, len(chosen.ids), CHUNK):
            some = chosen[start : start + CHUNK]
            yield self._finished(some, self._scorer.score(some.deals, some.ids))

    def explain(
        self, deal: Selection, changes: Mapping[str, Any], features: FeatureValues | None = None
    ) -> Explanation:
        """`changes` names the deal's fields plainly, and a related record's as `table.field`.
        `features` are the unchanged deal's, if those are at hand."""
        if not changes:
            return self._explain(deal, features)
        edits: dict[str, Any] = {}
        overrides: dict[tuple[str, str], Any] = {}
        for name, value in changes.items():
            entity, field, value = self._change(name, value)
            if entity == DEAL:
                edits[field] = value
            else:
                overrides[entity, field] = value
        changed = what_if.edited(deal.deals, [edits])._replace(overrides=overrides)
        for entity, field in overrides:
            self._require_record(changed, entity, field)
        explanation = self._explain(Selection(changed, deal.ids, deal.now))
        before = orjson.loads(next(self.scores(deal))[0])["probability"]
        explanation.what_if = WhatIf(fields=dict(changes), before=before)
        return explanation

    def _finished(self, some: Selection, drafts: messages.Drafts) -> list[bytes]:
        deals = some.deals
        if not self._live:
            return finished(drafts, some.now, NEW)
        # The live state has earlier scores, for a trend. Nothing has set these scores off.
        notes, least = deals.table.notes.take(deals.rows), self._config.scoring.trend_points
        trends = current_trends(notes, drafts.probabilities, day_of(some.now), least)
        return finished(drafts, some.now, trends, messages.NO_CAUSE)

    def _explain(self, deal: Selection, features: FeatureValues | None = None) -> Explanation:
        deals, drafts = deal.deals, self._scorer.score(deal.deals, deal.ids, features)
        score = orjson.loads(self._finished(deal, drafts)[0]) | {"cause": None}
        if score["status"] == "scored":
            score |= details(self._scorer, deals, drafts.features)
        if (role := self._config.roles.name or "") in deals.table.fields.numbers:
            (name,) = deals.table.read(deals.rows, [role], deals.before).column(role).tolist()
            score["name"] = ", ".join(name) if type(name) is tuple else name and label(name)
        return Explanation(**score)

    def _change(self, name: str, value: Any) -> tuple[str, str, Any]:
        tables = self.state.tables
        entity, _, field = name.partition(".")
        if entity not in tables or not field:
            entity, field = DEAL, name
        for field, value in (self.normalize(entity, "-", {field: value}).fields or {}).items():  # noqa: B020
            fields = tables[entity].fields
            if entity != DEAL and fields.forms[fields.numbers[field]] == DATE:
                value = held(value, DATE)
            return entity, field, tuple(value) if entity != DEAL and type(value) is list else value
        names = [f if t == DEAL else f"{t}.{f}" for t in tables for f in tables[t].fields.names]
        nearest = get_close_matches(name, names, 1, cutoff=0)[0]
        raise UserError(f"The config has no field `{name}`. The nearest is `{nearest}`.")

    def _as_they_stood(self, chosen: Selection, before: float) -> Selection:
        """Without the deals that did not exist yet, and those of which the data cannot tell."""
        then = self.past.at(chosen.deals.rows, before)
        chosen.deals = chosen.deals._replace(before=then.before)
        if untold := int(then.untold.sum()):
            self._tell(
                f"Left out {untold:,} deals: the data cannot tell how they stood on "
                f"{chosen.now:%Y-%m-%d}, since no history goes back that far."
            )
        shown = ~then.unborn & ~then.untold
        was_open = shown & (self._standing(chosen.deals) == OPEN)
        self._caution(was_open.any(), then.hindsight[was_open].any())
        return chosen.keep(shown)

    def _require_record(self, deal: Deals, entity: str, field: str) -> None:
        schema = self._config
        if entity in schema.joins and not any(join.backward for join in schema.route(entity)):
            builder = FeatureBuilder(self.state, deal, fields_read(schema, (), [(entity, field)]))
            if builder.has(entity)[0]:
                return
        raise UserError(f"The deal points at no {entity} record, so there is none to change.")

    def _select(self, rows: Indexes, as_of: datetime | None) -> Selection:
        now = self.clock(as_of)
        return Selection(
            Deals.of(self.state, rows, day_of(now)), self.state.deals.ids_of(rows), now
        )

    def _standing(self, deals: Deals) -> Indexes:
        records = deals.table.read(deals.rows, self._config.outcome.fields, deals.before)
        return self.state.standing(records)

    def _past_end(self, as_of: datetime | None) -> float:
        """Infinite unless the data goes on after the date."""
        before = end_of(as_of)
        return before if before < inf and before <= self.past.end else inf

    def _caution(self, is_due: Any, undated: Any) -> None:
        if is_due and (caution := self.past.caution(list(self.model.card.columns), bool(undated))):
            self._tell(caution)

    @cached_property
    def past(self) -> Past:
        return Past(self.state, keeps_history=not self._live)


def finished(
    drafts: messages.Drafts, now: datetime, trends: Indexes | int, cause: bytes = _FIRST_SCORE
) -> list[bytes]:
    """As JSON, with no earlier score to compare with."""
    size = len(drafts.ids)
    return drafts.finish(trends, [now], np.full(size, np.nan), [cause] * size)[0]
