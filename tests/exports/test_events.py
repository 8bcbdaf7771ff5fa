from datetime import UTC, datetime

import pandas as pd
import pytest

from oppscore.base import UserError
from oppscore.crm.events import UNDATED
from oppscore.crm.intake import Intake
from oppscore.crm.schema import PERSONAL
from oppscore.crm.state import State
from oppscore.crm.values import DAY
from oppscore.exports.lines import line_events
from oppscore.exports.tables import (
    deal_changes,
    export_events,
    file_events,
    frame_changes,
    load_exports,
)
from tests.exports.deals import CLEAN, EXPECTED, FIELDS, save, schema

EVENT = '{"entity":"opportunity","id":"D-1","op":"patch","time":"2026-01-05T00:00:00Z","fields":%s}'


def day(number):
    return datetime(2026, 1, number, tzinfo=UTC)


def with_history(folder, content, name="history.csv", **history):
    history = {"file": save(folder, content, name)} | history
    deals = save(folder, CLEAN)
    return schema(table={"file": deals}, history=[history], roles={"created": "CloseDate"})


def test_a_row_is_dated_by_its_modified_column_then_by_the_export(tmp_path):
    path = save(tmp_path, CLEAN.replace("2026-02-01", ""))
    crm = schema(table={"file": path, "modified": "CloseDate"})
    assert [event.time for event in export_events(crm, day(9))][:2] == [day(31), day(9)]
    assert [event.time for event in export_events(crm)][:2] == [day(31), UNDATED]
    assert {event.read_at for event in export_events(crm, day(9))} == {day(9)}


def test_rows_come_out_as_intake_would_admit_them(tmp_path):
    fields = {
        "Region": {"type": "list", "aliases": {"zürich": "CH"}},
        "Stage": {"type": "category", "aliases": {"open": "Early"}},
    }
    path = save(tmp_path, CLEAN.replace("D-1", "006Ab00000XyZ12"))
    crm = schema(fields, {"file": path}, crm="salesforce")
    events = list(export_events(crm))
    assert (events[0].id, events[0].fields["Region"]) == ("006Ab00000XyZ12IAF", ["CH"])
    assert events == [Intake(crm).normalize(event.model_copy(deep=True)) for event in events]


def test_a_currency_without_a_rate_is_refused_with_its_row(tmp_path):
    table = {"file": save(tmp_path, CLEAN), "currency": "Region"}
    with pytest.raises(UserError, match=r"row 3, column `Region`.*\[rates\]"):
        list(export_events(schema(table=table, rates={"Zürich": 1})))


def test_a_bad_table_stops_everything_before_the_first_event(tmp_path):
    accounts = {"file": save(tmp_path, "Id\nA-1\n", "a.csv"), "fields": {"Id": {"type": "id"}}}
    deals = {"file": save(tmp_path, CLEAN.replace("1200", "x"))}
    with pytest.raises(UserError, match="not a number"):
        next(export_events(schema(table=deals, tables={"account": accounts})))


def test_an_excluded_column_may_be_absent_or_broken(tmp_path):
    fields = {name: {"type": "number", "exclude": "no use"} for name in ("Region", "Other")}
    events = export_events(schema(fields, {"file": save(tmp_path, CLEAN)}))
    assert [event.fields["Amount"] for event in events] == [22700.5, 1200, None]


def test_a_deal_may_repeat_unchanged_or_at_another_time(tmp_path):
    again = CLEAN + "D-3,Lost,,2026-03-04,\nD-3,Open,5,2026-01-02,\n"
    crm = schema(table={"file": save(tmp_path, again), "modified": "CloseDate"})
    assert [event.id for event in export_events(crm)].count("D-3") == 3


def test_a_file_to_score_needs_neither_outcome_nor_ids(tmp_path):
    path = save(tmp_path, "Amount,Close Date,Region\n5,,a\n\n6,,b\n")
    assert [event.id for event in file_events(schema(), path)] == ["1", "2"]


def test_rows_are_not_numbered_where_line_items_point_at_deals(tmp_path):
    items = {"many": True, "fields": {"Deal": {"type": "link", "to": "opportunity"}}}
    path = save(tmp_path, "Amount,Close Date,Region\n5,,a\n")
    with pytest.raises(UserError, match="has no column `Id`"):
        file_events(schema(tables={"line_item": items}), path)


def test_a_dataframe_reads_like_its_file(tmp_path):
    frame = pd.read_csv(save(tmp_path, CLEAN), parse_dates=["Close Date"], index_col="Id")
    assert [
        dict.fromkeys(FIELDS) | event.fields for event in frame_changes(schema(), frame).events()
    ] == EXPECTED


def test_an_undated_deal_follows_its_history(tmp_path):
    newest_first = "Deal,At,Stage\nD-1,2026-01-09,Won\nD-1,2026-01-09,Late\nD-1,2026-01-02,Early\n"
    events = export_events(with_history(tmp_path, newest_first, deal="Deal", time="At"))
    assert [(e.op, e.time, e.fields["Stage"]) for e in events if e.id == "D-1"] == [
        ("patch", day(2), "Early"),
        ("patch", day(9), "Late"),
        ("patch", day(9), "Won"),
        ("upsert", day(9), "Won"),
    ]


def test_a_table_of_changes_also_gives_each_first_value(tmp_path):
    changes = (
        "Deal,At,Field,Old,New\nD-1,2026-02-09,Amount,5,$7\nD-1,2026-02-10,Owner,Ann,Bo\n"
        "D-1,2026-02-11,Amount,7,\nD-1,2026-02-12,Close Date,2026-03-01,2026-04-01\n"
    )
    crm = with_history(
        tmp_path, changes, deal="Deal", time="At", field="Field", old="Old", new="New"
    )
    assert [(e.time.day, e.fields) for e in export_events(crm) if e.op == "patch"] == [
        (31, {"Amount": 5}),
        (31, {"CloseDate": "2026-03-01"}),
        (9, {"Amount": 7}),
        (11, {"Amount": None}),
        (12, {"CloseDate": "2026-04-01"}),
    ]


