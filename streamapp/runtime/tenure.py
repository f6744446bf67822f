"""Reads the partitions of one generation of the consumer group, a batch at a time.

One event is one partition's batch, and a partition has at most one batch in hand. That is all the
back-pressure needed: order holds, no queue fills, and a partition that waits blocks no other. An
offset moves only when an agent says so, and so never past an unfinished record.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence, Set

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from streamapp.delivery.lease import Lease
from streamapp.records import Record
from streamapp.runtime.session import Session

log = logging.getLogger(__name__)

MAX_RECORDS = 2000
_COMMIT_INTERVAL = 1.0
_COMMIT_TIMEOUT = 2.0


class Batch(bytes):
    """An event's value. It is a kind of ``bytes`` because Faust's raw codec passes those on."""

    records: Sequence[Record]
    partition: TopicPartition
    tenure: "Tenure"

    def acknowledge(self, last: Record) -> None:
        """Everything up to this record is dealt with, and may be committed."""
        self.tenure.positions[self.partition] = last.offset + 1


class Tenure:
    def __init__(
        self,
        consumer: AIOKafkaConsumer,
        session: Session,
        partitions: Set[TopicPartition],
        dispatch: Callable[[Batch], Awaitable[None]],
        on_expired: Callable[[TopicPartition, int], None],
    ) -> None:
        self.lease = Lease()
        self.partitions = partitions
        self.positions: dict[TopicPartition, int] = {}
        """The first record of each partition that is not dealt with."""
        self.committed: dict[TopicPartition, int] = {}
        self.in_hand: dict[TopicPartition, Batch] = {}
        self.last_poll = time.monotonic()
        self._consumer = consumer
        self._session = session
        self._dispatch = dispatch
        self._on_expired = on_expired
        self._ends: dict[TopicPartition, int] = {}
        self._poll: asyncio.Timeout | None = None
        self._emptied = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    def end_offset(self, partition: TopicPartition) -> int:
        return self._ends.get(partition, 0)

    def lag(self, partition: TopicPartition) -> int:
        end = self.end_offset(partition)
        return max(end - self.positions.get(partition, end), 0)

    def finish(self, batch: Batch) -> None:
        """The agent is through with this batch, so the partition may have its next."""
        if not self.lease.released and self.positions[batch.partition] <= batch.records[-1].offset:
            raise RuntimeError(f"a batch of {batch.partition} was dropped unfinished")
        del self.in_hand[batch.partition]
        if not self.in_hand:
            self._emptied.set()
        if self._poll and not self._poll.expired():
            self._poll.reschedule(0)

    async def end(self, grace: float) -> None:
        """Let the work in hand finish or be released, and commit."""
        self.lease.release(grace)
        self.task.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace + 1.5):
                while self.in_hand:
                    self._emptied.clear()
                    await self._emptied.wait()
        await self._commit()

    async def _run(self) -> None:
        if not self.partitions:
            return await asyncio.Future()
        await self._locate()
        upkeep = asyncio.create_task(self._keep_up())
        try:
            while not self.lease.released:
                for partition, records in (await self._fetch()).items():
                    await self._hand_over(partition, records)
            await asyncio.Future()
        finally:
            upkeep.cancel()

    async def _locate(self) -> None:
        partitions = list(self.partitions)
        committed = await self._consumer._coordinator.fetch_committed_offsets(partitions)
        starts = await self._consumer.beginning_offsets(partitions)
        self._ends = await self._consumer.end_offsets(partitions)
        for partition in partitions:
            known = committed[partition].offset if partition in committed else -1
            self.committed[partition] = known
            self.positions[partition] = starts[partition] if known < 0 else known
            self._skip_to(partition, starts[partition])

    async def _fetch(self) -> dict[TopicPartition, list[Record]]:
        free = self.partitions - self.in_hand.keys()
        # aiokafka leaves a busy partition out of a request, which therefore must not last long.
        self._consumer._fetcher._fetch_max_wait_ms = 50 if self.in_hand else 500
        self.last_poll = time.monotonic()
        try:
            # `finish` ends this wait early. Records are taken without a pause, so none are lost.
            async with asyncio.timeout(None) as self._poll:
                if not free:  # to aiokafka, no partitions means all of them
                    await asyncio.sleep(10)
                    return {}
                fetched: dict[TopicPartition, list[Record]] = await self._consumer.getmany(
                    *free, timeout_ms=10_000, max_records=MAX_RECORDS
                )
        except TimeoutError:
            return {}
        finally:
            self._poll = None
        if not fetched:  # a quiet moment, in which to step over what ends a transaction
            for partition in free:
                if (self._consumer.highwater(partition) or 0) > self.positions[partition]:
                    await self._move_to(partition, await self._consumer.position(partition))
        return fetched

    async def _move_to(self, partition: TopicPartition, offset: int) -> None:
        if offset > self.positions[partition]:
            # Transactions leave harmless gaps. Retention leaves the other kind.
            starts = await self._consumer.beginning_offsets([partition])
            self._skip_to(partition, min(starts[partition], offset))
        self.positions[partition] = offset

    async def _hand_over(self, partition: TopicPartition, records: list[Record]) -> None:
        await self._move_to(partition, records[0].offset)
        while self._session.in_doubt:
            await asyncio.sleep(0.1)
        batch = self.in_hand[partition] = Batch()
        batch.records, batch.partition, batch.tenure = records, partition, self
        self._ends[partition] = self._consumer.highwater(partition) or 0
        await self._dispatch(batch)

    def _skip_to(self, partition: TopicPartition, start: int) -> None:
        if start > self.positions[partition]:
            self._on_expired(partition, start - self.positions[partition])
            self.positions[partition] = start

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_INTERVAL)
            await self._commit()
            if busy := list(self.in_hand):  # these are not being fetched, so their ends go stale
                with contextlib.suppress(KafkaError, TimeoutError):
                    self._ends.update(await self._consumer.end_offsets(busy))

    async def _commit(self) -> None:
        moved = {it: at for it, at in self.positions.items() if at != self.committed[it]}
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
