"""Where one assignment stands in each of its partitions, and the commits that record it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable

from streamapp.connections.kafka import Consumer, KafkaError, TopicPartition

log = logging.getLogger(__name__)

_COMMIT_TIMEOUT = 2.0


class Offsets:
    """Commits only what has been acknowledged, and reports records that expired unread."""

    def __init__(
        self, consumer: Consumer, on_expired: Callable[[TopicPartition, int], None]
    ) -> None:
        self.positions: dict[TopicPartition, int] = {}
        """The first record of each partition that is not dealt with."""
        self.committed: dict[TopicPartition, int] = {}
        self.ends: dict[TopicPartition, int] = {}
        self._consumer = consumer
        self._on_expired = on_expired

    def lag(self, partition: TopicPartition) -> int:
        end = self.ends.get(partition, 0)
        return max(end - self.positions.get(partition, end), 0)

    async def load(self, partitions: list[TopicPartition]) -> None:
        committed = await self._consumer.committed_offsets(partitions)
        starts = await self._consumer.beginning_offsets(partitions)
        self.ends = await self._consumer.end_offsets(partitions)
        for partition in partitions:
            self.committed[partition] = committed.get(partition, -1)
            self.positions[partition] = committed.get(partition, starts[partition])
            self._skip_expired(partition, starts[partition])

    async def move_to(self, partition: TopicPartition, offset: int) -> None:
        """The next record to read is at this offset."""
        if offset > self.positions[partition]:
            # A gap is harmless if a transaction's marker left it, and a loss if retention did.
            starts = await self._consumer.beginning_offsets([partition])
            self._skip_expired(partition, min(starts[partition], offset))
        self.positions[partition] = offset

    async def refresh_ends(self, partitions: Iterable[TopicPartition]) -> None:
        if partitions := list(partitions):
            with contextlib.suppress(KafkaError, TimeoutError):
                self.ends.update(await self._consumer.end_offsets(partitions))

    async def commit(self) -> None:
        moved = {
            partition: offset
            for partition, offset in self.positions.items()
            if offset != self.committed[partition]
        }
        if not moved:
            return
        try:
            async with asyncio.timeout(_COMMIT_TIMEOUT):
                await self._consumer.commit(moved)
        except (KafkaError, TimeoutError) as error:
            # Harmless: the records are read again, and the table knows them.
            log.debug("Offsets were not committed: %r", error)
        else:
            self.committed.update(moved)

    def _skip_expired(self, partition: TopicPartition, start: int) -> None:
        if start > self.positions[partition]:
            self._on_expired(partition, start - self.positions[partition])
            self.positions[partition] = start
