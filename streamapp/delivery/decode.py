"""Turns records into messages: decode once, filter, and work out each identity."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NoReturn

import msgspec

from streamapp import clock, records
from streamapp.errors import PermanentError
from streamapp.message import Message, Status
from streamapp.pipeline import Pipeline
from streamapp.records import MAX_BODY, Envelope, Failure, Record
from streamapp.redaction import explain


class Item(msgspec.Struct):
    """A message, with what the engine knows about it."""

    message: Message
    envelope: Envelope
    key: bytes | None
    """The record's key: items that share one are handled in order."""
    done_key: bytes = b""
    """The table key of its done marker. Empty if it is filtered or cannot be read."""
    status: Status | None = None
    """Its outcome. None while it is unfinished."""
    error: Exception | None = None
    marker: bytes | None = None
    """The done marker to write for it."""
    redundant: bool = False
    """It is a redrive of a message that turns out to be done, and so ends as a duplicate."""
    key_fault: BaseException | None = None
    """What ``order_key`` raised. That is poison, unless the message is filtered."""
    wait: float = 0.0
    """For a retry: how long from now."""

    @property
    def short_key(self) -> bytes | None:
        return self.key and records.short_key(self.key)

    @property
    def error_text(self) -> str:
        assert self.error
        return explain(self.error)[: records.MAX_ERROR]

    def history(self) -> list[Failure]:
        """Its failures, this one included: the first and the latest, so that the size is capped."""
        now = datetime.fromtimestamp(clock.now(), UTC)
        history = [*self.envelope.history, Failure(self.envelope.attempt, now, self.error_text)]
        del history[1 : max(len(history) - records.MAX_HISTORY + 1, 1)]
        return history

    def label(self, pipeline: Pipeline) -> str:
        """How logs name it."""
        return f"{pipeline.noun} {(self.message.identity or (self.message.origin,))[0][:100]}"


def read_records(pipeline: Pipeline, batch: Iterable[Record]) -> list[Item]:
    """An item for each message in the records. An unreadable one has its error set."""
    items: list[Item] = []
    for record in batch:
        body, envelope = record.value or b"", None
        try:
            envelope = _envelope(record)
            parts = _parts(pipeline, envelope, body)
        except BaseException as error:
            items.append(_unreadable(pipeline, envelope, record, error))
        else:
            key, fault = record.key, None
            # The bridge keys a record by its origin when the order key cannot be read.
            if pipeline.order_key and key in (None, envelope.origin.encode()):
                key, fault = _find_key(pipeline, envelope, body)
                key = record.key or key
            for part in parts:
                items.append(Item(message_of(pipeline, *part), part[0], key, key_fault=fault))
    _read(pipeline, items)
    return items


def refuse(pipeline: Pipeline, record: Record, error: PermanentError) -> Item:
    """An item for a record that none of the pipeline's code may see."""
    try:
        envelope = _envelope(record)
    except PermanentError:
        envelope = None
    return _unreadable(pipeline, envelope, record, error)


def read_message(
    pipeline: Pipeline, envelope: Envelope, body: bytes, key: bytes | None = None
) -> Item:
    item = Item(message_of(pipeline, envelope, body), envelope, key)
    _read(pipeline, [item])
    return item


def _read(pipeline: Pipeline, items: Sequence[Item]) -> None:
    # Step by step, not item by item: code that stays in the CPU's caches runs a fifth faster.
    for step in (_decode, _identify):
        for item in items:
            if item.error is None:
                try:
                    step(pipeline, item)
                except BaseException as error:
                    item.message.identity, item.error = (), _poison(error)


def _decode(pipeline: Pipeline, item: Item) -> None:
    if pipeline.decode:
        item.message.value = pipeline.decode(item.message)


def _identify(pipeline: Pipeline, item: Item) -> None:
    message = item.message
    if pipeline.accept and not pipeline.accept(message):
        item.status = "filtered"
        return
    if item.key_fault:
        raise item.key_fault
    message.identity = _identity(pipeline, message)
    fingerprint = pipeline.fingerprint(message) if pipeline.fingerprint else b""
    item.done_key = records.done_key(message.identity, message.origin, fingerprint)


