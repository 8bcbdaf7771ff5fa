"""The formats by name. A decoder turns one message into zero or more events."""

from collections.abc import Callable, Iterable
from typing import get_args

from pydantic import ValidationError

from oppscore.base import UserError, describe
from oppscore.crm.events import BadEventError, Event
from oppscore.crm.schema import Schema
from oppscore.sources import dynamics, hubspot, salesforce
from oppscore.sources.debezium import Debezium
from oppscore.sources.messages import Message, Reader
from oppscore.sources.rows import Rows
from oppscore.sources.settings import Format, Source
from oppscore.sources.tables import Tables

__all__ = ["FORMATS", "Decoder", "Message", "decoder", "file_source"]

FORMATS: tuple[Format, ...] = get_args(Format)
Decoder = Callable[[Message], list[Event]]

_CRMS = {"salesforce": salesforce.decode, "dynamics": dynamics.decode, "hubspot": hubspot.decode}


def decoder(source: Source, schema: Schema | None) -> Decoder:
    """The decoder raises BadEventError for a message that belongs in the dead letters.

    Any other UserError, such as a Schema Registry's outage, is no fault of the message's.
    """
    decode = _decoder(source, Tables(schema), Reader(source))

    def checked(message: Message) -> list[Event]:
        try:
            return decode(message)
        except ValidationError as error:
            raise BadEventError(
                f"The message is not in the {source.format} format: {describe(error)}."
            ) from None

    return checked


def file_source(format: str, configured: Iterable[Source] = ()) -> Source:
    """The source for a file of messages: its format's options, if the config has just one set."""
    for known in FORMATS:
        if known == format:
            same = [source for source in configured if source.format == format]
            if len(same) == 1:  # A file need not be about the table that the topic is named for.
                return same[0].model_copy(update={"topic": ""})
            return Source(topic="", format=known)
    raise UserError(f"There is no format {format!r}. The formats are {', '.join(FORMATS)}.")


def _decoder(source: Source, tables: Tables, reader: Reader) -> Decoder:
    if source.format == "events":
        return lambda message: [Event.parse(message.value)] if message.value else []
    if source.format == "debezium":
        return Debezium(source, tables, reader)
    if source.format == "rows":
        return Rows(source, tables, reader)
    decode = _CRMS[source.format]

    def crm(message: Message) -> list[Event]:
        value = reader.value(message).value
        return [] if value is None else decode(value, message, tables)

    return crm
