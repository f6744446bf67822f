"""``aviation.telegrams_raw``: go-caatsm's table of what failed. The dead letter is the record."""

import asyncio
from collections import deque
from collections.abc import Sequence

import msgspec

from agents.telegrams import metrics
from agents.telegrams.identity import row_uuid
from agents.telegrams.reading import Telegram, Unreadable
from streamapp import DependencyDown, Outcome, PermanentError, Postgres

_INSERT = """
INSERT INTO aviation.telegrams_raw (uuid, status, error_reason, content, received_at, metadata)
SELECT * FROM unnest(
    $1::uuid[], $2::text[], $3::text[], $4::text[], $5::timestamptz[], $6::text[]::jsonb[])
ORDER BY 1 ON CONFLICT DO NOTHING
"""
_PREVIEW = 1000
_MOST_OWED = 1000


class RawTable:
    def __init__(self, database: Postgres) -> None:
        self._database = database
        # Poison does not wait for the database, so its rows go with a batch after the outage.
        self._owed: deque[tuple[object, ...]] = deque(maxlen=_MOST_OWED)

    async def record(self, outcomes: Sequence[Outcome]) -> None:
        """A row for each telegram that can never succeed as it is; the same row every time."""
        failed = (outcome for outcome in outcomes if outcome.error)
        rows = [*self._owed, *filter(None, map(_row, failed))]
        if not rows:
            return
        self._owed.clear()
        try:
            with metrics.query("insert_raw"):
                await self._database.execute(_INSERT, *zip(*rows, strict=True))
        except (DependencyDown, asyncio.CancelledError):
            self._owed += rows
            raise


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
