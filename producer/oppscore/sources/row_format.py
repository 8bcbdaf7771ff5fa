"""What the formats of whole rows share: finding a row's table and id, and reading tombstones."""

from functools import lru_cache, partial
from typing import Any

from oppscore.base import UserError
from oppscore.crm.events import BadEventError, Event
from oppscore.crm.schema import DEAL
from oppscore.sources.layout import Row, RowShape
from oppscore.sources.messages import Body, Message, Reader, sent_at
from oppscore.sources.settings import Source
from oppscore.sources.tables import Tables, Target, casefold, is_standard


class RowFormat:
    def __init__(self, source: Source, tables: Tables, reader: Reader) -> None:
        self._source, self._tables, self._reader = source, tables, reader
        self._layout = lru_cache(maxsize=64)(partial(RowShape, source))
        self._unconfigured = lru_cache(maxsize=64)(Target)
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
        if casefold(name) == "crm_lead" and row.get("type") == "lead":  # Odoo's, shared with deals.
            return tables.named("lead")
        if target := tables.named(name):
            return target
        if not tables.configured:
            return self._unconfigured(name)
        # A topic of its own, or a configured table's columns, show that the row is wanted.
        if casefold(name) == casefold(self._topic) or (
            not is_standard(name) and tables.resembling(row)
        ):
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

    def _id(self, id: Any, row: Row, target: Target, message: Message) -> Any:
        """The row's own id, or else its key's."""
        if id is None:
            key = self._reader.key(message)
            # Beside a row, a bare key may be any text: Airbyte's is random.
            id = self._key_id(key, target) if type(key.value) is dict or not row else None
        if id is None:
            raise BadEventError(
                f"The row has no id. Name its column as `id` in [tables.{target.entity}]."
            )
        return id

    def _key_id(self, key: Body, target: Target) -> Any:
        if type(key.value) is not dict:
            return key.value
        if len(key.value) == 1:
            return next(iter(key.value.values()))
        return self._layout(target, tuple(key.value)).id(key.value)

    def _tombstone(self, message: Message) -> list[Event]:
        key = self._reader.key(message)
        if key.value is None:
            return []
        # Debezium names a key's schema server.schema.table.Key.
        table = schema_table(key.schema)
        target = self._target(table, key.value if type(key.value) is dict else {})
        if target is None:
            return []
        return [target.event(self._key_id(key, target), "delete", sent_at(message))]


def schema_table(schema: str | None) -> str | None:
    """The table in a schema's name, which Debezium writes as server.schema.table.Value."""
    *path, last = (schema or "").split(".")
    return path[-1] if path and last in ("Key", "Value", "Envelope") else None
