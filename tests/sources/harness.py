"""A message, a small CRM's config, and the steps from messages to records."""

import tomllib
from typing import NamedTuple

import orjson

from oppscore.crm.intake import Intake
from oppscore.crm.schema import Schema
from oppscore.sources.formats import decoder
from oppscore.sources.settings import Source
from tests.states import loaded

NOON = 1780315200000  # 2026-06-01T12:00:00Z


class Raw(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    headers: tuple = ()
    timestamp: float = NOON / 1000 + 3600


def raw(value, key=None, **more):
    def dump(part):
        return part if part is None or isinstance(part, bytes) else orjson.dumps(part)

    return value if isinstance(value, Raw) else Raw(dump(value), dump(key), **more)


def config(text):
    return Schema.model_validate(tomllib.loads(text))


def decode(format, *messages, schema=None, topic="raw", **options):
    read = decoder(Source(topic=topic, format=format, **options), schema)
    return [event for message in messages for event in read(raw(message))]


def brief(events):
    return [(event.entity, event.id, event.op, event.fields) for event in events]


def stored(format, schema, *messages, **options):
    events = decode(format, *messages, schema=schema, **options)
    return loaded(schema, map(Intake(schema).normalize, events))
