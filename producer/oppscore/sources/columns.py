"""A table's row as a database or a sync tool sends it: its table, id, time and plain values."""

from datetime import datetime
from typing import Any

from oppscore.base import UserError
from oppscore.crm.events import BadEventError, Event
from oppscore.crm.schema import DEAL
from oppscore.sources import connect, times
from oppscore.sources.messages import Body, Message, Reader, sent_at
from oppscore.sources.settings import Source
from oppscore.sources.tables import Tables, Target, fold, is_standard

Row = dict[str, Any]

# Where the config names no column, or the row lacks it, the first of these that the row has.
_IDS = ("id", "{}_id", "{}id", "hs_object_id", "_id")
_MODIFIED = (
    "systemmodstamp",
    "lastmodifieddate",
    "modifiedon",
    "hs_lastmodifieddate",
    "updated_at",
    "updatedat",
    "modified_at",
    "write_date",
    "date_modified",
)
_DELETED = ("__deleted", "isdeleted", "is_deleted", "deleted", "_fivetran_deleted")


class Columns:
    """One row, with its columns found whatever their letter case."""

    def __init__(self, row: Row, target: Target) -> None:
        self.row, self.target = row, target
        self._spellings = dict(zip(map(fold, row), row, strict=True))

    def id(self) -> Any:
        # In Heroku Connect's tables, `id` is the database's own number.
        ids = (name.format(self.target.entity) for name in _IDS)
        return self._first("sfid", *self._declared(self.target.table.id), *ids)[1]

    def modified(self) -> datetime | None:
        name, value = self._first(*self._declared(self.target.table.modified), *_MODIFIED)
        return None if value in (None, "") else times.parse(value, name)

    def deleted(self) -> bool:
        flags = (self.row[self._spellings[name]] for name in _DELETED if name in self._spellings)
        return any(flag in (True, "true", "True", "TRUE", "t", "1") for flag in flags)

    def awaits_id(self) -> bool:
        """Heroku Connect has yet to send it to Salesforce, and will then update it."""
        return "sfid" in self._spellings and self.id() is None

    def _declared(self, name: str | None) -> list[str]:
        if name is None:
            return []
        return [fold(name), fold(self.target.table.fields[name].column or name)]

    def _first(self, *names: str) -> tuple[str, Any]:
        for name in names:
            if spelling := self._spellings.get(name):
                return spelling, self.row[spelling]
        return "", None


class RowFormat:
    """What `debezium` and `rows` share."""

    def __init__(self, source: Source, tables: Tables, reader: Reader) -> None:
        self._source, self._tables, self._reader = source, tables, reader
        self._units = {fold(name): unit for name, unit in source.time_units.items()}
        self._topic = source.topic.rpartition(".")[2]  # Connectors end a topic with its table.
        self._fixed = None
        if source.entity:
            self._fixed = tables.named(source.entity)
            if self._fixed is None and tables.configured:
                raise UserError(
                    f"The source {source.topic!r} has entity = {source.entity!r}, which is not "
                    f"a configured table ({', '.join(tables.all)})."
                )
            self._fixed = self._fixed or Target(source.entity)

    def _target(self, name: Any, row: Row) -> Target | None:
        """The row's table, or None if it is plainly one that the config has no use for."""
        tables = self._tables
        if self._fixed:
            return self._fixed
        if type(name) is not str or not name:
            return self._unnamed(row)
        if fold(name) == "crm_lead" and row.get("type") == "lead":  # Odoo's, shared with deals.
            return tables.named("lead")
        if target := tables.named(name):
            return target
        if not tables.configured:
            return Target(name)
        # A topic of its own, or a configured table's columns, show that the row is wanted.
        if fold(name) == fold(self._topic) or (not is_standard(name) and tables.resembling(row)):
            raise BadEventError(
                f"No configured table is called {name[:80]!r}. Add that to its table's `names`, "
                "or set `entity` in [[sources]]."
            )
        return None

    def _unnamed(self, row: Row) -> Target | None:
        tables = self._tables
        if (target := tables.named(self._topic)) or is_standard(self._topic):
            return target
        if not tables.configured or len(tables.all) == 1:
            return tables.all[DEAL]
        if len(alike := tables.resembling(row)) == 1:
            return alike[0]
        raise BadEventError("The message does not name its table. Set `entity` in [[sources]].")

    def _dated(self, row: Row, target: Target) -> Row:
        """Write as ISO 8601, in place, each number that the config calls a date."""
        for name, value in row.items():
            if times.is_count(value):
                unit = self._units.get(fold(name))
                if unit is None and target.type(name) != "date":
                    continue
                if value in connect.INFINITIES:
                    row[name] = None
                else:
                    row[name] = times.iso(value, unit or times.unit_of(value, name), name)
        return row

    def _id(self, columns: Columns, message: Message) -> Any:
        id = columns.id()
        if id is None:
            key = self._reader.key(message)
            # Beside a row, a bare key may be any text: Airbyte's is random.
            id = (
                _key_id(key, columns.target) if type(key.value) is dict or not columns.row else None
            )
        if id is None:
            raise BadEventError(
                f"The row has no id. Name its column as `id` in [tables.{columns.target.entity}]."
            )
        return id

    def _tombstone(self, message: Message) -> list[Event]:
        key = self._reader.key(message)
        if key.value is None:
            return []
        # Debezium names a key's schema server.schema.table.Key.
        table = schema_table(key.schema)
        target = self._target(table, key.value if type(key.value) is dict else {})
        if target is None:
            return []
        return [target.event(_key_id(key, target), "delete", sent_at(message))]


def schema_table(schema: str | None) -> str | None:
    """The table in a schema's name, which Debezium writes as server.schema.table.Value."""
    *path, last = (schema or "").split(".")
    return path[-1] if path and last in ("Key", "Value", "Envelope") else None


def _key_id(key: Body, target: Target) -> Any:
    if type(key.value) is not dict:
        return key.value
    if len(key.value) == 1:
        return next(iter(key.value.values()))
    return Columns(key.value, target).id()
