"""The simulated CRM as a user would export it, with a config that is ready to train on."""

import csv
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from oppscore.crm.events import Event
from oppscore.simulation.crm import Simulation, arrivals, event, timestamp
from oppscore.simulation.market import Change

HistoryKind = Literal["events", "table", "none"]
Tables = dict[str, dict[str, dict[str, Any]]]  # Rows, by entity and id.

_HISTORY_COLUMNS = ("OpportunityId", "CreatedDate", "Stage", "Amount", "Probability", "CloseDate")
_HISTORY_CONFIG: dict[HistoryKind, str] = {
    "events": '\n[[history]]\nfile = "events.jsonl"\n',
    "table": '\n[[history]]\nfile = "opportunity_history.csv"\n'
    'deal = "OpportunityId"\ntime = "CreatedDate"\n',
    "none": "",
}


def export(crm: Simulation, folder: Path, history: HistoryKind = "events") -> Path:
    """Write the tables as they stand at `crm.now`, and return the config's path.

    The history is every event, or a table of stages like Salesforce's OpportunityHistory.
    """
    folder.mkdir(parents=True, exist_ok=True)
    tables: Tables = defaultdict(lambda: defaultdict(dict))
    stages: list[tuple[Any, ...]] = []
    made = _played(crm, tables, stages if history == "table" else None)
    if history == "events":
        with (folder / "events.jsonl").open("wb") as file:
            file.writelines(event.dump() + b"\n" for event in arrivals(made))
    deque(made, maxlen=0)
    for entity, table in crm.schema.tables.items():
        for id, row in tables[entity].items():
            row.update(Id=id, LastModifiedDate=timestamp(row["LastModifiedDate"]))
        rows = (map(row.get, table.fields) for row in tables[entity].values())
        _write(folder / str(table.file), table.fields, rows)
    if history == "table":
        _write(folder / "opportunity_history.csv", _HISTORY_COLUMNS, stages)
    config = folder / "oppscore.toml"
    config.write_text(crm.toml + _HISTORY_CONFIG[history], "utf-8")
    return config


def _played(
    crm: Simulation, tables: Tables, stages: list[tuple[Any, ...]] | None
) -> Iterator[tuple[Change, Event]]:
    """Every past change, each applied to the tables as it goes by."""
    for change in crm.changes(until=crm.days):
        made, row = event(change, crm.time(change.day)), tables[change.entity][change.id]
        row.update(made.fields or {}, LastModifiedDate=made.time)
        if stages is not None and not change.fields.keys().isdisjoint(crm.schema.tracked):
            stages.append((change.id, timestamp(made.time), *map(row.get, _HISTORY_COLUMNS[2:])))
        yield change, made


def _write(path: Path, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(
            [int(cell) if type(cell) is float else cell for cell in row] for row in rows
        )
