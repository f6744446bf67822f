"""Looks at recent input records for keys that would hide a message from its repeats.

Repeats are recognised, and order is kept, only within a partition.
"""

import asyncio
import contextlib
import enum
import gc
import mmap
import os
import signal
from collections.abc import Iterator, Sequence
from typing import NoReturn

from streamapp.connections.kafka import TIMEOUT, Kafka, TopicPartition
from streamapp.connections.kafka.ranges import read, watermarks
from streamapp.delivery.decode import partition_key
from streamapp.dependency import Finding
from streamapp.errors import DependencyDown
from streamapp.records import Envelope, Record, partition_for, read_envelope, short_key
from streamapp.settings.plans import Plan

_RECORDS = 200
_BYTES = 8 * 2**20
_SECONDS = 3
# A new rule for keys changes many. A mended parser changes a few, and deserves no warning.
_FEWEST, _SHARE = 5, 0.25


class _Key(enum.IntEnum):
    """How a record's key of today compares with the one that it was written with."""

    UNKNOWN = 0
    SAME = 1
    CHANGED = 2
    MOVED = 3


async def survey_keys(plan: Plan, kafka: Kafka) -> list[Finding]:
    """Warnings only."""
    pipeline = plan.pipeline
    if plan.settings.kafka.partitions == 1 or not (pipeline.identity or pipeline.order_key):
        return []
    try:
        async with asyncio.timeout(2 * TIMEOUT):  # under a quota, reading alone has no end
            risks = await _risks(plan, await _recent(plan, kafka))
    except (DependencyDown, TimeoutError):
        risks = ["recent records could not be read to check them: run `streamapp check` later"]
    return [Finding(f"Kafka keys of {plan.topics.input}", "warning", risk) for risk in risks]


async def _risks(plan: Plan, recent: Sequence[Record]) -> list[str]:
    foreign: list[Record] = []
    ours: dict[bytes | None, tuple[Record, Envelope]] = {}  # repeats of a body count once
    mixed = plan.source != "kafka"
    for record in recent:
        with contextlib.suppress(ValueError, RecursionError):
            if (envelope := read_envelope(record)) is None:
                foreign.append(record)
            elif not envelope.redrive:  # which keeps its first key, even with an edited body
                mixed = True
                # An origin as the key means that the body could not be read at the time.
                if not (envelope.overflow or record.key == short_key(envelope.origin.encode())):
                    ours[record.value] = record, envelope
    return [*_misplaced(plan, foreign, mixed), *await _rekeyed(plan, list(ours.values()))]


async def _recent(plan: Plan, kafka: Kafka) -> list[Record]:
    count, recent, room = plan.settings.kafka.partitions, list[Record](), _BYTES
    each = max(_RECORDS // count, _FEWEST)
    async with kafka.consumer() as consumer:
        partitions = [TopicPartition(plan.topics.input, number) for number in range(count)]
        held = await watermarks(consumer, partitions)
        async for records in read(consumer, {part: held[part][-each:] for part in held}):
            recent += records
            if (room := room - sum(len(record.value or b"") for record in records)) < 0:
                break
    return recent


def _misplaced(plan: Plan, records: Sequence[Record], mixed: bool) -> Iterator[str]:
    """Any one partitioner will do, unless the topic is ``mixed``: ours writes to it as well."""
    count, places = plan.settings.kafka.partitions, dict[bytes, int]()
    keyless = astray = 0
    for record in records:
        if not record.key:
            keyless += 1
        elif mixed:
            astray += record.partition != partition_for(record.key, count)
        else:
            astray += record.partition != places.setdefault(record.key, record.partition)
    among = f"of {len(records)} recent records from other producers"
    risk = "so repeats can be handled twice, and order is not kept"
    if keyless:
        yield f"{keyless} {among} have no key, {risk}. Have the producers set one"
    if astray:
        yield (
            f"{astray} {among} are not on the partition that "
            f"{'streamapp gives' if mixed else 'others have for'} their key, {risk}. "
            f"Have the producers choose the partition as CRC-32 of the key modulo {count}"
        )


async def _rekeyed(plan: Plan, sample: Sequence[tuple[Record, Envelope]]) -> list[str]:
    if len(sample) < _FEWEST:
        return []
    # In a child process. The pipeline's code may hang or crash on a record that was dealt with
    # long ago, and a mere look must not make a crash loop of that.
    with mmap.mmap(-1, len(sample)) as shared:
        with contextlib.suppress(OSError):  # no process to be had: nothing is known
            if not (child := os.fork()):
                _compare(plan, sample, shared)
            await asyncio.to_thread(os.waitpid, child, 0)
        known = [key for key in shared.read() if key != _Key.UNKNOWN]
    if len(known) < _FEWEST:
        return [
            "it is unknown whether the key has changed: the pipeline's code found none in "
            f"recent records, crashed, or took over {_SECONDS} s. "
            "Look at its order_key, decode and identity"
        ]
    changed, moved = len(known) - known.count(_Key.SAME), known.count(_Key.MOVED)
    if not moved or changed < max(_FEWEST, _SHARE * len(known)):
        return []
    return [
        f"{changed} of {len(known)} recent records would get another key today, and {moved} "
        "another partition, so their repeats would be handled again and could overtake them. "
        "Undo the change of order_key or identity, unless the handler is idempotent"
    ]


def _compare(plan: Plan, sample: Sequence[tuple[Record, Envelope]], shared: mmap.mmap) -> NoReturn:
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS)
        gc.disable()
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # the parent's sockets and locks
        for place, (record, envelope) in enumerate(sample):
            key = partition_key(plan.pipeline, envelope, record.value or b"")
            if key == short_key(envelope.origin.encode()):
                continue  # no key can be read from it today
            stays = partition_for(key, plan.settings.kafka.partitions) == record.partition
            changed = _Key.CHANGED if stays else _Key.MOVED
            shared[place] = _Key.SAME if key == record.key else changed
    finally:
        os._exit(0)
