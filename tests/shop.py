"""A small CRM with every kind of link, and a model of it whose tastes are known."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import orjson
import xgboost

from oppscore.crm import records
from oppscore.crm.cells import DATE, spelt
from oppscore.crm.events import Event
from oppscore.crm.intake import Intake
from oppscore.crm.records import Stored
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.state import State
from oppscore.crm.values import day_of
from oppscore.features.builder import Deals, features
from oppscore.features.encoder import Encoder
from oppscore.features.offers import offered_columns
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


def state_of(*events, schema=SCHEMA, keep_past=True):
    state = State(schema, keep_past=keep_past)
    state.apply_all(events)
    return state


def features_of(state, id, now=NOW, before=np.inf):
    """A deal's features by name, with None for unknown."""
    columns = offered_columns(state.schema)
    deals = Deals.of(state, state.deals.find([id]), day_of(now), before)
    found = (values.tolist()[0] for values in features(state, deals, columns))
    return {c.name: v if v == v else None for c, v in zip(columns, found, strict=True)}


def record_of(state, id, entity=DEAL):
    """A record's fields that hold something, as an event would spell them."""
    table = state.tables[entity]
    record, fields = table.read(table.find([id]), table.fields.names), table.fields
    values = {name: record.column(name).tolist()[0] for name in fields.names}
    dates = {name for name, field in fields.fields.items() if field.type == "date"}
    return {n: spelt(v, DATE) if n in dates else v for n, v in values.items() if v is not None}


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
    return fitted(state_of(*events), random.logistic(margins) > 0, random)


def fitted(state, won, random):
    """A model of the deals "0", "1" and so on."""
    columns, size = offered_columns(state.schema), len(won)
    deals = Deals.of(state, state.deals.find(list(map(str, range(size)))), day_of(NOW))
    values = features(state, deals, columns)
    encoder = Encoder.fit(columns, values, buckets=64)
    rows = encoder.encode(values, size)
    copies = rows.take(np.tile(np.arange(size), 3))
    kept = random.random((copies.size, len(columns))) > 0.2
    copies = copies.keep(kept[copies.owners, encoder.column_of[copies.features]])
    parameters = {"objective": "binary:logistic", "max_depth": 2, "eta": 0.2, "nthread": 1}
    booster = xgboost.train(
        parameters, xgboost.DMatrix(encoder.matrix(copies), np.tile(won, 3)), 120
    )
    card = Card(trained_at=START, crm=state.schema, columns=encoder.columns)
    return Model(card, bytes(booster.save_raw("json")), Sample(rows, won))


def processor(writeback=None, **scoring):
    return Processor(SCHEMA, model(), ScoringSettings(**scoring), writeback or WritebackSettings())


def published(processor, *events, day=60):
    """What the events leave on the score topic, by deal."""
    scores = replay(processor, events, START + timedelta(days=day))
    return {id: score and orjson.loads(score) for id, score in scores.items()}


def deal_writes(results):
    """Each deal's id and its record, or None for one that is removed."""
    stored = (record or None for some in results.state.deals.records for record in some.each())
    return list(zip(results.state.deals.ids, stored, strict=True))


class Stream:
    """A processor that owns every partition, with its topics as dicts, compacted at once."""

    def __init__(self, processor_of=processor, **scoring):
        self._processor_of = processor_of
        self._scoring, self._forwarded, self._copies = scoring, [], []
        self.topics = {name: {} for name in ("scores", "deals", "related", "outcomes", "children")}
        self.restart()

    def handle(self, events, day=60, backlog=99, clock=None):
        now = START + timedelta(days=day)
        for entity, *copy in self._copies:
            self.processor.restore_children(entity, Stored(*([it] for it in copy)), now)
        normalize = Intake(self.processor.state.schema).normalize
        forwarded = [normalize(Event.parse(it.dump())) for it in self._forwarded]
        results = self.processor.handle([*forwarded, *events], now, backlog, clock)
        self._forwarded = results.follow_ups
        self._commit(results)
        return results

    def _commit(self, results):
        def by_key(messages):
            return [(tuple(filter(None, key)), record) for *key, record in messages]

        self._copies = [it for it in results.state.retired if it[2]]
        written = {
            "scores": results.scores,
            "deals": [((DEAL, id), record) for id, record in deal_writes(results)],
            "related": by_key(results.state.related),
            "outcomes": by_key(results.state.retired),
            "children": by_key(self._copies),
        }
        for name, messages in written.items():
            newest = self.topics[name] | dict(messages)
            self.topics[name] = {key: value for key, value in newest.items() if value is not None}

    def settle(self, day=60):
        self.handle([], day)
        while self._forwarded or self._copies or self.processor.waiting:
            self.handle([], day)

    def scores(self):
        return {id: orjson.loads(score) for id, score in self.topics["scores"].items()}

    def restart(self, processor_of=None):
        self.processor = scorer = (processor_of or self._processor_of)(**self._scoring)
        scorer.own(lambda ids: np.ones(len(ids), bool), lost=False)
        for name in ("outcomes", "deals", "related"):
            for entity, stored in self._messages(name):
                (scorer.restore_retired if name == "outcomes" else scorer.restore)(entity, stored)
        for results in scorer.catch_up(7, NOW):
            self._commit(results)
        for entity, stored in self._messages("children"):
            scorer.restore_children(entity, stored, None)
        self._copies = []

    def stored(self):
        """All that the state topics hold."""
        state = State(self.processor.state.schema)
        for name in ("outcomes", "deals", "related"):
            for entity, (ids, _, stored) in self._messages(name):
                if entity in state.tables:
                    records.restore(state, entity, ids, stored)
        return state

    def _messages(self, topic):
        by_entity = defaultdict(list)
        for (entity, id, *deal), record in self.topics[topic].items():
            by_entity[entity].append((id, deal[0] if deal else None, record))
        return [(entity, Stored(*zip(*rows, strict=True))) for entity, rows in by_entity.items()]
