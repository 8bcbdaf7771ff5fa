from datetime import timedelta

import numpy as np
import pytest

from oppscore.crm.events import Event
from oppscore.crm.schema import DEAL, Schema
from oppscore.features.columns import offered_columns
from oppscore.features.facts import Batch
from oppscore.training.examples import examples_of
from oppscore.training.history import read_history
from oppscore.training.lifecycles import days, time_of
from oppscore.training.replay import Replay
from tests.training.cases import (
    CRM,
    Deals,
    crm_events,
    crm_history,
    crm_trained,
    on,
    served_rows,
    store_of,
)


def column(examples, name):
    return next(c for c in examples.table.columns if c.name == name)


def test_training_and_serving_build_identical_rows():
    model, examples = crm_trained().model, crm_trained().result.examples
    times, counts = np.unique(examples.table.time, return_counts=True)
    for time in times[np.argsort(counts)[-3:]]:
        that_day = examples.take(examples.table.time == time)
        store = store_of(CRM.schema, crm_events(), until=time_of(time))
        served = served_rows(model, store, that_day.table.ids.tolist(), int(time) - 1)
        assert served.size > 20
        for ours, theirs in zip(that_day.rows_for(model), served, strict=True):
            np.testing.assert_array_equal(ours, theirs)


def test_training_and_serving_agree_on_which_fields_are_empty():
    latest, store = crm_history().latest, store_of(CRM.schema, crm_events())
    ids, columns = latest.ids.tolist(), [c for c in latest.columns if c.measure == "empty"]
    served = Batch(CRM.schema, store, ids, [store.get(DEAL, id) for id in ids], 0).facts(columns)
    assert [values.tolist() for values in latest.facts(columns)] == served
    assert sum("empty" in values for values in served) > 5


def test_the_order_of_arrival_does_not_change_the_rows():
    events = crm_events()[:4000]
    one, other = (read_history(CRM.schema, order).replayed for order in (events, events[::-1]))
    assert len(one) > 300
    for name, values in one.values.items():
        np.testing.assert_array_equal(values, other.values[name])


def test_a_deal_weighs_as_much_as_the_days_it_was_open():
    past = crm_history()
    ids, deal = np.unique(past.replayed.ids, return_inverse=True)
    spans = [min(past.lives[id].closed, past.end) - past.lives[id].opened for id in ids]
    assert np.corrcoef(np.bincount(deal, past.replayed.weight), spans)[0, 1] > 0.99


def test_the_test_comes_after_all_that_was_learnt_and_has_matured():
    result = crm_trained().result
    (fold,), examples, cut = result.holdout.folds, result.examples, result.holdout.cut
    assert (
        examples.closed[fold.train.origin].max()
        < cut
        <= examples.table.time[fold.test.origin].min()
    )
    assert not set(fold.train.outcomes.deal) & set(fold.test.outcomes.deal)
    assert examples.table.time[fold.test.origin].max() < examples.end - 45


def test_weights_make_up_for_the_slow_losers_that_are_still_open():
    deals = Deals(count=6000, strength=0)
    deals.opened = deals.opened * 0.4 + 360
    deals.open = deals.opened + deals.duration > 600
    deals.won, deals.lost = deals.wins & ~deals.open, ~deals.wins & ~deals.open
    examples = examples_of(read_history(*deals.table()))
    assert examples.won[examples.ended].mean() > deals.wins.mean() + 0.025
    weighted = np.average(examples.won, weights=examples.weights())
    assert weighted == pytest.approx(deals.wins.mean(), abs=0.012)


def test_a_closing_stage_ends_a_deal_whose_outcome_only_the_export_holds():
    fields = {"Stage": "category", "IsWon": "category", "Size": "number"}
    schema = Schema.model_validate(
        {
            "tables": {DEAL: {"fields": {name: {"type": kind} for name, kind in fields.items()}}},
            "outcome": {"won": {"IsWon": ["true"]}, "lost": {"IsWon": ["false"]}},
            "roles": {"stage": "Stage"},
        }
    )
    final = {"Stage": "Signed", "IsWon": "true", "Size": 3.0}
    changes = [
        ("patch", 0, {"Stage": "New"}),
        ("patch", 10, {"Stage": "Signed"}),
        ("upsert", 90, final),
    ]
    replay = Replay(
        schema,
        [Event(entity=DEAL, id="1", op=op, time=on(day), fields=f) for op, day, f in changes],
    )
    assert replay.lives["1"].closed == days(on(10))
    assert replay.hindsight == {(DEAL, "Size")}
    _, _, batch = next(replay.batches({replay.open_days()["1"][-1]: ["1"]}))
    assert batch.facts(offered_columns(schema)) == [["New"], [None], [None], [3.0]]


def snapshots(days_back):
    """A first export of final rows, then a snapshot every 30 days."""
    store, events, times = store_of(CRM.schema, []), list(crm_events()), []
    first = CRM.now - timedelta(days_back)
    export = [
        Event(entity=entity, id=id, op="upsert", time=first, fields=early.get(entity, id).fields)
        for early in [store_of(CRM.schema, events, until=first)]
        for entity, states in early.states.items()
        for id in states
    ]

    def stores():
        for time in (first + timedelta(day) for day in range(0, days_back + 1, 30)):
            store.apply_all(
                e for e in events if (not times or times[-1] <= e.time) and e.time < time
            )
            times.append(time)
            yield time, store

    return read_history(CRM.schema, export, stores())


def test_snapshots_add_rows_as_deals_stood_and_the_export_still_counts():
    past = snapshots(300)
    examples = examples_of(past)
    closed, stage = examples.take(examples.ended), column(examples, "Stage")
    assert {id: life.won for id, life in past.lives.items()} == {
        id: life.won for id, life in crm_history().lives.items()
    }
    assert set(closed.table[stage][~closed.final]) == {
        "Qualify",
        "Discover",
        "Propose",
        "Negotiate",
    }
    assert closed.final.sum() > 500
    for name in ("Stage", "CreatedDate", "LossReason", "account.Type"):
        assert not closed.table.known(column(examples, name))[closed.final].any()
    # So lacking a stage says nothing about the outcome.
    weights = examples.weights()
    rates = [
        np.average(examples.won, weights=weights * kind)
        for kind in (examples.final, ~examples.final)
    ]
    assert rates[0] == pytest.approx(rates[1])


def test_snapshots_too_young_to_show_slow_deals_only_add_outcomes():
    examples = examples_of(snapshots(30))
    assert examples.final.all()
    assert examples.ended.sum() == sum(
        life.won is not None for life in crm_history().lives.values()
    )
