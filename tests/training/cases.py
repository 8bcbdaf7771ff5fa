"""Small CRMs for the training tests. The dear ones are built once."""

from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
from scipy.special import expit

from oppscore.crm.events import UNDATED, Event
from oppscore.crm.intake import Intake
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.state import State
from oppscore.features import builder
from oppscore.simulation.crm import Simulation
from oppscore.training.history import read_history
from oppscore.training.settings import QUICK
from oppscore.training.train import learn
from tests.states import loaded

START = datetime(2024, 1, 1, tzinfo=UTC)
CRM = Simulation(deals=2000, days=500, leaks=True)
DATED = {"created": "opened", "closed": "closed", "stage": "status"}


def on(day):
    return START + timedelta(days=float(day))


def table(columns, *, types=None, roles=None, keep=()):
    """A schema and its events from columns of values. `status` is won, lost or anything else."""
    cells = {name: np.asarray(values).tolist() for name, values in columns.items()}
    kinds = {
        name: "number" if any(isinstance(v, int | float) for v in values) else "category"
        for name, values in cells.items()
    }
    kinds |= dict.fromkeys({"opened", "closed"} & kinds.keys(), "date") | (types or {})
    fields = {name: {"type": kind, "keep": name in keep} for name, kind in kinds.items()}
    outcome = {"won": {"status": ["won"]}, "lost": {"status": ["lost"]}}
    schema = Schema.model_validate(
        {"tables": {DEAL: {"fields": fields}}, "outcome": outcome, "roles": roles or {}}
    )
    rows = (dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True))
    normalize = Intake(schema).normalize
    return schema, [
        normalize(Event(entity=DEAL, id=str(n), op="upsert", time=UNDATED, fields=row))
        for n, row in enumerate(rows)
    ]


class Deals:
    """Final rows of deals opened over 600 days. `fit` is honest, and decides them by `strength`."""

    def __init__(self, count=1500, strength=1.5, seed=0):
        random = self.random = np.random.default_rng(seed)
        self.fit, self.opened = random.normal(size=count), np.sort(random.uniform(0, 600, count))
        self.wins = random.random(count) < expit(strength * self.fit)
        self.duration = random.gamma(3, np.where(self.wins, 22, 30))
        self.open = self.opened + self.duration > 600
        self.won, self.lost = self.wins & ~self.open, ~self.wins & ~self.open

    def table(self, keep=(), types=None, **more):
        closed = [on(day).isoformat() for day in self.opened + self.duration]
        columns = {
            "status": np.select([self.won, self.lost], ["won", "lost"], "open"),
            "opened": [on(day).isoformat() for day in self.opened],
            "closed": np.where(self.open, None, closed),
            "fit": self.fit,
        }
        return table(columns | more, roles=DATED, keep=keep, types=types)


@cache
def crm_events():
    return list(CRM.events())


@cache
def crm_history():
    return history_of(CRM.schema, crm_events())


@cache
def crm_trained():
    return learn(crm_history(), QUICK)


def history_of(schema, events):
    return read_history(loaded(schema, events))


def crm_state(until=None):
    """As the stream would hold it."""
    state = State(CRM.schema, keep_past=False)
    state.apply_all(event for event in crm_events() if until is None or event.time < until)
    return state


def served(state, ids, today, columns):
    return builder.features(state, builder.Deals.of(state, state.deals.find(ids), today), columns)


def served_rows(model, state, ids, today):
    return model.encoder.encode(served(state, ids, today, model.card.columns), len(ids))
