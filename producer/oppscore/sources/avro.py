"""Avro messages, read with the schemas in a Schema Registry."""

import json
from base64 import b64encode
from collections.abc import Callable
from functools import lru_cache
from io import BytesIO
from typing import Any
from uuid import UUID

import fastavro
import orjson
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from oppscore.base import UserError
from oppscore.crm.events import MAX_NESTING, BadEventError
from oppscore.sources import connect
from oppscore.sources.messages import Body, read_json
from oppscore.sources.settings import SchemaRegistry

_SCHEMA_NOT_FOUND = 40403
_TIMEOUT_SECONDS = 10


class RegistryError(UserError):
    """The registry failed, not the message: it must be read again later, never dead-lettered."""


class Registry:
    def __init__(self, settings: SchemaRegistry) -> None:
        self._url = settings.url
        options = {"url": settings.url, "max.retries": settings.retries}
        if settings.credentials_file:
            options["basic.auth.user.info"] = settings.credentials_file.read_text().strip()
        if settings.ca_file:
            options["ssl.ca.location"] = str(settings.ca_file)
        try:
            self._client = SchemaRegistryClient(options | {"timeout": _TIMEOUT_SECONDS})
        except ValueError as error:
            raise UserError(f"`schema_registry` is wrong: {error}.") from None
        self._reader = lru_cache(maxsize=1024)(self._new_reader)

    def read(self, schema_id: bytes, data: bytes) -> Body:
        """`schema_id` is 0x00 and a 4-byte number, or 0x01 and a GUID."""
        return self._reader(schema_id)(data)

    def _new_reader(self, schema_id: bytes) -> Callable[[bytes], Body]:
        schemas = self._fetch(schema_id)
        if schemas[-1].schema_type == "JSON":
            return read_json
        if schemas[-1].schema_type == "PROTOBUF":
            raise BadEventError("The message is Protobuf. Have the source write Avro or JSON.")
        return _AvroReader([schema.schema_str or "" for schema in schemas])

    def _fetch(self, schema_id: bytes) -> list[Schema]:
        """The schema, after those that it refers to."""
        if (schema_id[0], len(schema_id)) not in ((0, 5), (1, 17)):
            raise BadEventError("The message's Schema Registry id is cut short or malformed.")
        try:
            if schema_id[0] == 0:
                schema = self._client.get_schema(int.from_bytes(schema_id[1:], signed=True))
            else:
                schema = self._client.get_schema_by_guid(str(UUID(bytes=schema_id[1:])))
            return self._with_references(schema)
        except SchemaRegistryError as error:
            if error.error_code == _SCHEMA_NOT_FOUND:
                raise BadEventError(
                    f"The Schema Registry has no schema 0x{schema_id[1:].hex()}. "
                    "Check that `schema_registry` is the one that the source writes to."
                ) from None
            cause = f"HTTP {error.http_status_code}"
        except Exception as error:  # The client passes on whatever its HTTP library raises.
            cause = type(error).__name__
        raise RegistryError(
            f"The Schema Registry at {self._url} gave no schema ({cause}). Check its address and "
            "credentials, then start again: the message that needs it has not been skipped."
        )

    def _with_references(self, schema: Schema) -> list[Schema]:
        needed = []
        for reference in schema.references or ():
            found = self._client.get_version(reference.subject or "", reference.version or -1, True)
            needed += self._with_references(found.schema)
        return [*needed, schema]


class _AvroReader:
    """Gives the value that Kafka Connect's JSON, with its schema, would have given."""

    def __init__(self, texts: list[str]) -> None:
        self._named: dict[str, Any] = {}
        try:
            for text in dict.fromkeys(texts):
                schema = json.loads(text, object_hook=_without_logical_type)
                self._schema = fastavro.parse_schema(schema, self._named)
        except Exception as error:  # Its errors share no base class.
            raise BadEventError(
                f"The message's schema is not valid Avro ({type(error).__name__})."
            ) from None
        self._name, self._convert = connect.converter(self._as_connect(self._schema, 1))

    def __call__(self, data: bytes) -> Body:
        stream = BytesIO(data)
        try:
            value = fastavro.schemaless_reader(stream, self._schema)
            fits = not stream.read(1)
        except (EOFError, IndexError, ValueError, OverflowError, MemoryError):
            fits = False
        if not fits:
            raise BadEventError("The message does not fit the Avro schema that it names.")
        plain = orjson.loads(orjson.dumps(value, default=lambda raw: b64encode(raw).decode()))
        return Body(self._convert(plain), self._name)

    def _as_connect(self, schema: Any, depth: int) -> dict[str, Any]:
        if depth > MAX_NESTING:  # Also refuses a recursive type, whose values have no limit.
            raise connect.too_deep()
        if isinstance(schema, list):
            branches = [self._as_connect(branch, depth) for branch in schema if branch != "null"]
            return branches[0] if len(branches) == 1 else {}
        schema = self._named.get(schema, {}) if isinstance(schema, str) else schema
        if inner := schema.get("items") or schema.get("values"):
            self._as_connect(inner, depth + 1)
        return {
            "name": schema.get("connect.name") or schema.get("name"),
            "parameters": schema.get("connect.parameters") or {"scale": schema.get("scale", 0)},
            "fields": [
                self._as_connect(field["type"], depth + 1) | {"field": field["name"]}
                for field in schema.get("fields", ())
            ],
        }


def _without_logical_type(schema: dict[str, Any]) -> dict[str, Any]:
    """Keep fastavro from converting: Debezium's types and Avro's own then take the same path."""
    if "logicalType" in schema:
        schema.setdefault("connect.name", schema.pop("logicalType"))
    return schema
