"""Makes the entry that a message leaves on the dead-letter topic."""

import base64
import traceback

from streamapp import records
from streamapp.delivery.item import Item
from streamapp.delivery.ports import Producer
from streamapp.errors import PermanentError, unforeseen
from streamapp.records import DeadLetter
from streamapp.redaction import redact

PREVIEW = 1000
_FRAMES = 20
_LINE = 300


def kind_of(item: Item) -> str:
    if item.row:
        return "unsent"
    if isinstance(item.error, PermanentError):
        return records.as_text(item.error.kind)[: records.MAX_NAME]
    return "exhausted"


def traceback_of(error: Exception | None) -> str:
    """Its end, where the cause is. An error that was raised on purpose needs none."""
    if not (bug := error and unforeseen(error)):
        return ""
    lines = redact("".join(traceback.format_exception(bug, limit=-_FRAMES))).splitlines()
    return records.as_text("\n".join(line[:_LINE] for line in lines)[-records.MAX_TRACEBACK :])


async def dead_letter(item: Item, partition: int, producer: Producer) -> DeadLetter:
    envelope, message = item.envelope, item.message
    key, history = item.short_key, item.history()
    entry = DeadLetter(
        id=item.id,
        pipeline=message.pipeline,
        kind=kind_of(item),
        error=item.error_text,
        error_type=type(item.error).__name__,
        received_at=history[-1].at,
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
        message_id=records.as_text(getattr(item.error, "message_id", ""))[: records.MAX_KEY],
        redrive=envelope.redrive,
        repairs=envelope.repairs,
        force=envelope.force,
        blocks=item.blocks,
        source_key=envelope.source_key,
        tombstone=envelope.tombstone,
        traceback=traceback_of(item.error),
        attempts=history,
        partition=partition,
        key_base64=None if key is None else base64.b64encode(key).decode(),
    )
    if not entry.overflow and entry.body.encode() != message.body:
        entry.body_base64 = base64.b64encode(message.body).decode()
    if len(message.body) > records.MAX_BODY or len(records.encode(entry)) > records.MAX_RECORD:
        entry.overflow = entry.overflow or await producer.keep(message.body)
        entry.body, entry.body_base64 = entry.body[:PREVIEW], None
    return entry
