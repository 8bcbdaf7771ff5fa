from random import Random

import numpy as np
import pytest

from oppscore.crm.arrays import Packed
from oppscore.crm.reading import DELETED, WHOLE
from oppscore.crm.strings import Strings
from tests.shop import event, features_of, record_of, state_of


@pytest.fixture(params=[True, False], ids=["offline", "stream"])
def state_after(request):
    """The events applied one at a time, to a state that keeps its past or to one that does not."""

    def apply(*events):
        state = state_of(keep_past=request.param)
        for change in events:
            state.apply_all([change])
        return state

    return apply


def summary(state, id="1"):
    return state.deals.read(state.deals.find([id])).summaries[0]


def test_in_a_patch_absent_is_unchanged_and_null_is_cleared(state_after):
    state = state_after(
        event("upsert", "1", 0, Amount=5, Demo="y"), event("patch", "1", 1, Demo=None)
    )
    assert record_of(state, "1") == {"Amount": 5}


def test_an_upsert_clears_older_fields_and_keeps_newer_ones(state_after):
    state = state_after(
        event("patch", "1", 1, Demo="old"),
        event("patch", "1", 3, Amount=9),
        event("upsert", "1", 2, Amount=5, Discount=1),
    )
    assert record_of(state, "1") == {"Amount": 9, "Discount": 1}


def test_equal_times_are_ordered_by_seq_then_by_arrival(state_after):
    first, second, third = (event("patch", "1", 1, Amount=n) for n in (1, 2, 3))
    first.seq, second.seq, third.seq = (2**62 + 1, -1), (2**62, 9), (2**62 + 1, -1)
    assert record_of(state_after(first, second), "1")["Amount"] == 1
    assert record_of(state_after(first, second, third), "1")["Amount"] == 3


def test_only_a_newer_upsert_undoes_a_delete(state_after):
    late = (
        event("patch", "1", 1, Amount=1),
        event("patch", "1", 3, Amount=2),
        event("upsert", "1", 1),
    )
    events = event("upsert", "1", 0), event("delete", "1", 2), *late
    assert summary(state_after(*events))["status"] == DELETED
    assert summary(state_after(*events, event("upsert", "1", 4)))["status"] == WHOLE


def test_a_gap_lasts_until_the_record_is_dated_or_read_after_it(state_after):
    def is_stale(*events):
        return not np.isnan(summary(state_after(*events))["gap_at"])

    gap, older, export = event("gap", "1", 2), event("upsert", "1", 1), event("upsert", "1", 1)
    export.read_at = event("gap", "1", 3).time
    assert is_stale(gap, older, event("patch", "1", 3))
    assert not is_stale(gap, older, event("upsert", "1", 3))
    assert not is_stale(gap, export)
    assert not is_stale(export, gap)
    assert is_stale(export, event("gap", "1", 4))


def test_a_feed_of_whole_rows_does_not_flush_the_history(state_after):
    stages = ["A", "B"] + ["C"] * 200
    state = state_after(*(event("upsert", "1", n / 10, Stage=s) for n, s in enumerate(stages)))
    assert features_of(state, "1")["Stage:days_in_stage"] == 60


def test_of_many_amounts_one_that_comes_late_changes_nothing(state_after):
    events = [event("upsert", "1", day, Amount=100 + day) for day in range(50)]
    late = [*events[1:3], events[0], *events[3:45], *events[46:48], events[45], *events[48:]]
    found = features_of(state_after(*late), "1")
    assert (found["Amount:changes"], found["Amount:growth"]) == (49, 49)


@pytest.mark.parametrize("order", [1, -1])
def test_a_survivor_s_values_stand(state_after, order):
    events = [
        event("upsert", "A", 0, "account", Staff=50, Region="R"),
        event("upsert", "B", 5, "account"),
        event("merge", "B", 6, "account", into="A"),
        event("upsert", "1", 0, Stage="Won", Amount=10, Account="B"),
        event("upsert", "2", 5, Stage="Open", Amount=99, Discount=3),
        event("merge", "2", 6, into="1"),
        event("upsert", "2", 7, Stage="Open"),
    ]
    state = state_after(*events[::order])
    assert record_of(state, "1") == {"Stage": "Won", "Amount": 10, "Account": "B"}
    found = features_of(state, "1")
    assert (found["account.Staff"], found["Amount:changes"]) == (50, 0)


def test_strings_keep_their_codes_while_others_are_freed_and_added():
    random, strings, known = Random(0), Strings(), {}
    for _ in range(60):
        words = ["é" * random.randint(0, 3) + str(random.randint(0, 400)) for _ in range(50)] + [""]
        for word, code in zip(words, strings.add(Packed.of_strings(words)), strict=True):
            assert known.setdefault(word, code) == code
        known = {word: code for word, code in known.items() if random.random() < 0.8}
        strings.keep(np.isin(np.arange(strings.size), list(known.values())))
        assert strings.take(np.array([*known.values()])).to_strings() == list(known)
        assert (strings.find(Packed.of_strings(words)) == [known.get(w, -1) for w in words]).all()
    assert strings.size < 400
