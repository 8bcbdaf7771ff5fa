import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from oppscore.cli.app import app
from tests.training.cases import crm_trained

HOSTILE = "<script>alert(1)</script>"
CONFIG = f"""
outcome = {{ won = {{ action = [1] }}, lost = {{ action = [0] }} }}
training = {{ trials = 1, max_trees = 60 }}
[tables.opportunity]
file = "visits.csv"
[tables.opportunity.fields]
action = {{ type = "category" }}
hour = {{ type = "category" }}
"{HOSTILE}" = {{ type = "number" }}
"""


def test_train_prints_the_contracted_json_and_writes_a_safe_report(tmp_path):
    random = np.random.default_rng(0)
    views, hour = random.normal(size=600), random.integers(4, size=600)
    action = np.digitize(views + 2 * (hour == 2), [0, 1.6])
    pd.DataFrame({HOSTILE: views, "hour": hour, "action": action}).to_csv(
        tmp_path / "visits.csv", index=False
    )
    (tmp_path / "oppscore.toml").write_text(CONFIG)
    result = CliRunner().invoke(
        app, ["train", "--json", "--config", str(tmp_path / "oppscore.toml")]
    )
    found = json.loads(result.stdout)
    assert found["metrics"]["auc"] > found["weak_auc"][HOSTILE] > found["weak_auc"]["hour"]
    assert min(found["metrics"]["accuracy"], found["baselines"]["logistic"]["accuracy"]) >= 0.95
    assert found["metrics"]["log_loss"] < 0.2
    assert "Looking for leaks" in result.stderr
    assert f"Model {found['model']} is in service" in result.stderr
    report = Path(found["report"])
    assert "<script" not in report.read_text()
    assert "&lt;script&gt;" in report.read_text()
    assert "visits.csv" not in (report.parent / "card.json").read_text()


def test_the_report_opens_with_the_verdict_and_needs_no_other_file():
    page = crm_trained().report()
    parts = (
        "The signal is",
        "Within each stage",
        "ROC",
        "Calibration",
        "Lift",
        "Win rate by grade",
        "Confusion matrix",
        "WeakAUC against",
        "The shortlist",
        "LossReason",
        "Unmatched keys",
    )
    places = [page.index(part) for part in parts]
    assert places[0] == min(places)
    assert page.count("<svg") == 4
    assert not re.search(r"\b(src|href)=|url\(|\bnan\b", page)
