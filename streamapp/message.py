"""A message as a pipeline sees it, and what can become of it."""

import enum
from collections.abc import Mapping
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any, Final, Generic, Literal, TypeAlias

import msgspec
from typing_extensions import TypeVar

from streamapp import content

_Value = TypeVar("_Value", default=Any)


class Message(msgspec.Struct, Generic[_Value]):
    """One message on its way through a pipeline. The engine makes it; a pipeline reads it."""

    pipeline: str
    body: bytes
    origin: str
    """An id fixed at first entry, and kept through every retry, redrive and replay."""
    received: float
    """When the message first entered, in seconds since the epoch."""
    headers: Mapping[str, str] = {}
    transport_id: str = ""
    """The source broker's id for it, such as ``Nats-Msg-Id``."""
    attempt: int = 1
    redrive: int = 0
    """How often an operator has sent it back from the dead-letter topic."""
    force: bool = False
    """An operator asked to store it in spite of a conflict."""
    value: _Value = None  # type: ignore[assignment]
    """What the pipeline's ``decode`` returned, or the JSON as the handler's annotation has it."""
    identity: tuple[str, ...] = ()
    """Empty when the message has none, and its origin stands in."""
    result: str | None = None
    """For the restore step: what the handler returned when it did the work."""
    _json: Any = msgspec.UNSET
    duplicate: bool = False
    """For the restore step: the handler returned `DUPLICATE`, so the effect may be another's."""
    lane: str = ""
    """What the pipeline's ``lane`` returned."""
    subject: str = ""
    """The NATS subject, RabbitMQ routing key or Kafka topic."""
    key: bytes | None = None
    """The key of the Kafka record that it came in."""
    tombstone: bool = False
    """That record had no value."""
    _text: str | None = None

    @property
    def received_at(self) -> datetime:
        return datetime.fromtimestamp(self.received, UTC)

    @property
    def text(self) -> str:
        """The body, inflated and decoded as its headers declare. Otherwise a `PermanentError`."""
        if self._text is None:
            self._text = content.as_text(self.body, self.headers)
        return self._text

    @property
    def json(self) -> Any:
        """The body as JSON, parsed once. A malformed body is a `PermanentError`."""
        if self._json is msgspec.UNSET:
            try:
                self._json = content.parse_plain_json(self.body)
            except (ValueError, RecursionError):
                self._json = content.parse_json(self.text)
        return self._json

    @property
    def idempotency_key(self) -> str:
        """32 hex digits, the same for every delivery and every duplicate of this message."""
        name = msgspec.json.encode((self.pipeline, self.identity or self.origin))
        return blake2b(name, digest_size=16).hexdigest()


class Filtered(msgspec.Struct, frozen=True):
    """``accept`` returns this in place of False, so that a trace can say why."""

    reason: str

    def __bool__(self) -> bool:
        return False


class _Verdict(enum.Enum):
    DUPLICATE = enum.auto()


DUPLICATE: Final = _Verdict.DUPLICATE
"""A handler returns this when the effect's own guard shows that the message is a repeat."""

Result: TypeAlias = str | _Verdict | None
"""What a handler returns. A short text, such as a ticket number, is kept for the restore step."""

Status: TypeAlias = Literal["done", "duplicate", "filtered", "replayed", "retry", "dead", "parked"]


class Outcome(msgspec.Struct):
    """What became of one delivery. ``replayed`` is a record that had been read before."""

    message: Message
    status: Status
    error: Exception | None = None
