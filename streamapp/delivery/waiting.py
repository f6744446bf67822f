"""Releases the records of a retry topic, each when it is due."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

from streamapp import clock
from streamapp.delivery.lease import Lease
from streamapp.records import Outgoing, Record, read_envelope
from streamapp.settings.schedule import Schedule

_TICK = 0.02
"""Records that come due within this of each other wait for one another, to share a batch."""


async def as_they_ripen(
    records: Sequence[Record], stay: float, lease: Lease
) -> AsyncIterator[Sequence[Record]]:
    """Yield runs of records, in order, as each comes due or has stayed on its topic long enough."""
    # A timestamp from the future must not block the topic for longer than one stay.
    latest = clock.now() + stay
    ripe = [min(_due(it), it.timestamp / 1000 + stay + _TICK, latest) for it in records]
    start = 0
    while start < len(records):
        while (left := ripe[start] - clock.now()) > 0:
            async with lease.waiting():
                await asyncio.sleep(min(left, 1.0) + _TICK)  # in steps, should the clock be set
        now, stop = clock.now(), start + 1
        while stop < len(records) and ripe[stop] <= now:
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
