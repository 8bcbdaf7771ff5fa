"""On a past date, the commands show what was known by the end of it, or say that they cannot."""

import json
import shutil
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from oppscore.api import load
from oppscore.app.past import Past
from oppscore.crm.events import Event
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.values import seconds
from oppscore.exports.tables import load_exports


@pytest.fixture(scope="module")
def then(crm):
    return crm.now - timedelta(days=60)


@pytest.fixture(scope="module")
def deals(crm, then):
    """Every deal, by what it was at the end of that day."""
    end, found = crm.day(then) + 1, {"closed": [], "closed since": [], "open": [], "unborn": []}
    for deal in map(crm.deal, sorted({e.id for e in crm.events() if e.entity == DEAL})):
        kind = "open" if deal.closed > crm.days else "closed since"
        found["unborn" if deal.created >= end else "closed" if deal.closed < end else kind].append(
            deal.id
        )
    assert min(map(len, found.values())) > 20
    return found


@pytest.fixture(scope="module")
def cut(project, crm, then, tmp_path_factory):
    """The config of the exports, with their event log, as they were at the end of that day."""
    folder, end = tmp_path_factory.mktemp("cut"), then + timedelta(days=1)
    shutil.copytree(project.parent, folder, dirs_exist_ok=True)
    lines = (folder / "events.jsonl").read_bytes().splitlines()
    kept = [line for line in lines if Event.parse(line).time < end]
    (folder / "events.jsonl").write_bytes(b"\n".join(kept))
    config = project.read_text().splitlines()
    (folder / project.name).write_text("\n".join(it for it in config if ".csv" not in it))
    return folder / project.name


@pytest.fixture(scope="module")
def no_history(project):
    path = project.with_name("rows-alone.toml")
    path.write_text(project.read_text().partition("[[history]]")[0])
    return path


def scores(result):
    assert result.returncode == 0, result.stderr
    return {it["opportunity_id"]: it for it in map(json.loads, result.stdout.splitlines())}


def test_score_gives_the_deals_that_were_open_as_they_stood(oppscore, then, deals, cut):
    result = oppscore("score", as_of=then)
    assert set(scores(result)) == {*deals["open"], *deals["closed since"]}
    assert scores(result) == scores(oppscore("score", "--config", cut, as_of=then))
    assert result.stderr == ""


def test_explain_shows_a_deal_that_has_closed_since_as_it_stood(oppscore, then, deals, cut):
    command = "explain", deals["closed since"][0], "--json"
    (explained,) = scores(oppscore(*command, as_of=then)).values()
    assert explained["status"] == "scored"
    assert [explained] == list(scores(oppscore(*command, "--config", cut, as_of=then)).values())


def test_explain_refuses_a_deal_that_was_opened_later(oppscore, then, deals):
    result = oppscore("explain", deals["unborn"][0], as_of=then)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"did not exist on {then.date()}: it was opened on" in result.stderr


def test_a_table_is_scored_without_the_deals_that_were_opened_later(
    oppscore, project, then, deals, cut, tmp_path
):
    ids = [kind[0] for kind in deals.values()]
    table = pd.read_csv(project.with_name("opportunities.csv"), dtype=str)
    table[table["Id"].isin(ids)].to_csv(tmp_path / "some.csv", index=False)
    result = oppscore("score", tmp_path / "some.csv", as_of=then)
    found, stood = scores(result), scores(oppscore("score", "--config", cut, as_of=then))
    assert set(found) == set(ids[:3])
    assert f"Left out 1 deals that were opened after {then.date()}" in result.stderr
    assert found[ids[0]]["status"] in ("won", "lost")
    assert [found[id] for id in ids[1:3]] == [stood[id] for id in ids[1:3]]


def test_events_are_applied_to_the_deals_as_they_stood(oppscore, then, deals, cut, tmp_path):
    id, events = deals["closed since"][0], tmp_path / "changes.jsonl"
    times = then + timedelta(hours=23, minutes=59), then + timedelta(days=1)
    patches = (
        Event(entity=DEAL, id=id, op="patch", time=time, fields=fields)
        for time, fields in zip(times, [{"Meetings": 9}, {"Stage": "Lost"}], strict=True)
    )
    events.write_bytes(b"\n".join(map(Event.dump, patches)))
    result = oppscore("score", events, as_of=then)
    assert scores(result)[id]["status"] == "scored"
    assert scores(result) == scores(oppscore("score", events, "--config", cut, as_of=then))
    assert "left out 1 events from after the date" in result.stderr


def test_a_forecast_knows_nothing_from_after_the_date(oppscore, then, deals, cut):
    command = "forecast", "--json", "--backtests", 0
    past, known = (
        json.loads(oppscore(*command, *more, as_of=then).stdout) for more in ([], ["--config", cut])
    )
    assert past["total"]["deals"] == len(deals["open"] + deals["closed since"])
    assert past["total"] == known["total"]


def test_exports_without_history_say_that_the_data_cannot_tell(oppscore, then, deals, no_history):
    id, options = deals["closed since"][0], ("--config", no_history)
    explained = oppscore("explain", id, *options, as_of=then)
    assert (explained.returncode, explained.stdout) == (1, "")
    assert f"The data cannot tell how {id!r} stood on {then.date()}" in explained.stderr

    scored = oppscore("score", *options, as_of=then)
    assert set(scores(scored)) <= set(deals["open"])
    left_out = len(deals["open"] + deals["closed since"]) - len(scores(scored))
    assert f"Left out {left_out} deals: the data cannot tell how they stood" in scored.stderr

    table = oppscore("score", no_history.with_name("opportunities.csv"), *options, as_of=then)
    assert set(scores(table)) == {*deals["closed"], *scores(scored)}
    assert f"Left out {left_out} deals: the data cannot tell how they stood" in table.stderr

    forecast = oppscore("forecast", "--json", "--backtests", 0, *options, as_of=then)
    assert json.loads(forecast.stdout)["total"]["deals"] == left_out + len(scores(scored))
    assert "The data cannot tell what the deals' fields held then" in forecast.stderr


def test_a_dataframe_of_later_rows_is_scored_with_a_warning(project, then):
    table = pd.read_csv(project.with_name("opportunities.csv")).tail(5)
    with pytest.warns(UserWarning, match=f"5 rows were changed after {then.date()}"):
        assert len(load(project).score(table, then)) == 5


def test_an_undated_row_does_not_close_its_deal_at_the_last_change_in_history(tmp_path):
    (tmp_path / "deals.csv").write_text("Id,Stage,Closed\n1,Won,2025-06-12\n")
    (tmp_path / "history.csv").write_text("Deal,At,Stage\n1,2025-05-13,New\n1,2025-05-20,Late\n")
    fields = {"Id": {"type": "id"}, "Stage": {"type": "category"}, "Closed": {"type": "date"}}
    schema = Schema.model_validate(
        {
            "outcome": {"won": {"Stage": ["Won"]}, "lost": {"Stage": ["Lost"]}},
            "roles": {"closed": "Closed"},
            "history": [{"file": tmp_path / "history.csv", "deal": "Deal", "time": "At"}],
            "tables": {DEAL: {"file": tmp_path / "deals.csv", "id": "Id", "fields": fields}},
        }
    )
    past = Past(load_exports(schema), keeps_history=True)
    days = ("2025-05-15", "2025-05-23", "2025-06-13")
    assert [past.at(np.array([0]), seconds(day)).untold[0] for day in days] == [False, True, False]
