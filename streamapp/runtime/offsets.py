"""Where one assignment stands in each of its partitions, and the commits that record it."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable

from streamapp.connections.kafka import Consumer, KafkaError, TopicPartition
from streamapp.delivery.unfinished import Position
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
        self.read_to: dict[TopicPartition, int] = {}
        """The first that has not been handed to an agent."""
        self.committed: dict[TopicPartition, int] = {}
        self.ends: dict[TopicPartition, int] = {}
        self._finished_beyond: dict[TopicPartition, int] = {}
        self._committed_beyond: dict[TopicPartition, int] = {}
        self._consumer = consumer
        self._health = health
        self._bookmarks = bookmarks
        self._bookmarked: dict[TopicPartition, int] = {}
        self._on_expired = on_expired

    def lag(self, partition: TopicPartition) -> int:
        end = self.ends.get(partition, 0)
        finished = self.positions.get(partition, end) + self._finished_beyond.get(partition, 0)
        return max(end - finished, 0)

    def acknowledge(self, partition: TopicPartition, position: Position) -> None:
        self.positions[partition] = max(position.offset, self.positions[partition])
        self._finished_beyond[partition] = position.finished_beyond

    async def load(self, partitions: list[TopicPartition]) -> None:
        committed = await self._consumer.committed_offsets(partitions)
        starts = await self._consumer.beginning_offsets(partitions)
        self.ends = await self._consumer.end_offsets(partitions)
        for partition in partitions:
            self.committed[partition] = committed.get(partition, -1)
            self.read_to[partition] = committed.get(partition, starts[partition])
            self._report_expired(partition, starts[partition])
            self.read_to[partition] = self.positions[partition] = max(
                self.read_to[partition], starts[partition]
            )
            if partition not in committed and starts[partition]:
                self._account_for(partition, starts[partition])

    async def move_to(self, partition: TopicPartition, offset: int) -> None:
        """The next record to read is at this offset."""
        if offset > self.read_to[partition]:
            # A gap is harmless if a transaction's marker left it, and a loss if retention did.
            starts = await self._consumer.beginning_offsets([partition])
            self._report_expired(partition, min(starts[partition], offset))
        if self.positions[partition] >= min(self.read_to[partition], offset):
            self.positions[partition] = offset  # nothing before it is unfinished
        self.read_to[partition] = offset

    async def refresh_ends(self, partitions: Iterable[TopicPartition]) -> None:
        if partitions := list(partitions):
            with contextlib.suppress(KafkaError, TimeoutError):
                self.ends.update(await self._consumer.end_offsets(partitions))

    async def commit(self, timeout: float) -> None:
        beyond = dict(self._finished_beyond)
        moved = {
            partition: offset
            for partition, offset in self.positions.items()
            if offset != self.committed[partition]
            or beyond.get(partition, 0) != self._committed_beyond.get(partition, 0)
        }
        if not moved:
            if self._health.problem and not any(map(self.lag, self.positions)):
                self._health.succeeded()  # a commit got through unanswered, or another owner's did
            return
        try:
            async with asyncio.timeout(timeout):
                await self._consumer.commit_with_counts(moved, beyond)
        except (KafkaError, TimeoutError) as error:
            self._health.failed(error)
        else:
            self._health.succeeded()
            self.committed.update(moved)
            self._committed_beyond = beyond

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

    def _report_expired(self, partition: TopicPartition, start: int) -> None:
        if start > self.read_to[partition]:
            self._on_expired(Expiry(partition, start - self.read_to[partition]))
