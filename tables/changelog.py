"""The processed table: markers on a changelog topic, with a local store as their cache.

This is not a `faust.Table`. Faust writes its store before its changelog, and recovers one event
at a time with every partition stopped. Here the changelog is written first, and a partition is
recovered in batches while the others work.
"""

import logging
import time
from collections.abc import Mapping
from pathlib import Path

from streamapp import metrics
from streamapp.connections.kafka import Kafka, TopicPartition
from streamapp.connections.kafka.ranges import read, watermarks
from streamapp.settings.plans import Plan
from tables.store import Checkpoint, LocalStore

log = logging.getLogger(__name__)


class ProcessedTable:
    """One partition of a pipeline's markers."""

    def __init__(
        self, plan: Plan, partition: int, kafka: Kafka, directory: Path, lifetime: float | None
    ) -> None:
        self.partition = partition
        self._changelog = TopicPartition(plan.topics.changelog, partition)
        self._kafka = kafka
        self._end = 0
        """The store has everything before this offset."""
        self.store = LocalStore(directory / f"{self._changelog.topic}-{partition}", lifetime)
        self._remaining = metrics.TABLE_RECOVERY.labels(plan.name)

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        return self.store.get(keys)

    async def put(self, markers: Mapping[bytes, bytes]) -> None:
        if markers:
            records = [(key, value, ()) for key, value in markers.items()]
            offset = await self._kafka.write(self._changelog.topic, self.partition, records)
            if offset + 1 - len(records) == self._end:
                self.store.write(markers.items(), Checkpoint(offset, records[-1][0]))
                self._end = offset + 1
            else:  # another worker has written in between, as happens while this one is frozen
                await self.catch_up()

    async def catch_up(self) -> None:
        """Read what other owners have written. Raises `DependencyDown`, and can be repeated."""
        while not await self._read_changelog():
            log.warning("%s is not the topic that the local store came from", self._changelog.topic)
            self.store.clear()

    async def _read_changelog(self) -> bool:
        checkpoint, started, count = self.store.checkpoint(), time.monotonic(), 0
        async with self._kafka.consumer() as consumer:
            held = (await watermarks(consumer, [self._changelog]))[self._changelog]
            if checkpoint and checkpoint.offset >= held.stop:
                return False
            unread = range(max(checkpoint.offset if checkpoint else 0, held.start), held.stop)
            remaining = len(unread)
            self._remaining.inc(remaining)
            try:
                async for records in read(consumer, {self._changelog: unread}):
                    first, last = records[0], records[-1]
                    if checkpoint and first.offset == checkpoint.offset:
                        if (first.key or b"") != checkpoint.key:
                            return False
                        count -= 1
                    markers = [(record.key, record.value) for record in records if record.key]
                    self.store.write(markers, Checkpoint(last.offset, last.key or b""))
                    count += len(markers)
                    left = unread.stop - last.offset - 1
                    self._remaining.dec(remaining - left)
                    remaining = left
            finally:
                self._remaining.dec(remaining)
        self._end = held.stop
        if count > 0:
            seconds = time.monotonic() - started
            log.info("Recovered %d markers from %s [%d] in %.1fs", count, *self._changelog, seconds)
        return True
