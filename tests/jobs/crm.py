"""What the jobs' tests share."""

from dataclasses import replace
from datetime import timedelta
from functools import cache

import pyarrow.parquet as pq

from oppscore.jobs.settings import SnapshotSettings
from oppscore.jobs.snapshot import save
from oppscore.scoring.model import Calibration
from tests import shop
from tests.shop import SCHEMA, START, event, record_of, state_of
from tests.states import ids_in


@cache
def variant(number, model=None):
    """One of many models that differ, and cost nothing to make."""
    model = model or shop.model()
    card = model.card.model_copy(update={"calibration": Calibration(intercept=number / 10)})
    return replace(model, card=card)


def day(number):
    return START + timedelta(days=number)


def take(snapshots, state, number, **retention):
    save(snapshots, state, day(number), SnapshotSettings(**retention))


def deal(id, stage="Open", when=0, **fields):
    return event("upsert", id, when, Stage=stage, **fields)


def stages(snapshots):
    return [
        {id: record_of(state, id).get("Stage") for id in ids_in(state)}
        for _, state in snapshots.states(SCHEMA)
    ]


def text_on_disk(snapshots):
    files = [path for path in snapshots.folder.iterdir() if path.name != ".lock"]
    return str([pq.read_table(path).to_pylist() for path in files if path.stem != "erased"])


def private_state(stage):
    return state_of(
        deal("a", stage, Notes="private"),
        event("upsert", "1", entity="line_item", Deal="a", Product="private"),
        event("upsert", "a", entity="account", Staff=3),
        deal("b"),
    )
