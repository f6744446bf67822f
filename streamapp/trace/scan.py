"""Reads one pipeline's topics for a trace. Most records are passed over without being unpacked."""

import base64
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from datetime import datetime

import msgspec

from streamapp.connections.kafka import Consumer, TopicPartition
from streamapp.connections.kafka.ranges import between, read, watermarks
from streamapp.delivery.decode import read_message
from streamapp.delivery.item import Item
from streamapp.pipeline import Pipeline
from streamapp.records import DeadLetter, Record
from streamapp.settings.plans import Plan
from streamapp.trace.model import ScanProgress

SKEW = 60.0
"""Allows for the difference between a source's clock and a worker's."""
_MOST_CLUES = 12
"""With more, looking for each in a batch takes longer than unpacking it."""


class Scanner:
    """Reads ranges of topics, and tells how far it has come."""

    def __init__(
        self, consumer: Consumer, plan: Plan, parks: bool, progress: Callable[[ScanProgress], None]
    ) -> None:
        self.plan = plan
        self.parks = parks
        """The pipeline has a topic for parked messages."""
        self.partitions = range(plan.settings.kafka.partitions)
        self._consumer = consumer
        self._progress = progress

    async def ranges(
        self,
        topics: Iterable[str],
        partitions: Iterable[int],
        since: datetime,
        until: datetime | None = None,
    ) -> dict[TopicPartition, range]:
        wanted = [TopicPartition(topic, number) for topic in topics for number in partitions]
        return await between(self._consumer, wanted, since, until) if wanted else {}

    async def at(self, partition: int, offset: int) -> list[Record]:
        """That record of the input topic, if it is still there."""
        source = TopicPartition(self.plan.topics.input, partition)
        if offset not in (await watermarks(self._consumer, [source]))[source]:
            return []
        only = {source: range(offset, offset + 1)}
        return [record async for batch in self.read("Reading messages", only) for record in batch]

    async def read(
        self, step: str, ranges: Mapping[TopicPartition, range], clues: Collection[bytes] = ()
    ) -> AsyncIterator[list[Record]]:
        """At least the records that have one of the clues, in either case. With none, all."""
        ranges = {partition: offsets for partition, offsets in ranges.items() if offsets}
        total, sifts = sum(map(len, ranges.values())), len(clues) <= _MOST_CLUES and all(clues)
        self._consumer.sift([clue.lower() for clue in clues if sifts])
        async for records in read(self._consumer, ranges):
            done = sum(
                min(position - ranges[partition].start, len(ranges[partition]))
                for partition, position in self._consumer.positions(ranges).items()
            )
            self._progress(ScanProgress(self.plan.name, step, done, total))
            yield records


def last_delivery(pipeline: Pipeline, entry: DeadLetter) -> Item:
    """A dead letter outlives its records, and says enough to stand in for them."""
    envelope = msgspec.structs.replace(
        entry.redriven(),
        attempt=entry.deliveries,
        history=entry.attempts,
        redrive=entry.redrive,
        repairs=entry.repairs,
    )
    key = base64.b64decode(entry.key_base64) if entry.key_base64 else None
    return read_message(pipeline, envelope, entry.exact_body(), key)
