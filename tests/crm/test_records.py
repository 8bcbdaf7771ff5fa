import pytest

from oppscore.base import UserError
from oppscore.crm.records import MAX_HISTORY, Record
from tests.shop import SCHEMA, event


def record_of(*events):
    record = Record()
    for change in events:
        record.apply(change, SCHEMA.tracked)
    return record


def test_in_a_patch_absent_is_unchanged_and_null_is_cleared():
    record = record_of(
        event("upsert", "1", 0, Amount=5, Demo="y"), event("patch", "1", 1, Demo=None)
    )
    assert record.fields == {"Amount": 5, "Demo": None}


def test_an_upsert_clears_older_fields_and_keeps_newer_ones():
    record = record_of(
        event("patch", "1", 1, Demo="old"),
        event("patch", "1", 3, Amount=9),
        event("upsert", "1", 2, Amount=5, Discount=1),
    )
    assert record.fields == {"Amount": 9, "Discount": 1}


def test_equal_times_are_ordered_by_seq_then_by_arrival():
    first, second, third = (event("patch", "1", 1, Amount=n) for n in (1, 2, 3))
    first.seq, second.seq, third.seq = (2, 1), (1, 9), (2, 1)
    assert record_of(first, second).fields["Amount"] == 1
    assert record_of(first, second, third).fields["Amount"] == 3


def test_only_a_newer_upsert_undoes_a_delete():
    record = record_of(event("upsert", "1", 0, Notes="private"), event("delete", "1", 2))
    assert b"private" not in record.dump()
    for late in (
        event("patch", "1", 1, Amount=1),
        event("patch", "1", 3, Amount=2),
        event("upsert", "1", 1),
    ):
        record.apply(late)
        assert not record.exists
    record.apply(event("upsert", "1", 4))
    assert record.exists


def test_a_gap_lasts_until_a_later_whole_record():
    events = [
        event("upsert", "1", 0),
        event("gap", "1", 2),
        event("upsert", "1", 1),
        event("patch", "1", 3),
    ]
    assert record_of(*events).gap is not None
    assert record_of(*events, event("upsert", "1", 3)).gap is None


def test_an_export_taken_after_a_gap_clears_it_though_its_row_is_older():
    gap, row = event("gap", "1", 2), event("upsert", "1", 1)
    row.read_at = event("gap", "1", 3).time
    assert record_of(gap, row).gap is record_of(row, gap).gap is None
    assert record_of(row, event("gap", "1", 4)).gap is not None


def test_a_feed_of_whole_rows_does_not_flush_the_history():
    stages = ["A", "B"] + ["C"] * 3 * MAX_HISTORY
    record = record_of(*(event("upsert", "1", day, Stage=s) for day, s in enumerate(stages)))
    seen = record.history["Stage"]
    assert len(seen) == MAX_HISTORY
    assert [stage for _, stage in seen[:3]] == ["A", "B", "C"]
    assert seen[2][0] == [event("gap", "1", 2).time.timestamp()]


def test_state_of_format_1_opens_whole():
    state = b'[1,{"Amount":2.0},[5.0],{"Amount":[6.0,1]},'
    state += b'{"Amount":[[[6.0,1],2.0]]},false,[7.0],0,null,null]'
    record = Record.load(state)
    assert (record.fields, record.whole, record.gap) == ({"Amount": 2}, [5], [7])
    assert record.dump() == state


def test_state_from_a_later_release_is_refused():
    with pytest.raises(UserError, match=r"format 2.*Upgrade"):
        Record.load(b"[2,{}]")
