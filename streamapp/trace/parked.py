"""Finds out which of the traced messages are parked, and what each waits for."""

import contextlib
import sqlite3
from collections.abc import Collection
from datetime import datetime

from streamapp.delivery.parked_store import ParkedStore
from streamapp.records import (
    ENVELOPE_HEADER,
    PARKED_HEADER,
    Outgoing,
    Parked,
    as_text,
    encode,
    read_parked,
)
from streamapp.settings.bounds import START, moment
from streamapp.trace.evidence import Evidence, Matches
from streamapp.trace.model import Event
from streamapp.trace.scan import Scanner

_STEP = "Reading parked messages"


async def note_parked(scanner: Scanner, matches: Matches, since: datetime) -> None:
    for partition in {evidence.partition for evidence in matches.values()}:
        traced = {
            evidence.latest.id.encode(): evidence
            for evidence in matches.values()
            if evidence.partition == partition
        }
        latest: dict[bytes, Parked | None] = {}
        ranges = await scanner.ranges([scanner.plan.topics.parked], [partition], since)
        async for records in scanner.read(_STEP, ranges, traced):
            latest |= {each.key: read_parked(each) for each in records if each.key in traced}
        waiting = [
            (traced[id], entry)
            for id, entry in latest.items()
            if entry and entry.state in ("behind", "held")
        ]
        if waiting:
            await _explain(scanner, partition, waiting)


async def _explain(
    scanner: Scanner, partition: int, waiting: Collection[tuple[Evidence, Parked]]
) -> None:
    """What a message waits behind may be of any age, and its key's line of any length."""
    keys = {entry.key for _, entry in waiting}
    with contextlib.closing(ParkedStore(sqlite3.connect(""))) as store:  # a temporary file
        ranges = await scanner.ranges([scanner.plan.topics.parked], [partition], START)
        async for records in scanner.read(_STEP, ranges):
            chunk: list[Outgoing] = []
            for record in records:
                if record.value is None:
                    chunk.append((record.key, None, ()))
                elif (found := read_parked(record)) and found.key in keys:
                    headers = [(PARKED_HEADER, encode(found)), (ENVELOPE_HEADER, b"")]
                    chunk.append((record.key, b"", headers))
            store.apply(chunk)
        for evidence, entry in waiting:
            head = store.head(entry.key)
            evidence.lane = entry.lane
            evidence.parked = _event(entry, head.entry if head else entry)


def _event(own: Parked, first: Parked) -> Event:
    cause = f": {first.cause}" if first.cause else ""
    reason = {
        "dead": f"is dead letter {first.id}{cause}",
        "retry": f"waits for attempt {first.attempt}{cause}",
        "held": f"waits for the lane {first.lane}, which was held{cause}",
        "behind": f"waits for its turn in the lane {first.lane}"
        if first.lane
        else "is next to run",
    }[first.state]
    subject = (
        "it" if first.id == own.id else f"behind {first.origin} of key {as_text(own.key)}, which"
    )
    return Event(
        moment(own.since), "parked", f"{subject} {reason}", first.id * (first.state == "dead")
    )
