"""``aviation.telegrams_raw``: go-caatsm's table of what failed. The dead letter is the record."""

from collections.abc import Sequence

import msgspec

from agents.telegrams import metrics
from agents.telegrams.identity import row_uuid
from agents.telegrams.reading import Telegram, Unreadable
from streamapp import Outcome, PermanentError, Postgres

_INSERT = """
INSERT INTO aviation.telegrams_raw (uuid, status, error_reason, content, received_at, metadata)
SELECT * FROM unnest(
    $1::uuid[], $2::text[], $3::text[], $4::text[], $5::timestamptz[], $6::text[]::jsonb[])
ORDER BY 1 ON CONFLICT DO NOTHING
"""
_PREVIEW = 1000


async def record_failures(database: Postgres, outcomes: Sequence[Outcome]) -> None:
    """A row for each telegram that can never succeed as it is; the same row every time."""
    rows = [row for outcome in outcomes if outcome.error and (row := _row(outcome))]
    if rows:
        with metrics.query("insert_raw"):
            await database.execute(_INSERT, *zip(*rows, strict=True))


def _row(outcome: Outcome) -> tuple[object, ...] | None:
    message, error = outcome.message, outcome.error
    status: str | None
    source: Telegram | Unreadable
    if isinstance(error, Unreadable):
        status, source = error.status, error
    elif not isinstance(error, PermanentError) or error.kind == "conflict":
        return None
    elif message.value:
        status, source = "parsed", message.value.telegram
    else:
        preview = message.body[:_PREVIEW].decode(errors="backslashreplace")
        status, source = "header_error", Telegram(content=preview)
    if status is None:
        return None
    metadata = {
        "message_id": _storable(source.message_id),
        "category": source.category,
        "comments": _storable(f"nats_msg_id={message.transport_id}"),
    }
    content = _storable(source.content)
    return (
        row_uuid(message.origin, content.encode()),
        status,
        _storable(str(error)),
        content,
        message.received_at,
        msgspec.json.encode(metadata).decode(),
    )


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
