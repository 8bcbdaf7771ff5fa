"""What the jobs' tests share."""

from dataclasses import replace
from datetime import timedelta
from functools import cache

import pyarrow.parquet as pq

from oppscore.crm.schema import DEAL
from oppscore.jobs.settings import SnapshotSettings
from oppscore.jobs.snapshot import save
from oppscore.scoring.model import Calibration
from tests import shop
from tests.shop import SCHEMA, START, event, store_of


@cache
def variant(number, model=None):
    """One of many models that differ, and cost nothing to make."""
    model = model or shop.model()
    card = model.card.model_copy(update={"calibration": Calibration(intercept=number / 10)})
    return replace(model, card=card)


def day(number):
    return START + timedelta(days=number)


def take(snapshots, store, number, **retention):
    save(snapshots, store, day(number), SnapshotSettings(**retention))


def deal(id, stage="Open", when=0, **fields):
    return event("upsert", id, when, Stage=stage, **fields)


def stages(snapshots):
    return [
        {id: store.get(DEAL, id).fields.get("Stage") for id in store.states[DEAL]}
        for _, store in snapshots.stores(SCHEMA)
    ]


def text_on_disk(snapshots):
    files = [path for path in snapshots.folder.iterdir() if path.name != ".lock"]
    return str([pq.read_table(path).to_pylist() for path in files if path.stem != "erased"])


def private_store(stage):
    return store_of(
        deal("a", stage, Notes="private"),
        event("upsert", "1", entity="line_item", Deal="a", Remark="private"),
        event("upsert", "a", entity="account", Staff=3),
        deal("b"),
    )
