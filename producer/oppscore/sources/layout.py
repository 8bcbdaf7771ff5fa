"""What a row's columns mean. A table's rows all have the same ones, so it is worked out once."""

from datetime import datetime
from typing import Any

from oppscore.sources import connect, times
from oppscore.sources.settings import Source
from oppscore.sources.tables import Target, casefold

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
_TRUE = (True, "true", "True", "TRUE", "t", "1")
# Known to be decimals even without a config.
_AMOUNTS = {"amount", "amount_usdollar", "expected_revenue"}


class RowShape:
    def __init__(self, source: Source, target: Target, columns: tuple[str, ...]) -> None:
        self._target, self._spellings = target, {casefold(name): name for name in columns}
        # In Heroku Connect's tables, `id` is the database's own number.
        ids = (name.format(target.entity) for name in _IDS)
        self._ids = self._present("sfid", *self._declared(target.table.id), *ids)
        self._modified = self._present(*self._declared(target.table.modified), *_MODIFIED)
        self._deleted = self._present(*_DELETED)
        self._dates = {name: None for name in columns if target.type(name) == "date"} | {
            name: unit for key, unit in source.time_units.items() for name in self._present(key)
        }
        self.scales = {
            name: scale for key, scale in source.scales.items() for name in self._present(key)
        }
        self.numbers = (
            [name for name in columns if target.type(name) in ("number", "money")]
            if target.table.fields
            else self._present(*sorted(_AMOUNTS))
        )

    def id(self, row: Row) -> Any:
        return row[self._ids[0]] if self._ids else None

    def awaits_id(self, row: Row) -> bool:
        """Heroku Connect has yet to send it to Salesforce, and will then update it."""
        return "sfid" in self._spellings and self.id(row) is None

    def modified(self, row: Row) -> datetime | None:
        for name in self._modified:
            if row[name] not in (None, ""):
                return times.parse(row[name], name)
        return None

    def deleted(self, row: Row) -> bool:
        return any(row[name] in _TRUE for name in self._deleted)

    def write_dates(self, row: Row) -> None:
        """Turn each date that is a number into ISO 8601."""
        for name, unit in self._dates.items():
            value = row[name]
            if value in connect.INFINITIES:
                row[name] = None
            elif times.is_count(value):
                row[name] = times.iso(value, unit or times.unit_of(value, name), name)

    def _declared(self, name: str | None) -> list[str]:
        return [name, self._target.table.fields[name].column or name] if name else []

    def _present(self, *names: str) -> list[str]:
        """The row's own spellings of those that it has."""
        return [spelling for name in names if (spelling := self._spellings.get(casefold(name)))]
