"""Makes the entry that a message leaves on the dead-letter topic."""

import base64

from streamapp import records
from streamapp.delivery.item import Item
from streamapp.delivery.ports import Producer
from streamapp.errors import PermanentError
from streamapp.records import DeadLetter

PREVIEW = 1000


def kind_of(item: Item) -> str:
    if isinstance(item.error, PermanentError):
        return records.as_text(item.error.kind)[: records.MAX_NAME]
    return "exhausted"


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
        redrive=envelope.redrive,
        repairs=envelope.repairs,
        force=envelope.force,
        blocks=item.blocks,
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
