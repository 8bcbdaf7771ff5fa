"""Kafka Connect's schemas, which say which numbers are dates and which strings are decimals."""

from base64 import b64decode
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import orjson
from pydantic import BaseModel

from oppscore.crm.events import MAX_NESTING, BadEventError
from oppscore.sources import times
from oppscore.sources.settings import TimeUnit

Convert = Callable[[Any], Any]

# What Debezium puts in place of a large value that an update left alone, in each type's spelling.
_UNAVAILABLE = "__debezium_unavailable_value"
_UNAVAILABLE_BYTES = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="
PLACEHOLDERS = (
    _UNAVAILABLE,
    _UNAVAILABLE_BYTES,
    [_UNAVAILABLE],
    list(_UNAVAILABLE.encode()),
    {_UNAVAILABLE: _UNAVAILABLE},
)
# PostgreSQL's infinite timestamps, as Debezium writes them.
INFINITIES = (9223372036825200000, -9223372036832400000, "infinity", "-infinity")

_DECIMALS = ("org.apache.kafka.connect.data.Decimal", "decimal")
_VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_TIMES: dict[str | None, TimeUnit] = {
    "org.apache.kafka.connect.data.Date": "days",
    "org.apache.kafka.connect.data.Timestamp": "ms",
    "io.debezium.time.Date": "days",
    "io.debezium.time.Timestamp": "ms",
    "io.debezium.time.MicroTimestamp": "us",
    "io.debezium.time.NanoTimestamp": "ns",
    # Avro's own logical types.
    "date": "days",
    "timestamp-millis": "ms",
    "timestamp-micros": "us",
    "timestamp-nanos": "ns",
    "local-timestamp-millis": "ms",
    "local-timestamp-micros": "us",
    "local-timestamp-nanos": "ns",
}


class _Parameters(BaseModel):
    scale: int | None = None


class _Type(BaseModel):
    field: str = ""
    name: str | None = None
    parameters: _Parameters | None = None
    fields: list["_Type"] = []


def converter(schema: dict[str, Any]) -> tuple[str, Convert]:
    """The schema's name, and a function that makes a value's dates and decimals plain, in place."""
    try:
        return _compiled(orjson.dumps(schema))
    except orjson.JSONEncodeError:
        raise too_deep() from None


def decimal(value: Any, scale: Any, field: str) -> float:
    """Base64 of a big-endian, two's-complement integer, with `scale` digits after the point."""
    if type(scale) is not int or abs(scale) > 1000:
        raise BadEventError(f"The decimal {field[:80]!r} comes without a usable scale.")
    try:
        unscaled = int.from_bytes(b64decode(value, validate=True), signed=True)
        return float(unscaled / 10**scale if scale > 0 else unscaled * 10**-scale)
    except (TypeError, ValueError, OverflowError):
        raise BadEventError(f"The field {field[:80]!r} does not hold a base64 decimal.") from None


def is_variable_decimal(value: Any) -> bool:
    return type(value) is dict and value.keys() == {"scale", "value"}


def too_deep() -> BadEventError:
    return BadEventError(f"The message's schema is nested more than {MAX_NESTING} deep.")


@lru_cache(maxsize=64)  # Every message repeats its schema.
def _compiled(schema: bytes) -> tuple[str, Convert]:
    root = _Type.model_validate_json(schema)
    return root.name or "", _converter(root, 1) or (lambda value: value)


def _converter(kind: _Type, depth: int) -> Convert | None:
    """None for a type whose values are plain already."""
    if depth > MAX_NESTING:
        raise too_deep()
    field = kind.field
    if unit := _TIMES.get(kind.name):
        return lambda value: _date(value, unit, field)
    if kind.name in _DECIMALS:
        scale = kind.parameters and kind.parameters.scale
        # With decimal.format=NUMERIC it is a JSON number.
        return lambda value: value if times.is_count(value) else decimal(value, scale, field)
    if kind.name == _VARIABLE_DECIMAL:
        return lambda value: (
            decimal(value["value"], value["scale"], field) if is_variable_decimal(value) else value
        )
    parts = [(part.field, fix) for part in kind.fields if (fix := _converter(part, depth + 1))]
    return (lambda value: _struct(value, parts)) if parts else None


def _struct(value: Any, parts: list[tuple[str, Convert]]) -> Any:
    if type(value) is dict:
        for name, convert in parts:
            if (part := value.get(name)) is not None and part not in PLACEHOLDERS:
                value[name] = convert(part)
    return value


def _date(value: Any, unit: TimeUnit, field: str) -> Any:
    if not times.is_count(value):
        return value
    return None if value in INFINITIES else times.iso(value, unit, field)