def test_a_file_of_events_is_history_too(tmp_path):
    crm = with_history(tmp_path, "\ufeff" + EVENT % '{"amount":"5"}' + "\n\n", "events.jsonl")
    patch, upsert, *_ = export_events(crm)
    assert (patch.fields, upsert.time) == ({"Amount": 5}, day(5))


def test_personal_data_is_never_read_from_a_table_or_its_history(tmp_path):
    states = save(tmp_path, "Deal,At,Stage,Region\nD-1,2026-01-02,Early,Bern\n", "states.csv")
    edits = save(tmp_path, "Deal,At,Field,New\nD-1,2026-01-03,Region,Basel\n", "edits.csv")
    keys = {"deal": "Deal", "time": "At"}
    history = [keys | {"file": states}, keys | {"file": edits, "field": "Field", "new": "New"}]
    deals = save(tmp_path, CLEAN)
    fields = {"Region": {"type": "text", "exclude": PERSONAL}}
    crm = schema(fields, {"file": deals}, history=history)
    events = [*export_events(crm), *file_events(crm, deals), *deal_changes(crm, deals).events()]
    assert len(events) == 10
    assert {name for event in events for name in event.fields} == FIELDS.keys() - {"Region"}


def test_a_deleted_row_has_no_fields(tmp_path):
    path = save(tmp_path, CLEAN.replace("Zürich", "TRUE"))
    crm = schema(table={"file": path, "deleted": "Region"})
    for first, second, _ in export_events(crm), deal_changes(crm, path).events():
        assert (first.op, first.fields, second.op) == ("delete", None, "upsert")


def test_more_deals_are_a_run_for_each_row_in_the_files_order(tmp_path):
    path = save(tmp_path, CLEAN + "D-1,Won,22700.5,2026-01-31,Zürich\n")
    changes = deal_changes(schema(), path, day(9))
    assert changes.ids.to_strings() == ["D-1", "D-2", "D-3", "D-1"]
    assert {(event.time, event.read_at) for event in changes.events()} == {(day(9), day(9))}


def test_a_file_with_a_header_alone_loads_as_no_rows(tmp_path):
    crm = schema(table={"file": save(tmp_path, CLEAN.splitlines()[0])})
    assert (len(load_exports(crm).deals), list(export_events(crm))) == (0, [])


@pytest.mark.parametrize("exported_at", [None, day(20)])
def test_exports_load_as_their_events_would(tmp_path, exported_at):
    states = "Deal,At,Stage\nD-1,2026-02-09,Late\nD-9,2026-01-03,Early\nD-1,2026-01-02,Early\n"
    edits = "Deal,At,Field,Old,New\nD-1,2026-02-09,Amount,5,7\nD-2,2026-02-11,Region,b;a,\n"
    keys = {"deal": "Deal", "time": "At"}
    history = [
        keys | {"file": save(tmp_path, states, "states.csv")},
        keys
        | {"file": save(tmp_path, edits, "e.csv"), "field": "Field", "old": "Old", "new": "New"},
        {"file": save(tmp_path, EVENT % '{"Amount":6}', "events.jsonl")},
    ]
    crm = schema(
        {"Region": {"type": "list"}},
        {"file": save(tmp_path, CLEAN)},
        history=history,
        roles={"created": "CloseDate", "stage": "Stage", "amount": "Amount"},
    )
    applied = State(crm)
    applied.apply_all(export_events(crm, exported_at))

    def past(deals):
        rows = deals.find(["D-1", "D-2", "D-3", "D-9"])
        reads = [deals.read(rows, FIELDS, day(1).timestamp() + n * DAY) for n in range(45)]
        return [
            [read.status.tolist(), *(read.column(n).tolist() for n in FIELDS)] for read in reads
        ]

    assert past(load_exports(crm, exported_at).deals) == past(applied.deals)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_size_of_a_slice_does_not_show_in_the_state(tmp_path, monkeypatch, size):
    states = "".join(f"D-{n % 4},2026-01-0{9 - n // 5},S{n},{n}\n" for n in range(20))
    crm = with_history(tmp_path, "Deal,At,Stage,Amount\n" + states, deal="Deal", time="At")

    def loaded():
        deals = load_exports(crm).deals
        return list(deals.extract(deals.rows()).events()), set(deals.ids_of(deals.exported))

    whole = loaded()
    monkeypatch.setattr("oppscore.exports.tables._ROWS_IN_CACHE", size)
    assert loaded() == whole


def test_a_row_counts_as_exported_unless_a_log_names_it(tmp_path):
    history = [
        {"file": save(tmp_path, EVENT % "{}", "events.jsonl")},
        {
            "file": save(tmp_path, "Deal,At,Stage\nD-2,2026-01-02,A\nD-9,2026-01-02,A\n", "h.csv"),
            "deal": "Deal",
            "time": "At",
        },
    ]
    crm = schema(table={"file": save(tmp_path, CLEAN)}, tables={"lead": {}}, history=history)
    state = load_exports(crm)
    assert state.deals.ids_of(state.deals.exported) == ["D-2", "D-3"]
    assert len(state.tables["lead"].exported) == 0


def test_a_bad_line_is_named(tmp_path):
    path = save(tmp_path, "\n".join([EVENT % "{}", EVENT % '{"Amount":"x"}']), "events.jsonl")
    with pytest.raises(UserError, match=r"events\.jsonl, line 2: The field 'Amount'"):
        list(line_events(schema(), path))
