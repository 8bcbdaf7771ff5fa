"""Fit a model to the closed deals among some events."""

from collections.abc import Iterable
from datetime import UTC, datetime

import numpy as np
import xgboost

from oppscore.crm.events import Event
from oppscore.crm.records import Record
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.store import Store
from oppscore.features.columns import offered_columns
from oppscore.features.encoder import Encoder
from oppscore.features.facts import Batch
from oppscore.scoring.model import Card, Model, Sample
from oppscore.training.settings import TrainingSettings


def train(schema: Schema, events: Iterable[Event], settings: TrainingSettings) -> Model:
    store = Store(schema)
    for event in events:
        store.apply(event)
    records = {id: Record.load(state) for id, state in store.states[DEAL].items()}
    closed = {id: r for id, r in records.items() if r.exists and schema.outcome.of(r.fields)}
    won = np.array([schema.outcome.of(record.fields) == "won" for record in closed.values()])
    roles = schema.roles
    overwritten = {*schema.outcome.won, *schema.outcome.lost}
    overwritten |= {roles.stage, roles.probability, roles.close_date, roles.created}
    columns = [c for c in offered_columns(schema) if c.source not in overwritten]
    facts = Batch(schema, store, list(closed), list(closed.values()), 0).facts(columns)
    encoder = Encoder.fit(columns, facts)
    rows = encoder.encode(facts, len(won))
    random = np.random.default_rng(settings.seed)
    copies = rows.take(np.tile(np.arange(len(won)), 3))
    kept = random.random((copies.size, len(encoder.groups))) > 0.2
    kept[: len(won)] = True
    copies = copies.keep(kept[copies.owners, encoder.group_of[encoder.column_of[copies.features]]])
    data = xgboost.DMatrix(encoder.matrix(copies), np.tile(won, 3))
    parameters = {"objective": "binary:logistic", "max_depth": 4, "eta": 0.1, "nthread": 1}
    booster = xgboost.train(parameters, data, 60)
    crm = Schema.model_validate({name: getattr(schema, name) for name in Schema.model_fields})
    card = Card(trained_at=datetime.now(UTC), crm=crm, columns=encoder.columns)
    some = random.permutation(len(won))[:4000]
    return Model(card, bytes(booster.save_raw("json")), Sample(rows.take(some), won[some]))
