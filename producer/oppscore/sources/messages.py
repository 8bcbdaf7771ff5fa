"""A Kafka message, and the JSON value inside it, however that was serialised."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple, Protocol

import orjson

from oppscore.base import UserError
from oppscore.crm.events import MAX_MESSAGE_BYTES, BadEventError
from oppscore.sources import connect, times
from oppscore.sources.settings import Source


class Message(Protocol):
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Sequence[tuple[str, bytes]]: ...
    @property
    def timestamp(self) -> float:
        """In seconds since 1970."""


class Body(NamedTuple):
    value: Any  # None for a tombstone.
    # The name in the schema that came with it ("" if unnamed). With a schema, decimals and dates
    # have been made plain. None without one.
    schema: str | None = None


class Reader:
    """Reads JSON, JSON in Kafka Connect's envelope, and what a Schema Registry frames."""

    def __init__(self, source: Source) -> None:
        self._registry = None
        if source.schema_registry:
            try:
                from oppscore.sources.avro import Registry
            except ImportError:
                raise UserError(
                    "`schema_registry` needs an extra: pip install 'oppscore[avro]'."
                ) from None
            self._registry = Registry(source.schema_registry)

    def value(self, message: Message) -> Body:
        return self._read(message.value, message, "__value_schema_id")

    def key(self, message: Message) -> Body:
        """A key is a JSON object of columns, or else the id itself as text."""
        key = message.key
        if key and key[0] not in b'\0{"' and not header(message, "__key_schema_id"):
            try:
                return Body(key.decode())
            except UnicodeDecodeError:
                raise BadEventError("The key is neither JSON nor UTF-8 text.") from None
        return self._read(key, message, "__key_schema_id")

    def _read(self, data: bytes | None, message: Message, id_header: str) -> Body:
        if not data:
            return Body(None)
        if len(data) > MAX_MESSAGE_BYTES:
            raise BadEventError(
                f"The message has {len(data):,} bytes; the limit is {MAX_MESSAGE_BYTES:,}."
            )
        if message.headers and (schema_id := header(message, id_header)):
            return self._framed(schema_id, data)
        return self._framed(data[:5], data[5:]) if data[0] == 0 else read_json(data)

    def _framed(self, schema_id: bytes, data: bytes) -> Body:
        if self._registry is None:
            raise BadEventError(
                "The message is framed for a Schema Registry. Set `schema_registry` in [[sources]]."
            )
        return self._registry.read(schema_id, data)


def read_json(data: bytes) -> Body:
    try:
        value = orjson.loads(data.removeprefix(BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise BadEventError(
            f"The message is not JSON ({error.msg}, at character {error.pos}). "
            "Have the source write UTF-8 JSON, or Avro with a Schema Registry."
        ) from None
    if type(value) is dict and value.keys() == {"schema", "payload"}:
        schema, payload = value["schema"], value["payload"]
        if type(schema) is not dict:
            return Body(payload)
        name, convert = connect.converter(schema)
        return Body(convert(payload), name)
    return Body(value)


def header(message: Message, name: str) -> bytes | None:
    return next((value for key, value in message.headers or () if key == name), None)


def sent_at(message: Message) -> datetime:
    """When the message reached Kafka: the time of last resort."""
    return times.from_epoch(message.timestamp, "s", "timestamp")