def message_of(
    pipeline: Pipeline, envelope: Envelope, body: bytes, kind: type[Message] = Message
) -> Message:
    return kind(
        pipeline.name,
        body,
        envelope.origin,
        envelope.received,
        envelope.headers,
        envelope.transport_id,
        envelope.attempt,
        envelope.redrive,
        envelope.force,
    )


def partition_key(pipeline: Pipeline, envelope: Envelope, body: bytes) -> bytes:
    """The order key, else the identity, else the origin. Content never makes it fail."""
    return _find_key(pipeline, envelope, body)[0]


class _NeedsDecoding(BaseException):
    """No `Exception`, so that an ``order_key`` which catches its own errors lets it pass."""


class _Undecoded(Message):
    """Most order keys need only the body, and then the bridge is spared the decoding."""

    def _refuse(self) -> NoReturn:
        raise _NeedsDecoding

    value = property(_refuse)
    identity = property(_refuse)


def _find_key(
    pipeline: Pipeline, envelope: Envelope, body: bytes
) -> tuple[bytes, BaseException | None]:
    """The key, and what ``order_key`` raised if the origin has to stand in for that reason."""
    key: str | bytes | None = None
    try:
        try:
            if pipeline.order_key:
                key = pipeline.order_key(message_of(pipeline, envelope, body, _Undecoded))
            message = None if key else read_message(pipeline, envelope, body).message
        except _NeedsDecoding:
            message = read_message(pipeline, envelope, body).message
            key = pipeline.order_key and pipeline.order_key(message)
        if not key and message and message.identity:
            key = records.encode(message.identity)
        key = key or envelope.origin
        return records.short_key(
            key if isinstance(key, bytes) else records.as_text(key).encode()
        ), None
    except BaseException as fault:
        return records.short_key(envelope.origin.encode()), fault


def _unreadable(
    pipeline: Pipeline, envelope: Envelope | None, record: Record, error: BaseException
) -> Item:
    envelope = envelope or records.foreign_envelope(record)
    message = message_of(pipeline, envelope, record.value or b"")
    return Item(message, envelope, record.key, error=_poison(error))


def _envelope(record: Record) -> Envelope:
    try:
        return records.read_envelope(record) or records.foreign_envelope(record)
    except (ValueError, RecursionError) as error:
        raise PermanentError(f"the streamapp header is unusable: {error}", kind="poison") from None


def _parts(pipeline: Pipeline, envelope: Envelope, body: bytes) -> list[tuple[Envelope, bytes]]:
    if envelope.overflow or len(body) > MAX_BODY:
        size = envelope.overflow.size if envelope.overflow else len(body)
        raise PermanentError(
            f"the body has {size:,} bytes, and the limit is {MAX_BODY:,}", kind="oversized"
        )
    bodies = pipeline.split(body) if pipeline.split else ()
    if len(bodies) < 2:
        return [(envelope, body)]
    return [
        (msgspec.structs.replace(envelope, origin=f"{envelope.origin}#{number}"), part)
        for number, part in enumerate(bodies, 1)
    ]


def _identity(pipeline: Pipeline, message: Message) -> tuple[str, ...]:
    if pipeline.identity is None:
        return ()
    found = pipeline.identity(message)
    parts = found if isinstance(found, tuple | list) else (found,)
    texts = tuple([part if type(part) is str else _as_part(part) for part in parts])
    return texts if all(map(str.strip, texts)) else ()


def _as_part(value: object) -> str:
    if value is None or value in ([], {}, b""):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _poison(error: BaseException) -> PermanentError:
    if isinstance(error, PermanentError):
        return error
    cause = f"the field {error} is missing" if isinstance(error, KeyError) else explain(error)
    return PermanentError(
        f"cannot read the message: {type(error).__name__}: {cause}", kind="poison"
    )
