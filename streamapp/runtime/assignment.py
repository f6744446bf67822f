"""Reads the partitions of one generation of the consumer group, a batch at a time.

One event is one partition's batch, and a partition has at most one batch in flight. That is all
the back-pressure needed: order holds, no queue fills, and a partition that waits blocks no other.
An offset moves only when an agent says so, and so never past an unfinished record.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence, Set

from streamapp.connections.kafka import TopicPartition
from streamapp.connections.kafka.group import GroupConsumer
from streamapp.delivery.rebalance import RevocationScope
from streamapp.records import Record
from streamapp.runtime.offsets import Offsets

MAX_RECORDS = 2000
_COMMIT_INTERVAL = 1.0


class Batch(bytes):
    """Consecutive records of one partition, as the value of one Faust event.

    It is a kind of ``bytes`` because Faust's raw codec passes those on untouched.
    """

    records: Sequence[Record]
    partition: TopicPartition
    assignment: "Assignment"

    def acknowledge(self, last: Record) -> None:
        """Everything up to this record is dealt with, and may be committed."""
        self.assignment.offsets.positions[self.partition] = last.offset + 1


class Assignment:
    """The partitions that this worker owns from one rebalance to the next."""

    def __init__(
        self,
        consumer: GroupConsumer,
        partitions: Set[TopicPartition],
        offsets: Offsets,
        dispatch: Callable[[Batch], Awaitable[None]],
    ) -> None:
        self.scope = RevocationScope()
        self.partitions = partitions
        self.offsets = offsets
        self.in_flight: dict[TopicPartition, Batch] = {}
        self.last_poll = time.monotonic()
        self._consumer = consumer
        self._dispatch = dispatch
        self._poll: asyncio.Timeout | None = None
        self._emptied = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    def finish(self, batch: Batch) -> None:
        """The agent is through with this batch, so the partition may have its next."""
        unfinished = self.offsets.positions[batch.partition] <= batch.records[-1].offset
        if unfinished and not self.scope.revoked:
            raise RuntimeError(f"a batch of {batch.partition} was dropped unfinished")
        del self.in_flight[batch.partition]
        if not self.in_flight:
            self._emptied.set()
        if self._poll and not self._poll.expired():
            self._poll.reschedule(0)

    async def end(self, grace: float) -> None:
        """Give the batches in flight this long to finish, cancel the rest, and commit."""
        self.scope.revoke(grace)
        self.task.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace + 1.5):
                while self.in_flight:
                    self._emptied.clear()
                    await self._emptied.wait()
        await self.offsets.commit()

    async def _run(self) -> None:
        if not self.partitions:
            return await asyncio.Future()
        await self.offsets.load(list(self.partitions))
        committing = asyncio.create_task(self._commit_regularly())
        try:
            while not self.scope.revoked:
                for partition, records in (await self._fetch()).items():
                    await self._hand_over(partition, records)
            await asyncio.Future()
        finally:
            committing.cancel()

    async def _fetch(self) -> dict[TopicPartition, list[Record]]:
        free = self.partitions - self.in_flight.keys()
        # aiokafka leaves a busy partition out of a request, which therefore must not last long.
        self._consumer.set_fetch_wait(50 if self.in_flight else 500)
        self.last_poll = time.monotonic()
        try:
            # `finish` ends this wait early. That loses no record, because aiokafka never awaits
            # between taking records from its buffer and returning them.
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
        if not fetched:  # step over a transaction's closing marker, which would show as lag
            for partition in free:
                if (self._consumer.highwater(partition) or 0) > self.offsets.positions[partition]:
                    await self.offsets.move_to(partition, await self._consumer.position(partition))
        return fetched

    async def _hand_over(self, partition: TopicPartition, records: list[Record]) -> None:
        await self.offsets.move_to(partition, records[0].offset)
        while self._consumer.may_be_evicted:
            await asyncio.sleep(0.1)
        batch = self.in_flight[partition] = Batch()
        batch.records, batch.partition, batch.assignment = records, partition, self
        self.offsets.ends[partition] = self._consumer.highwater(partition) or 0
        await self._dispatch(batch)

    async def _commit_regularly(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_INTERVAL)
            await self.offsets.commit()
            # Busy partitions are not being fetched, so their ends would go stale.
            await self.offsets.refresh_ends(self.in_flight)
