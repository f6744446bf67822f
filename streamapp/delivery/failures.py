"""Makes the records that a failure leaves: a retry, or a dead letter."""

import base64
from datetime import UTC, datetime

import msgspec

from streamapp import clock, records
from streamapp.delivery.ports import Outbox
from streamapp.delivery.reading import Item
from streamapp.errors import PermanentError
from streamapp.records import DeadLetter, Envelope, Failure, Outgoing
from streamapp.redaction import explain

_PREVIEW = 1000


def error_text(item: Item) -> str:
    assert item.error
    return explain(item.error)[: records.MAX_ERROR]


def kind_of(item: Item) -> str:
    if isinstance(item.error, PermanentError):
        return records.as_text(item.error.kind)[: records.MAX_NAME]
    return "exhausted"


def retry(item: Item) -> Outgoing:
    history = _history(item)
    envelope = msgspec.structs.replace(
        item.envelope,
        attempt=item.envelope.attempt + 1,
        due=history[-1].at.timestamp() + item.wait,
        history=history,
    )
    return _short(item.key), item.message.body, envelope.as_headers()


async def dead_letter(item: Item, partition: int, outbox: Outbox) -> DeadLetter:
    envelope, message = item.envelope, item.message
    key = _short(item.key)
    entry = DeadLetter(
        id=records.dead_letter_id(message.pipeline, envelope.origin, envelope.redrive),
        pipeline=message.pipeline,
        kind=kind_of(item),
        error=error_text(item),
        error_type=type(item.error).__name__,
        received_at=_now(),
        transport_msg_id=envelope.transport_id,
        subject=envelope.subject,
        stream=envelope.stream,
        consumer=envelope.consumer,
        nats_sequence=envelope.sequence,
        deliveries=envelope.attempt,
        headers=records.without_secrets(envelope.headers),
        body=message.body.decode(errors="replace"),
        overflow=envelope.overflow,
        origin=envelope.origin,
        first_received=envelope.received,
        identity=[part[: records.MAX_KEY] for part in message.identity[:16]],
        redrive=envelope.redrive,
        repairs=envelope.repairs,
        force=envelope.force,
        attempts=_history(item),
        partition=partition,
        key_base64=None if key is None else base64.b64encode(key).decode(),
    )
    if not entry.overflow and entry.body.encode() != message.body:
        entry.body_base64 = base64.b64encode(message.body).decode()
    if len(message.body) > records.MAX_BODY or len(records.encode(entry)) > records.MAX_RECORD:
        entry.overflow = entry.overflow or await outbox.keep(message.body)
        entry.body, entry.body_base64 = entry.body[:_PREVIEW], None
    return entry


def progress(envelope: Envelope, *, dead: bool) -> bytes:
    place = (envelope.redrive + 1, 1) if dead else (envelope.redrive, envelope.attempt + 1)
    return records.encode(records.Progress(records.VERSION, *place))


def _history(item: Item) -> list[Failure]:
    """The first failure and the latest ones, so that a record's size stays capped."""
    history = [
        *item.envelope.history,
        Failure(item.envelope.attempt, _now(), error_text(item)),
    ]
    del history[1 : max(len(history) - records.MAX_HISTORY + 1, 1)]
    return history


def _now() -> datetime:
    return datetime.fromtimestamp(clock.now(), UTC)


def _short(key: bytes | None) -> bytes | None:
    return key and records.short_key(key)
