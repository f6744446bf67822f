"""A compacted topic with a local store as its cache.

This is not how a `faust.Table` works. Faust writes its store before its changelog, and recovers
one event at a time with every partition stopped. Here the topic is written first, and a partition
is recovered in batches while the others work.
"""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from streamapp import metrics
from streamapp.connections.kafka import Kafka, TopicPartition
from streamapp.connections.kafka.ranges import read, watermarks
from streamapp.records import Outgoing

log = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    """The last record in a local store. Its key shows whether the topic is still the same."""

    offset: int
    key: bytes


class Changelog(ABC):
    """Keeps a local store level with one partition of its topic."""

    noun: str

    def __init__(self, pipeline: str, topic: str, partition: int, kafka: Kafka) -> None:
        self.partition = partition
        self._source = TopicPartition(topic, partition)
        self._kafka = kafka
        self._end = 0
        """The store has everything before this offset."""
        self._remaining = metrics.TABLE_RECOVERY.labels(pipeline)

    async def append(self, records: Sequence[Outgoing]) -> None:
        offset = await self._kafka.write(self._source.topic, self.partition, records)
        if offset + 1 - len(records) == self._end:
            self._store(records, Checkpoint(offset, records[-1][0] or b""))
            self._end = offset + 1
        else:  # another worker has written in between, as happens while this one is frozen
            await self.catch_up()

    async def catch_up(self) -> None:
        """Read what other owners have written. Raises `DependencyDown`, and can be repeated."""
        while not await self._read(self._store_at_once):
            log.warning("%s is not the topic that the local store came from", self._source.topic)
            self._clear()

    @abstractmethod
    def _checkpoint(self) -> Checkpoint | None: ...

    @abstractmethod
    def _store(self, records: Sequence[Outgoing], checkpoint: Checkpoint) -> None: ...

    @abstractmethod
    def _clear(self) -> None: ...

    async def _before_reading(self) -> None:  # noqa: B027
        """Called once it is settled how far `catch_up` will read."""

    async def _store_at_once(self, records: Sequence[Outgoing], checkpoint: Checkpoint) -> None:
        self._store(records, checkpoint)

    async def _read(
        self, store: Callable[[Sequence[Outgoing], Checkpoint], Awaitable[None]]
    ) -> bool:
        checkpoint, started, count = self._checkpoint(), time.monotonic(), 0
        async with self._kafka.consumer() as consumer:
            held = (await watermarks(consumer, [self._source]))[self._source]
            if checkpoint and checkpoint.offset >= held.stop:
                return False
            unread = range(max(checkpoint.offset if checkpoint else 0, held.start), held.stop)
            remaining = len(unread)
            self._remaining.inc(remaining)
            try:
                await self._before_reading()
                async for records in read(consumer, {self._source: unread}):
                    first, last = records[0], records[-1]
                    if checkpoint and first.offset == checkpoint.offset:
                        if (first.key or b"") != checkpoint.key:
                            return False
                        count -= 1
                    keyed = [
                        (record.key, record.value, record.headers)
                        for record in records
                        if record.key
                    ]
                    await store(keyed, Checkpoint(last.offset, last.key or b""))
                    count += len(keyed)
                    left = unread.stop - last.offset - 1
                    self._remaining.dec(remaining - left)
                    remaining = left
            finally:
                self._remaining.dec(remaining)
        self._end = held.stop
        if count > 0:
            seconds = time.monotonic() - started
            log.info(
                "Recovered %d %s from %s [%d] in %.1fs", count, self.noun, *self._source, seconds
            )
        return True
