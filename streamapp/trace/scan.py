"""Reads one pipeline's topics for a trace."""

from collections.abc import AsyncIterator, Iterable
from datetime import datetime

import msgspec

from streamapp.connections.kafka import Consumer, TopicPartition
from streamapp.connections.kafka.ranges import between, read
from streamapp.delivery.decode import read_message
from streamapp.delivery.item import Item
from streamapp.pipeline import Pipeline
from streamapp.records import DeadLetter, Record


async def scan(
    consumer: Consumer,
    topics: Iterable[str],
    partitions: Iterable[int],
    since: datetime,
    until: datetime | None = None,
) -> AsyncIterator[Record]:
    wanted = [TopicPartition(topic, number) for number in partitions for topic in topics]
    async for records in read(consumer, await between(consumer, wanted, since, until)):
        for record in records:
            yield record


def last_delivery(pipeline: Pipeline, entry: DeadLetter) -> Item:
    """A dead letter outlives its records, and says enough to stand in for them."""
    envelope = msgspec.structs.replace(
        entry.redriven(),
        attempt=entry.deliveries,
        history=entry.attempts,
        redrive=entry.redrive,
        repairs=entry.repairs,
    )
    return read_message(pipeline, envelope, entry.exact_body())
