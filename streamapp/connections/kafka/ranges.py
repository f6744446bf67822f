"""Reads ranges of Kafka topics, outside the consumer group."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from datetime import datetime

from aiokafka import TopicPartition

from streamapp.connections.kafka.client import TIMEOUT
from streamapp.connections.kafka.internals import Consumer
from streamapp.records import Record

_BATCH_BYTES = 4 * 2**20


async def watermarks(
    consumer: Consumer, partitions: Iterable[TopicPartition]
) -> dict[TopicPartition, range]:
    """The offsets that each partition holds now."""
    partitions = list(partitions)
    consumer.assign(partitions)
    starts = await consumer.beginning_offsets(partitions)
    ends = await consumer.end_offsets(partitions)
    return {partition: range(starts[partition], ends[partition]) for partition in partitions}


async def read(
    consumer: Consumer, ranges: Mapping[TopicPartition, range]
) -> AsyncIterator[list[Record]]:
    """The records in these ranges, in batches of one partition each. Ends when all are read."""
    unread = {partition: offsets for partition, offsets in ranges.items() if offsets}
    if unread:
        consumer.assign(list(unread))
    for partition, offsets in unread.items():
        consumer.seek(partition, offsets.start)
    while unread:
        fetched = None
        ended: list[TopicPartition] = []
        async with consumer.throttle.timeout(TIMEOUT):
            # The position, not the last record, shows the end: a range can close with a gap.
            while not (fetched or ended):
                fetched = await consumer.take(lambda _: _BATCH_BYTES, timeout=0.2)
                ended = [
                    partition
                    for partition in ([fetched.partition] if fetched else unread)
                    if await consumer.position(partition) >= unread[partition].stop
                ]
        if fetched and not fetched.records:
            yield []  # the consumer sifts, and has moved on
        elif fetched:
            records, stop = fetched.records, unread[fetched.partition].stop
            if records[-1].offset >= stop:
                records = [record for record in records if record.offset < stop]
            if records:
                yield records
        for partition in ended:
            consumer.pause(partition)
            del unread[partition]
        await asyncio.sleep(0)  # buffered records arrive without a wait, and would hog the loop


async def between(
    consumer: Consumer,
    partitions: Iterable[TopicPartition],
    since: datetime,
    until: datetime | None = None,
) -> dict[TopicPartition, range]:
    """The offsets of the records written from one time to another, both included."""
    held = await watermarks(consumer, partitions)

    async def first_from(milliseconds: int) -> dict[TopicPartition, int]:
        found = await consumer.offsets_for_times(dict.fromkeys(held, max(milliseconds, 0)))
        return {
            partition: found[partition].offset if found[partition] else held[partition].stop
            for partition in held
        }

    starts = await first_from(int(since.timestamp() * 1000))
    stops = await first_from(int(until.timestamp() * 1000) + 1) if until else {}
    return {
        partition: range(starts[partition], stops.get(partition, held[partition].stop))
        for partition in held
    }
