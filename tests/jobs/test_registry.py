import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import fsspec
import pytest

from oppscore.base import UserError
from oppscore.scoring.registry import OvertakenError, Registry
from tests.jobs.crm import variant
from tests.shop import SCHEMA

A, B, C = range(3)


@pytest.fixture(params=["folder", "url"])
def url(request, tmp_path):
    return str(tmp_path / "models") if request.param == "folder" else f"memory://{uuid.uuid4()}"


def filled(url, *promoted):
    registry = Registry(url)
    for number in promoted:
        registry.add(variant(number), "<p>report</p>")
        registry.promote(variant(number).id, f"reason {number}")
    return registry


def overwrite(path, content):
    with fsspec.open(path, "wb") as file:
        file.write(content)


def test_an_empty_registry_says_to_train(url):
    assert Registry(url).current() is None
    with pytest.raises(UserError, match="Run `oppscore train` first"):
        Registry(url).load()


def test_another_process_sees_a_promotion_and_its_reason(url):
    watcher = Registry(url)
    filled(url, A)
    assert watcher.current() == variant(A).id
    filled(url, B)
    assert watcher.load().id == variant(B).id
    assert [decision.reason for decision in watcher.history()] == ["reason 0", "reason 1"]
    with fsspec.open(watcher.report(variant(B).id)) as report:
        assert report.read() == b"<p>report</p>"


def test_adding_and_promoting_a_model_again_changes_nothing(url):
    registry, first = filled(url, A), variant(A)
    later = first.card.model_copy(update={"trained_at": first.card.trained_at + timedelta(hours=1)})
    registry.add(replace(first, card=later))
    registry.promote(first.id)
    assert registry.load().card.trained_at == first.card.trained_at
    assert len(registry.history()) == 1


def test_each_rollback_goes_one_step_further_back(url):
    registry = filled(url, A, B, C)
    registry.decide("rejected", variant(A).id, "worse", after=registry.latest())
    assert registry.current() == variant(C).id
    assert [registry.rollback().model for _ in range(2)] == [variant(B).id, variant(A).id]
    with pytest.raises(UserError, match="no earlier model"):
        registry.rollback()
    registry.promote(variant(C).id)
    assert registry.rollback().model == registry.current() == variant(A).id


def test_a_damaged_bundle_is_not_promoted_and_training_again_mends_it(url):
    registry, new = filled(url, A), variant(B)
    registry.add(new)
    overwrite(f"{url}/{new.id}/trees.json", b"{}")
    with pytest.raises(UserError, match="does not match its checksum"):
        registry.promote(new.id)
    assert registry.current() == variant(A).id
    assert filled(url, B).load().id == new.id


def test_a_model_that_the_config_cannot_feed_is_not_promoted(url):
    registry = filled(url, A)
    registry.add(variant(B))
    tables = {name: table for name, table in SCHEMA.tables.items() if name != "lead"}
    poorer = type(SCHEMA)(tables=tables, outcome=SCHEMA.outcome, roles=SCHEMA.roles)
    with pytest.raises(UserError, match="reaches the table `lead`"):
        registry.promote(variant(B).id, schema=poorer)
    assert registry.current() == variant(A).id


@pytest.mark.parametrize("id", ["20260101-abcdef", "../models", "decisions"])
def test_an_unknown_id_is_refused(url, id):
    with pytest.raises(UserError, match=f"There is no model {id}"):
        filled(url, A).promote(id)


def test_a_decision_made_on_old_news_is_refused(url):
    registry = filled(url, A, B)
    seen = registry.latest()
    registry.rollback()
    with pytest.raises(OvertakenError):
        registry.decide("promoted", variant(B).id, "", after=seen)
    assert registry.current() == variant(A).id


def test_promotions_at_the_same_moment_are_all_recorded(tmp_path):
    models = [variant(number) for number in range(6)]

    def promote(model):
        Registry(str(tmp_path)).add(model)
        Registry(str(tmp_path)).promote(model.id)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(promote, models))
    history = Registry(str(tmp_path)).history()
    assert sorted(decision.model for decision in history) == sorted(model.id for model in models)


def test_a_renamed_bundle_is_refused(tmp_path):
    registry = filled(str(tmp_path), A)
    shutil.copytree(tmp_path / variant(A).id, tmp_path / "20260101-000000")
    with pytest.raises(UserError, match=f"holds model {variant(A).id}"):
        registry.promote("20260101-000000")


def test_a_damaged_decision_names_itself(url):
    registry = filled(url, A, B)
    overwrite(f"{url}/decisions/000002/decision.json", b"{")
    with pytest.raises(UserError, match="000002 cannot be read"):
        registry.current()


def test_a_url_without_a_driver_is_refused_without_its_password():
    with pytest.raises(OSError, match="nowhere://host/models cannot be used") as refusal:
        Registry("nowhere://ann:secret@host/models")
    assert "secret" not in str(refusal.value)
