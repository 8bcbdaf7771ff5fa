"""Dead letters: messages that could not be applied, kept with their origin and the reason."""

from base64 import b64decode, b64encode
from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from oppscore.base import UserError, describe
from oppscore.transport.client import Message
from oppscore.transport.cluster import Cluster


class DeadLetter(BaseModel):
    format: Literal[1] = 1
    reason: str
    topic: str
    partition: int
    offset: int
    timestamp: float
    refused_at: datetime
    size: int  # Of the value, before any cut.
    truncated: bool
    encoding: Literal["utf-8", "base64"]  # Of the key, the value and the headers' values.
    key: str | None
    value: str | None
    headers: list[tuple[str, str]]

    @classmethod
    def of(cls, message: Message, reason: str, max_bytes: int) -> Self:
        """A letter that dumps to at most `room` bytes: of a larger message, only the start."""
        size = len(message.value or b"")
        if size <= max_bytes:
            whole = cls._of(message, reason, size, truncated=False)
            if len(whole.dump()) <= max_bytes:
                return whole
        start = (message.value or b"")[: max_bytes // 8]  # JSON spends up to six bytes on one.
        return cls._of(message._replace(key=None, value=start, headers=()), reason, size, True)

    @classmethod
    def _of(cls, message: Message, reason: str, size: int, truncated: bool) -> Self:
        parts = [message.key, message.value, *(value for _, value in message.headers)]
        encoding: Literal["utf-8", "base64"]
        try:
            encoding, texts = "utf-8", [part and part.decode() for part in parts]
        except UnicodeDecodeError:
            encoding, texts = "base64", [part and b64encode(part).decode() for part in parts]
        key, value, *headers = texts
        return cls.model_validate(
            message._asdict()
            | {"reason": reason[:2000], "refused_at": datetime.now(UTC), "encoding": encoding}
            | {"size": size, "truncated": truncated, "key": key, "value": value}
            | {"headers": [(h[0], text) for h, text in zip(message.headers, headers, strict=True)]}
        )

    @property
    def origin(self) -> str:
        """Also the letter's key, so that a tombstone can settle it."""
        return f"{self.topic}/{self.partition}/{self.offset}"

    def message(self) -> Message:
        def raw(text: str) -> bytes:
            return b64decode(text) if self.encoding == "base64" else text.encode()

        key, value = (None if text is None else raw(text) for text in (self.key, self.value))
        headers = [(name, raw(text)) for name, text in self.headers]
        return Message(self.topic, self.partition, self.offset, key, value, headers, self.timestamp)

    def dump(self) -> bytes:
        return self.model_dump_json().encode()


def unsettled(cluster: Cluster) -> list[DeadLetter]:
    """The letters that have not been replayed, in the order of their messages."""
    topic = cluster.topics.dead_letters
    try:
        letters = list(map(DeadLetter.model_validate_json, cluster.latest(topic).values()))
    except ValidationError as error:
        raise UserError(
            f"{topic.name} holds a message that this oppscore cannot read: {describe(error)}."
        ) from None
    return sorted(letters, key=lambda letter: (letter.topic, letter.partition, letter.offset))
