"""The docs' commands and examples run, and their links and schemas are current."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from oppscore.crm.events import Event
from oppscore.scoring.score import Score
from tests.docs.schemas import FOLDER, MODELS

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def readme_block(command):
    (block,) = [block for block in blocks("README.md", "sh") if command in block]
    return block


def shell(script, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | variables | {"PATH": path}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The README's way from exports to scores, and what it printed."""
    folder = tmp_path_factory.mktemp("newcomer")
    printed = shell(readme_block("oppscore init"), folder, OPPSCORE_TRAINING__TRIALS="0")
    return folder, printed


def test_the_readme_leads_from_exports_to_scores(project):
    scores = [
        Score.model_validate_json(line) for line in project[1].splitlines() if line.startswith("{")
    ]
    assert len(scores) > 50
    assert all(score.positive or score.negative for score in scores)


@pytest.mark.broker
def test_the_readme_leads_on_to_kafka(project, kafka_settings):
    settings = {
        "BOOTSTRAP_SERVERS": kafka_settings.bootstrap_servers,
        "PREFIX": kafka_settings.prefix,
    }
    script = readme_block("oppscore consume")
    printed = shell(script, project[0], **{f"OPPSCORE_KAFKA__{k}": v for k, v in settings.items()})
    scored = {
        json.loads(line)["opportunity_id"] for line in project[1].splitlines() if line[:1] == "{"
    }
    assert scored <= {line.partition("\t")[0] for line in printed.splitlines()}


def test_the_python_examples_run(project, monkeypatch, capsys):
    monkeypatch.chdir(project[0])
    names = {}
    for example in blocks("docs/python.md", "python"):
        exec(example, names)
    assert names["explanation"].probability > names["score"].probability
    assert "opportunity_id" in capsys.readouterr().out


def test_the_json_examples_follow_the_contract():
    assert Event.parse(blocks("docs/events.md", "json")[0].encode()).op == "patch"
    for page in ("README.md", "docs/scores.md"):
        assert Score.model_validate_json(blocks(page, "json")[0]).positive


@pytest.mark.parametrize("name", MODELS)
def test_the_published_schemas_are_the_models(name):
    published = json.loads((FOLDER / name).read_text())
    assert published == MODELS[name].model_json_schema()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
