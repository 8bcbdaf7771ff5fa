"""A small CRM with every kind of link, and a model of it whose tastes are known."""

from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import orjson
import xgboost

from oppscore.crm.events import Event
from oppscore.crm.intake import Intake
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.store import Store
from oppscore.crm.values import day_of
from oppscore.features.columns import offered_columns
from oppscore.features.encoder import Encoder
from oppscore.features.facts import Batch
from oppscore.scoring.model import Card, Model, Sample
from oppscore.scoring.settings import ScoringSettings, WritebackSettings
from oppscore.stream.processor import Processor
from oppscore.stream.replay import replay

START = datetime(2026, 1, 1, tzinfo=UTC)
NOW = START + timedelta(days=60)

SCHEMA = Schema.model_validate(
    {
        "outcome": {"won": {"Stage": ["Won"]}, "lost": {"Stage": ["Lost"]}},
        "roles": {
            "stage": "Stage",
            "amount": "Amount",
            "created": "Created",
            "close_date": "Close",
        },
        "rates": {"USD": 1, "EUR": 2},
        "tables": {
            DEAL: {
                "currency": "Currency",
                "modified": "Modified",
                "fields": {
                    "Stage": {"type": "category", "group": "progress", "aliases": {"1": "Won"}},
                    "Created": {"type": "date", "group": "progress"},
                    "Close": {"type": "date", "group": "timing", "column": "Close Date"},
                    "Modified": {"type": "date"},
                    "Amount": {"type": "money", "group": "amount"},
                    "Currency": {"type": "category", "exclude": "converted"},
                    "Discount": {"type": "number", "actionable": True},
                    "Demo": {"type": "category", "actionable": True},
                    "Tags": {"type": "list"},
                    "Notes": {"type": "text"},
                    "Account": {"type": "link", "to": "account", "exclude": "a key"},
                },
            },
            "account": {
                "names": ["Company"],
                "fields": {
                    "Staff": {"type": "number"},
                    "Region": {"type": "link", "to": "region", "exclude": "a key"},
                },
            },
            "region": {"fields": {"Market": {"type": "category"}}},
            "lead": {
                "fields": {"Deal": {"type": "link", "to": DEAL}, "Source": {"type": "category"}}
            },
            "line_item": {
                "many": True,
                "fields": {
                    "Deal": {"type": "link", "to": DEAL},
                    "Quantity": {"type": "number"},
                    "Price": {"type": "money"},
                    "Product": {"type": "link", "to": "product", "exclude": "a key"},
                },
            },
            "product": {"fields": {"Family": {"type": "category"}}},
        },
    }
)
_INTAKE = Intake(SCHEMA)


def event(op, id, day=0, entity=DEAL, into=None, **fields):
    time = START + timedelta(days=day)
    return _INTAKE.normalize(
        Event(entity=entity, id=id, op=op, time=time, fields=fields, into=into)
    )


def store_of(*events):
    store = Store(SCHEMA)
    store.apply_all(events)
    return store


def facts_of(store, id, now=NOW):
    columns = offered_columns(SCHEMA)
    facts = Batch(SCHEMA, store, [id], [store.get(DEAL, id)], day_of(now)).facts(columns)
    return {column.name: value for column, (value,) in zip(columns, facts, strict=True)}


@cache
def model(seed=0):
    """Demos, discounts, staff, referrals, quantity and a growing market help. Age hurts."""
    random, size = np.random.default_rng(seed), 3000
    events = [event("upsert", market, entity="region", Market=market) for market in ("up", "down")]
    margins = []
    for id in map(str, range(size)):
        demo, referral, growing, signed = map(bool, random.integers(2, size=4))
        discount, staff, quantity, age = map(int, random.integers(0, (21, 1000, 10, 120)))
        events += [
            event(
                "upsert",
                id,
                Stage="Open",
                Created=(NOW - timedelta(days=age)).isoformat(),
                Demo=demo,
                Discount=discount,
                Account=id,
                Notes="contract signed" if signed else "gone quiet",
            ),
            event("upsert", id, entity="account", Staff=staff, Region="up" if growing else "down"),
            event("upsert", id, entity="lead", Deal=id, Source="Referral" if referral else "Cold"),
            event("upsert", id, entity="line_item", Deal=id, Quantity=quantity),
        ]
        good = demo + referral + growing + signed + discount / 10 + staff / 500 + quantity / 5
        margins.append(good - age / 40 - 3.5)
    won = random.logistic(margins) > 0
    store, columns = store_of(*events), offered_columns(SCHEMA)
    ids = list(store.states[DEAL])
    facts = Batch(SCHEMA, store, ids, [store.get(DEAL, id) for id in ids], day_of(NOW)).facts(
        columns
    )
    encoder = Encoder.fit(columns, facts, buckets=64)
    rows = encoder.encode(facts, size)
    copies = rows.take(np.tile(np.arange(size), 3))
    kept = random.random((copies.size, len(columns))) > 0.2
    copies = copies.keep(kept[copies.owners, encoder.column_of[copies.features]])
    parameters = {"objective": "binary:logistic", "max_depth": 2, "eta": 0.2, "nthread": 1}
    booster = xgboost.train(
        parameters, xgboost.DMatrix(encoder.matrix(copies), np.tile(won, 3)), 120
    )
    card = Card(trained_at=START, crm=SCHEMA, columns=encoder.columns)
    return Model(card, bytes(booster.save_raw("json")), Sample(rows, won))


def processor(writeback=None, **scoring):
    return Processor(SCHEMA, model(), ScoringSettings(**scoring), writeback or WritebackSettings())


def published(processor, *events, day=60):
    """What the events leave on the score topic, by deal."""
    scores = replay(processor, events, START + timedelta(days=day))
    return {id: score and orjson.loads(score) for id, score in scores.items()}
