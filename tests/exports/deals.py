"""A small table of deals, and ways to read a file with its schema."""

from oppscore.crm.schema import Schema
from oppscore.exports.tables import export_events, file_events

CLEAN = (
    "Id,Stage,Amount,Close Date,Region\n"
    "D-1,Won,22700.5,2026-01-31,Zürich\n"
    'D-2,Open,1200,2026-02-01,"Far, Up"\n'
    "D-3,Lost,,2026-03-04,\n"
)
EXPECTED = [
    {"Id": "D-1", "Stage": "Won", "Amount": 22700.5, "CloseDate": "2026-01-31", "Region": "Zürich"},
    {"Id": "D-2", "Stage": "Open", "Amount": 1200, "CloseDate": "2026-02-01", "Region": "Far, Up"},
    {"Id": "D-3", "Stage": "Lost", "Amount": None, "CloseDate": "2026-03-04", "Region": None},
]  # fmt: skip
FIELDS = {
    "Id": {"type": "id"},
    "Stage": {"type": "category"},
    "Amount": {"type": "money"},
    "CloseDate": {"type": "date", "column": "Close Date"},
    "Region": {"type": "category"},
}


def schema(fields=None, table=None, tables=None, **top):
    deal = {"id": "Id", "fields": FIELDS | (fields or {})} | (table or {})
    outcome = {"won": {"Stage": ["Won"]}, "lost": {"Stage": ["Lost"]}}
    tables = (tables or {}) | {"opportunity": deal}
    return Schema.model_validate({"tables": tables, "outcome": outcome} | top)


def save(folder, content, name="deals.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def rows(path, **dialect):
    table = {"file": path, "dialect": dialect}
    return [event.fields for event in export_events(schema(table=table))]


def column(folder, type, cells, separator=";", rates=None, **dialect):
    """One column's cells, as they are read."""
    lines = [f'D-{n}{separator}"{cell}"' for n, cell in enumerate(cells)]
    path = save(folder, "\n".join([f"Id{separator}X", *lines]))
    field = {"type": type, "to": "opportunity" if type == "link" else None}
    crm = schema({"X": field}, {"dialect": dialect}, rates=rates or {})
    return [event.fields["X"] for event in file_events(crm, path, needed={"X"})]
