"""Turns --from and --to into offsets of the input topic."""

import time
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import TypeAlias

from streamapp.connections.kafka import Consumer, TopicPartition
from streamapp.connections.kafka.ranges import between, watermarks
from streamapp.errors import StreamappError
from streamapp.settings.bounds import START, Offsets, in_words
from streamapp.settings.plans import Plan

Bound: TypeAlias = datetime | Offsets


async def resolve(
    consumer: Consumer, plan: Plan, start: Bound, end: Bound | None, retention: float | None
) -> tuple[dict[int, range], list[str]]:
    """The offsets to read in each partition, and warnings about what Kafka no longer has."""
    count = plan.settings.kafka.partitions
    for bound in (start, end):
        if isinstance(bound, Mapping) and max(bound) >= count:
            raise StreamappError(
                f"{plan.name} has no partition {max(bound)}: they run from 0 to {count - 1}. "
                "If you meant a time of day, give its date too"
            )
    numbers = sorted(start) if isinstance(start, Mapping) else range(count)
    partitions = [TopicPartition(plan.topics.input, number) for number in numbers]
    since = start if isinstance(start, datetime) else START
    until = end if isinstance(end, datetime) else None
    timed = await between(consumer, partitions, since, until)
    held = {
        partition.partition: offsets
        for partition, offsets in (await watermarks(consumer, partitions)).items()
    }

    ranges, cut = {}, []
    for (_, number), offsets in timed.items():
        first, last = _offset(start, number), _offset(end, number)
        if first is not None and last is not None and last < first:
            raise StreamappError(f"in partition {number} the range ends before it begins")
        stop = offsets.stop if last is None else min(last + 1, offsets.stop)
        ranges[number] = range(max(first or 0, offsets.start), stop)
        # Kafka does not say when a deleted record was written, so it may have been in range.
        oldest = held[number].start
        if oldest and (offsets.start <= oldest if first is None else first < oldest):
            cut.append(f"partition {number} now begins at offset {oldest}")

    if not isinstance(start, datetime) and all(
        offsets.start > held[n].stop for n, offsets in ranges.items()
    ):
        ends = ",".join(f"{number}:{offsets.stop}" for number, offsets in held.items())
        raise StreamappError(
            f"--from is past the end of the topic, whose next offsets are {ends}. A bare number is "
            "an offset: write a time as 2026-04-02T10:15Z, or an age as 2h"
        )
    return ranges, list(_warnings(since, cut, retention))


def _offset(bound: Bound | None, partition: int) -> int | None:
    if isinstance(bound, Mapping):
        return bound.get(partition)
    return bound if isinstance(bound, int) else None


def _warnings(since: datetime, cut: list[str], retention: float | None) -> Iterator[str]:
    if cut:
        yield (
            f"the range reaches past the input topic's retention: {', '.join(cut)}. Kafka has "
            "deleted what came before, and only a backup or the source can give it back"
        )
    elif retention and since > START and since.timestamp() < time.time() - retention:
        yield (
            f"{in_words(since)} is past the input topic's retention of {retention / 86400:g} "
            "days, though Kafka has deleted nothing of this range yet"
        )
