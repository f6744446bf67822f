"""Delayed retries: the record that a failure leaves, and the wait until it is due."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

import msgspec

from streamapp import clock
from streamapp.delivery.item import Item
from streamapp.delivery.rebalance import RevocationScope
from streamapp.records import Envelope, Outgoing, Record, read_envelope
from streamapp.settings.backoff import Schedule

_TICK = 0.02
"""Records that come due within this of each other wait for one another, to share a batch."""


def next_attempt(item: Item) -> Envelope:
    history = item.history()
    return msgspec.structs.replace(
        item.envelope,
        attempt=item.envelope.attempt + 1,
        due=history[-1].at.timestamp() + item.wait,
        history=history,
        unblocks=None,
    )


async def when_due(
    records: Sequence[Record], stay: float, scope: RevocationScope
) -> AsyncIterator[Sequence[Record]]:
    """Yield runs of records, in order, as each comes due or has stayed on its topic long enough."""
    # A timestamp from the future must not block the topic for longer than one stay.
    latest = clock.now() + stay
    ready_at = [
        min(_due(record), record.timestamp / 1000 + stay + _TICK, latest) for record in records
    ]
    start = 0
    while start < len(records):
        while (left := ready_at[start] - clock.now()) > 0:
            async with scope.waiting():
                await asyncio.sleep(min(left, 1.0) + _TICK)  # in steps, should the clock be set
        now, stop = clock.now(), start + 1
        while stop < len(records) and ready_at[stop] <= now:
            stop += 1
        yield records[start:stop]
        start = stop


def sort_by_due(
    records: Sequence[Record], schedule: Schedule
) -> tuple[list[Record], dict[int, list[Outgoing]]]:
    """The records that are due, and the others by the retry topic for the rest of their wait."""
    due: list[Record] = []
    later: defaultdict[int, list[Outgoing]] = defaultdict(list)
    now = clock.now()
    for record in records:
        if (left := _due(record) - now) > 0:
            later[schedule.topic_for(left)].append((record.key, record.value, record.headers))
        else:
            due.append(record)
    return due, later


def _due(record: Record) -> float:
    try:
        envelope = read_envelope(record)
    except (ValueError, RecursionError):
        return 0.0  # delivery makes it a dead letter
    return envelope.due if envelope else 0.0
