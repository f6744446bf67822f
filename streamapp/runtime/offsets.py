"""Where one assignment stands in each of its partitions, and the commits that record it."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable

from streamapp.connections.kafka import Consumer, KafkaError, TopicPartition
from streamapp.errors import DependencyDown
from streamapp.runtime.bookmarks import Bookmarks
from streamapp.runtime.commits import CommitHealth
from streamapp.runtime.expiry import Expiry


class Offsets:
    """Commits only what has been acknowledged, and reports records that expired unread."""

    def __init__(
        self,
        consumer: Consumer,
        health: CommitHealth,
        bookmarks: Bookmarks,
        on_expired: Callable[[Expiry], None],
    ) -> None:
        self.positions: dict[TopicPartition, int] = {}
        """The first record of each partition that is not dealt with."""
        self.committed: dict[TopicPartition, int] = {}
        self.ends: dict[TopicPartition, int] = {}
        self._consumer = consumer
        self._health = health
        self._bookmarks = bookmarks
        self._bookmarked: dict[TopicPartition, int] = {}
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
            if partition not in committed and starts[partition]:
                self._account_for(partition, starts[partition])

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

    async def commit(self, timeout: float) -> None:
        moved = {
            partition: offset
            for partition, offset in self.positions.items()
            if offset != self.committed[partition]
        }
        if not moved:
            if self._health.problem and not any(map(self.lag, self.positions)):
                self._health.succeeded()  # a commit got through unanswered, or another owner's did
            return
        try:
            async with asyncio.timeout(timeout):
                await self._consumer.commit(moved)
        except (KafkaError, TimeoutError) as error:
            self._health.failed(error)
        else:
            self._health.succeeded()
            self.committed.update(moved)

    async def bookmark(self, timeout: float, *, final: bool = False) -> bool:
        """Return whether the bookmarks are up to date."""
        positions = dict(self.positions)
        if positions and (final or positions != self._bookmarked):
            try:
                async with asyncio.timeout(timeout):
                    await self._bookmarks.save(positions, final=final)
            except (DependencyDown, TimeoutError):
                return False
            self._bookmarked = positions
        return True

    def _account_for(self, partition: TopicPartition, start: int) -> None:
        """Records are gone, and the group has no offset: it is new, or Kafka has forgotten it."""
        bookmark = self._bookmarks.find(partition)
        read = bookmark.offsets.get(partition.topic, 0) if bookmark else 0
        if start > read:
            self._on_expired(Expiry(partition, start - read, committed=False, bookmark=bookmark))

    def _skip_expired(self, partition: TopicPartition, start: int) -> None:
        if start > self.positions[partition]:
            self._on_expired(Expiry(partition, start - self.positions[partition]))
            self.positions[partition] = start
