"""Reads another team's topic, as one member of a consumer group."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator, Set

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.errors import (
    CommitFailedError,
    IllegalStateError,
    KafkaError,
    OffsetOutOfRangeError,
    RebalanceInProgressError,
)

from streamapp import metrics
from streamapp.connections.kafka.client import TIMEOUT, Kafka
from streamapp.connections.kafka.group import REBALANCE_GRACE, GroupConsumer
from streamapp.connections.kafka.progress import SourceProgress
from streamapp.errors import DependencyDown
from streamapp.records import Record

log = logging.getLogger(__name__)

_BATCH_BYTES = 4 * 2**20
_POLL = 0.5
_COMMIT_INTERVAL = 1.0
_SAVE_INTERVAL = 60.0
_PARTING_TIMEOUT = 2.0


class TopicReader(ConsumerRebalanceListener):  # type: ignore[misc]
    """Commits only what its caller has dealt with. After an error, make a new one.

    Each owner of a partition goes on in order from a point before which all was dealt with. So
    one that is late to notice a rebalance can repeat records, but never put one ahead of another.
    """

    def __init__(self, kafka: Kafka, pipeline: str, topic: str, group: str) -> None:
        self._kafka = kafka
        self._pipeline = pipeline
        self._topic = topic
        self._progress = SourceProgress(kafka, pipeline, topic)
        self._consumer = GroupConsumer(
            kafka,
            RoundRobinPartitionAssignor,
            group_id=group,
            auto_offset_reset="none",  # a reset would hide what has expired
            metadata_max_age_ms=5000,  # which is how soon a new partition is found
        )
        self._assigned: Set[TopicPartition] | None = None
        self._positions: dict[TopicPartition, int] = {}
        """All before these has been dealt with. Each assignment has a dict of its own."""
        self._committed: dict[TopicPartition, int] = {}
        self._saved: dict[TopicPartition, int] = {}
        self._commit_at = self._save_at = -math.inf
        self._in_hand = asyncio.Lock()

    @property
    def is_member(self) -> bool:
        return self._assigned is not None and not self._consumer.may_be_evicted

    @property
    def pending(self) -> int:
        """How many offsets its partitions are behind, as of the last fetch."""
        return sum(
            max((self._consumer.last_stable_offset(partition) or 0) - position, 0)
            for partition, position in self._positions.items()
        )

    @contextlib.asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        try:
            await self._consumer.connect()
            self._consumer.subscribe([self._topic], listener=self)
            yield
            await self._part()
        finally:
            await self._consumer.abandon()

    @contextlib.asynccontextmanager
    async def batch(self) -> AsyncIterator[list[Record]]:
        """The next records, perhaps none. Leaving the block without an error acknowledges them."""
        if self._consumer.is_cut_off:
            raise DependencyDown("kafka", "the group's coordinator does not answer")
        positions, records = self._positions, []
        try:
            await self._find_positions()
            records = await self._take()
        except OffsetOutOfRangeError as error:
            await self._restart(error.args[0])
            records = []
        except IllegalStateError:
            if positions is self._positions:  # or else a partition was revoked meanwhile
                raise
        async with self._in_hand:
            if positions is not self._positions:
                records = []  # their next owner reads them
            # The consumer's position is also past aborted records and transactions' markers.
            reached = self._consumer.positions(self._positions)
            positions = self._positions
            yield records
            positions.update(reached)
        if time.monotonic() >= self._commit_at:
            with contextlib.suppress(CommitFailedError, RebalanceInProgressError):
                await self._commit(TIMEOUT, save=time.monotonic() >= self._save_at)

    async def on_partitions_revoked(self, revoked: Set[TopicPartition]) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(REBALANCE_GRACE), self._in_hand:
                pass
        await self._part()
        self._assigned, self._positions = None, {}

    async def on_partitions_assigned(self, assigned: Set[TopicPartition]) -> None:
        self._consumer.renew_session(time.monotonic())
        self._assigned, self._positions, self._committed = set(assigned), {}, {}

    async def _find_positions(self) -> None:
        assigned, positions = self._assigned, self._positions
        if not assigned or positions:
            return
        async with asyncio.timeout(TIMEOUT):
            found = await self._consumer.committed_offsets(assigned)
        if forgotten := assigned - found.keys():
            found |= await self._progress.recall(forgotten)
        if positions is self._positions:
            for partition, offset in found.items():
                self._consumer.seek(partition, offset)
            positions.update(found)
            self._save_at = -math.inf

    async def _take(self) -> list[Record]:
        records: list[Record] = []
        room, positions = _BATCH_BYTES, self._positions

        def room_for(partition: TopicPartition) -> int:
            return room if positions is self._positions and partition in positions else 0

        try:
            while room > 0 and (
                fetched := await self._consumer.take(room_for, 0 if records else _POLL)
            ):
                records += fetched.records
                room -= fetched.size
        except OffsetOutOfRangeError:
            if not records:  # otherwise these go first, and the next fetch says it again
                raise
        return records

    async def _restart(self, refused: dict[TopicPartition, int]) -> None:
        positions = self._positions
        async with asyncio.timeout(TIMEOUT):
            starts = await self._consumer.beginning_offsets(list(refused))
        for partition, offset in refused.items():
            if positions is self._positions:
                self._report(partition, offset, starts[partition])
                self._consumer.seek(partition, starts[partition])
        self._commit_at = self._save_at = -math.inf

    def _report(self, partition: TopicPartition, offset: int, start: int) -> None:
        where = f"{partition.topic} [{partition.partition}]"
        if offset < start:
            metrics.EXPIRED.labels(self._pipeline).inc(start - offset)
            log.critical(
                "LOST: Kafka deleted offsets %d to %d of %s before %s had read them. Going on "
                "from the oldest that is left: have the topic's owner send the others again",
                *(offset, start - 1, where, self._pipeline),
            )
        else:
            log.critical(
                "POSSIBLY LOST: %s ends before offset %d, which %s had reached, so it was "
                "recreated or truncated. Reading it from its start: ask its owner what it held",
                *(where, offset, self._pipeline),
            )

    async def _commit(self, timeout: float, *, save: bool) -> None:
        positions = dict(self._positions)
        self._commit_at = time.monotonic() + _COMMIT_INTERVAL
        async with asyncio.timeout(timeout):
            if positions and positions != self._committed:
                await self._consumer.commit(positions)
                self._committed = positions
        if save and (moved := dict(positions.items() - self._saved.items())):
            await self._progress.save(moved)
            self._saved, self._save_at = positions, time.monotonic() + _SAVE_INTERVAL

    async def _part(self) -> None:
        """If this fails, the next owner repeats a few records."""
        with contextlib.suppress(KafkaError, DependencyDown, TimeoutError):
            async with asyncio.timeout(_PARTING_TIMEOUT):
                await self._commit(_PARTING_TIMEOUT, save=True)
