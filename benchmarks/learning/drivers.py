"""Drivers against known truth, beside TreeSHAP on a model trained the plain way."""

import numpy as np
import xgboost
from scipy.special import expit

from benchmarks.learning.simulated import CRM, pipeline, trained_on
from oppscore.crm.events import UNDATED, Event
from oppscore.crm.schema import DEAL, Schema
from oppscore.training.examples import examples_of
from oppscore.training.history import read_history
from oppscore.training.settings import TrainingSettings
from oppscore.training.train import learn

MATERIAL = 0.03

# For each column of the flat table: how to draw it, and the log odds that a value adds.
FLAT = {
    "amount": (lambda r, n: r.lognormal(10, 1, n).round(), lambda x: -0.5 * (np.log(x) - 10)),
    "employees": (
        lambda r, n: r.lognormal(5, 1.5, n).round() + 1,
        lambda x: 0.7 * (abs(np.log(x) - 5) < 1),
    ),
    "discount": (lambda r, n: r.uniform(1, 30, n).round(1), lambda x: -(((x - 12) / 14) ** 2)),
    "tenure": (lambda r, n: r.uniform(1, 20, n).round(1), lambda x: 0.06 * x),
    "meetings": (lambda r, n: r.poisson(1.5, n) * 1.0, lambda x: np.where(x == 0, -1.2, 0.05 * x)),
    "industry": (lambda r, n: r.integers(8, size=n), lambda x: np.linspace(-0.8, 0.8, 8)[x]),
    "source": (lambda r, n: r.integers(4, size=n), lambda x: np.array([0.7, 0.1, -0.2, -0.6])[x]),
    "region": (lambda r, n: r.integers(3, size=n), lambda x: 0.25 * (x - 1)),
    "noise": (lambda r, n: r.uniform(1, 1000, n).round(), lambda x: 0 * x),
}


def flat_table(deals: int, seed: int = 0):
    """Always-filled columns. Returns the schema, the events and each column's true impacts."""
    random = np.random.default_rng(seed)
    values = {name: draw(random, deals) for name, (draw, _) in FLAT.items()}
    effects = {name: effect(values[name]) for name, (_, effect) in FLAT.items()}
    total = sum(effects.values()) - 0.4
    others = {name: np.quantile(e, np.linspace(0.01, 0.99, 50)) for name, e in effects.items()}
    impacts = {
        name: expit(total) - expit((total - effect)[:, None] + others[name]).mean(axis=1)
        for name, effect in effects.items()
    }
    coded = {name for name, found in values.items() if found.dtype.kind == "i"}
    cells = {n: [f"{n} {x}" for x in v] if n in coded else v.tolist() for n, v in values.items()}
    cells["status"] = np.where(random.random(deals) < expit(total), "won", "lost").tolist()
    fields = {n: {"type": "number" if n in values.keys() - coded else "category"} for n in cells}
    outcome = {"won": {"status": ["won"]}, "lost": {"status": ["lost"]}}
    schema = Schema.model_validate({"tables": {DEAL: {"fields": fields}}, "outcome": outcome})
    events = [
        Event(
            entity=DEAL,
            id=str(n),
            op="upsert",
            time=UNDATED,
            fields=dict(zip(cells, row, strict=True)),
        )
        for n, row in enumerate(zip(*cells.values(), strict=True))
    ]
    return schema, events, impacts


def ablation(model, rows) -> dict[str, np.ndarray]:
    found = model.probabilities(rows)
    return {name: found[:, -1] - found[:, place] for place, name in enumerate(model.encoder.groups)}


def tree_shap(trained, rows_for) -> dict[str, np.ndarray]:
    """Of a forest from the same rows and the same search, with no dropout and no cut."""
    plain = learn(trained.result.history, TrainingSettings(dropout=0, shortlist=False)).model
    encoder, booster = plain.encoder, xgboost.Booster(model_file=bytearray(plain.booster))
    parts = booster.predict(xgboost.DMatrix(encoder.matrix(rows_for(plain))), pred_contribs=True)
    group = encoder.group_of[encoder.column_of]
    return {name: parts[:, :-1][:, group == n].sum(axis=1) for n, name in enumerate(encoder.groups)}


def grade(found, truth, zero_group, is_zero) -> dict[str, float]:
    names, size = list(truth), len(is_zero)
    true = np.array([truth[name] for name in names])
    said = np.array([found.get(name, np.zeros(size)) for name in names])
    top = abs(said).argmax(axis=0)
    return {
        "Right sign": (np.sign(said) == np.sign(true))[abs(true) > MATERIAL].mean(),
        "Right top driver": (top == abs(true).argmax(axis=0)).mean(),
        "A real 0 hurts": (said[names.index(zero_group)][is_zero] < 0).mean(),
        "Noise on top": (top == names.index("noise")).mean(),
    }


def on_flat_table(deals: int, tested: int, settings: TrainingSettings):
    schema, events, impacts = flat_table(deals + tested)
    past, ids = read_history(schema, events), [str(n) for n in range(deals, deals + tested)]
    held = examples_of(past).of(ids)
    rows = held.table.ids.astype(int)
    truth = {name: impact[rows] for name, impact in impacts.items()}
    zero = np.array([events[row].fields["meetings"] == 0 for row in rows])
    return learn(past.without(ids), settings), held.rows_for, (truth, "meetings", zero)


def on_simulation():
    today = pipeline(CRM)
    effects = [truth.effects for truth in today.truths]
    truth = {name: np.array([e.get(name, 0) for e in effects]) for name in effects[0]}
    zero = np.array([truth.fields.get("Meetings") == 0 for truth in today.truths])
    return trained_on(CRM, "events"), today.rows, (truth, "activity", zero)


def run() -> None:
    print("| Data | Method | Right sign | Right top driver | A real 0 hurts | Noise on top |")
    print("|---" * 6 + "|")
    cases = {
        "Flat table": lambda: on_flat_table(20_000, 3000, TrainingSettings()),
        "Simulated CRM": on_simulation,
    }
    for title, case in cases.items():
        trained, rows_for, truth = case()
        ours = ablation(trained.model, rows_for(trained.model))
        for method, found in {"oppscore": ours, "TreeSHAP": tree_shap(trained, rows_for)}.items():
            cells = " | ".join(f"{share:.1%}" for share in grade(found, *truth).values())
            print(f"| {title} | {method} | {cells} |", flush=True)
