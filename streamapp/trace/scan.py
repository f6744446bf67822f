"""Reads one pipeline's topics for a trace. Most records are passed over without being unpacked."""

import base64
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import chain

import msgspec

from streamapp.connections.kafka import Consumer, TopicPartition
from streamapp.connections.kafka.ranges import between, read, watermarks
from streamapp.delivery.decode import read_message
from streamapp.delivery.item import Item
from streamapp.pipeline import Pipeline
from streamapp.records import DeadLetter, Record
from streamapp.settings.plans import Plan
from streamapp.trace.model import ScanProgress
from streamapp.trace.sieve import Sieve

SKEW = 60.0
"""Allows for the difference between a source's clock and a worker's."""
_FIRST_ROUND = 16_000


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
        total = sum(map(len, ranges.values()))
        async for records, done in self._read(ranges, dict.fromkeys(ranges, clues)):
            self._progress(ScanProgress(self.plan.name, step, done, total))
            yield records

    async def sieve(
        self, step: str, ranges: Mapping[TopicPartition, range], sieves: Sequence[Sieve]
    ) -> None:
        """Give each record to the first sieve that takes it. The last has the commonest clues.

        It reads the newest records first, and a sieve that has had enough of a partition looks no
        further there. So a clue that every record has costs little more than one that none has.
        """
        total, unread = sum(map(len, ranges.values())), dict(ranges)
        size = 1 + _FIRST_ROUND // max(sum(map(bool, ranges.values())), 1)
        taken = Counter[tuple[tuple[str, int], Sieve]]()
        while unread := {source: offsets for source, offsets in unread.items() if offsets}:
            before = total - sum(map(len, unread.values()))
            fresh = [sieve for sieve in sieves if not sieve.tired]
            hungry: dict[tuple[str, int], list[Sieve]] = {
                source: [sieve for sieve in fresh if taken[source, sieve] < sieve.most]
                for source in unread
            }
            newest = {source: unread[source][-size:] for source in unread if hungry[source]}
            clues = {source: {*chain(*(it.clues for it in hungry[source]))} for source in newest}
            async for records, done in self._read(newest, clues):
                self._progress(ScanProgress(self.plan.name, step, before + done, total))
                for record in records:
                    place = record.topic, record.partition
                    if taker := next((it for it in hungry[place] if it.takes(record)), None):
                        taker.add(record)
                        taken[place, taker] += 1
                    else:
                        hungry[place][-1].note_miss(record)
            unread, size = {source: unread[source][:-size] for source in newest}, size * 2

    async def _read(
        self,
        ranges: Mapping[TopicPartition, range],
        clues: Mapping[TopicPartition, Collection[bytes]],
    ) -> AsyncIterator[tuple[list[Record], int]]:
        """With each batch, how many records are behind it."""
        ranges = {partition: offsets for partition, offsets in ranges.items() if offsets}
        self._consumer.sift(clues)
        async for records in read(self._consumer, ranges):
            positions = self._consumer.positions(ranges).items()
            yield records, sum(min(at, ranges[it].stop) - ranges[it].start for it, at in positions)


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
