"""Scoring without a stream: a store that stands still, read on one day."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from difflib import get_close_matches
from itertools import islice
from typing import Any

from pydantic import ValidationError

from oppscore.base import UserError, describe
from oppscore.crm.events import UNDATED, Event
from oppscore.crm.intake import Intake
from oppscore.crm.records import Record
from oppscore.crm.schema import DEAL
from oppscore.crm.store import Store
from oppscore.crm.values import day_of, label
from oppscore.scoring.explanation import details
from oppscore.scoring.model import Model
from oppscore.scoring.score import Explanation, WhatIf
from oppscore.scoring.scorer import Draft, Scorer, status_of
from oppscore.scoring.settings import ScoringSettings
from oppscore.stream.outbox import TRAIL, trend
from oppscore.stream.processor import CHUNK

Deal = tuple[str, Record]


class Offline:
    def __init__(self, store: Store, model: Model, settings: ScoringSettings) -> None:
        self.store, self._settings = store, settings
        self._scorer = Scorer(model, store, settings)
        self._intake = Intake(store.schema)

    def stored(self, id: str) -> Deal:
        id = self.normalize(DEAL, id, {}).id
        deal = self.store.get(DEAL, id)
        if deal is None or deal.deleted:
            raise UserError(
                f"There is no deal with the id {id!r}{', as it was deleted' if deal else ''}."
            )
        return id, deal

    def if_open(self, deals: Iterable[Deal]) -> Iterator[Deal]:
        schema = self.store.schema
        return (deal for deal in deals if status_of(deal[1], schema) in ("scored", "incomplete"))

    def given(self, row: Event) -> Deal:
        """A row as a whole deal. It takes the place of a stored one, and keeps its history."""
        schema = self.store.schema
        stored = self.store.get(DEAL, row.id) if schema.history else None
        deal = Record(history=stored.history) if stored else Record()
        if stamps := [seen[-1][0] for seen in deal.history.values()]:
            row.time = max(row.time, datetime.fromtimestamp(max(stamps)[0] + 0.001, UTC))
        deal.apply(row, schema.tracked)
        return row.id, deal

    def normalize(self, entity: str, id: str, fields: Mapping[str, Any]) -> Event:
        try:
            row = Event(entity=entity, id=id, op="upsert", time=UNDATED, fields=dict(fields))
        except ValidationError as error:
            raise UserError(f"That is no deal: {describe(error)}.") from None
        return self._intake.normalize(row)

    def scores(self, deals: Iterable[Deal], now: datetime) -> Iterator[Draft]:
        """The deals' scores in their order, as the stream would first publish them."""
        context = {"as_of": now, "change": None, "cause": {"kind": "new"}}
        deals = iter(deals)
        while chunk := list(islice(deals, CHUNK)):
            statuses = [status_of(deal, self.store.schema) for _, deal in chunk]
            open_deals = [deal for deal, s in zip(chunk, statuses, strict=True) if s == "scored"]
            ids, records = [id for id, _ in open_deals], [deal for _, deal in open_deals]
            scored = iter(self._scorer.score(ids, records, day_of(now)))
            for (id, deal), status in zip(chunk, statuses, strict=True):
                if status:
                    score = (
                        next(scored)
                        if status == "scored"
                        else self._scorer.unscored(id, deal, status)
                    )
                    score.update(context)
                    yield score

    def explain(self, deal: Deal, now: datetime, changes: Mapping[str, Any]) -> Explanation:
        """`changes` names the deal's fields plainly, and a related record's as `table.field`."""
        if not changes:
            return self._explain(deal, now)
        before = next(self.scores([deal], now))["probability"]
        id, record = deal
        undo = []
        try:
            for name, value in changes.items():
                entity, fields = self._change(name, value)
                if entity == DEAL:
                    record = record.edited(DEAL, fields, now.timestamp(), self.store.schema.tracked)
                    continue
                key, related = self._related(record, entity)
                undo.append((entity, key, related.dump()))
                self.store.put(entity, key, related.edited(entity, fields, 0, ()).dump())
            explanation = self._explain((id, replace(record, memo=None)), now)
        finally:
            for state in reversed(undo):
                self.store.put(*state)
        explanation.what_if = WhatIf(fields=dict(changes), before=before)
        return explanation

    def _explain(self, deal: Deal, now: datetime) -> Explanation:
        (id, record), today = deal, day_of(now)
        score = next(self.scores([deal], now))
        score["cause"] = None
        if score["status"] == "scored":
            score |= details(self._scorer, id, record, today)
            if record.memo and (trail := record.memo[TRAIL]):
                score["trend"] = trend(trail, score["probability"], today, self._settings)
        name = record.fields.get(self.store.schema.roles.name or "")
        return Explanation(**score, name=name and label(name))

    def _change(self, name: str, value: Any) -> tuple[str, dict[str, Any]]:
        tables = self.store.schema.tables
        entity, _, field = name.partition(".")
        if entity not in tables or not field:
            entity, field = DEAL, name
        fields = self.normalize(entity, "what-if", {field: value}).fields or {}
        if not fields.keys() <= tables[entity].fields.keys():
            names = [f if t == DEAL else f"{t}.{f}" for t in tables for f in tables[t].fields]
            nearest = get_close_matches(name, names, 1, cutoff=0)[0]
            raise UserError(f"The config has no field `{name}`. The nearest is `{nearest}`.")
        return entity, fields

    def _related(self, deal: Record, entity: str) -> tuple[str, Record]:
        schema = self.store.schema
        route = schema.route(entity) if entity in schema.joins else []
        key, record = "", deal
        for join in route:
            key = "" if join.backward else str(record.fields.get(join.field))
            record = self.store.get(join.table, key) or Record()
        if not route or not record.fields:
            raise UserError(f"The deal points at no {entity} record, so there is none to change.")
        return key, record
