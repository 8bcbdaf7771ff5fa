"""The simulated CRM as a user would export it, with a config that is ready to train on."""

import csv
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from oppscore.crm.schema import DEAL
from oppscore.simulation.crm import Simulation, dated, timestamp

HistoryKind = Literal["events", "table", "none"]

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
    tables: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    past = []
    for change in crm.changes(until=crm.days):
        time, row = crm.time(change.day), tables[change.entity][change.id]
        row.update(dated(change, time), Id=change.id, LastModifiedDate=time)
        tracked = change.entity == DEAL and not change.fields.keys().isdisjoint(crm.schema.tracked)
        if history == "table" and tracked:
            past.append((change.id, timestamp(time), *map(row.get, _HISTORY_COLUMNS[2:])))
    for entity, table in crm.schema.tables.items():
        for row in tables[entity].values():
            row["LastModifiedDate"] = timestamp(row["LastModifiedDate"])
        rows = (map(row.get, table.fields) for row in tables[entity].values())
        _write(folder / str(table.file), table.fields, rows)
    if history == "table":
        _write(folder / "opportunity_history.csv", _HISTORY_COLUMNS, past)
    elif history == "events":
        with (folder / "events.jsonl").open("wb") as file:
            file.writelines(event.dump() + b"\n" for event in crm.events())
    config = folder / "oppscore.toml"
    config.write_text(crm.toml + _HISTORY_CONFIG[history], "utf-8")
    return config


def _write(path: Path, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(
            [int(cell) if type(cell) is float else cell for cell in row] for row in rows
        )
