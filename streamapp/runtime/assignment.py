"""Reads the partitions of one generation of the consumer group, a batch at a time.

One event is one partition's batch, and a partition has at most one batch in flight. So order
holds, and no queue fills. The batches share a budget of bytes, but a topic can always have one,
so that a pipeline or a retry that waits blocks no other.
Delivery keeps a batch's slow calls after the batch has ended here. An offset moves only when
delivery says so, and so never past an unfinished record.
"""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence, Set

from streamapp.connections.kafka import TopicPartition
from streamapp.connections.kafka.group import GroupConsumer
from streamapp.delivery.rebalance import RevocationScope
from streamapp.records import Record
from streamapp.runtime.offsets import Offsets

_BUDGET = 32 * 2**20
_BATCH_BYTES = 4 * 2**20
_TOPIC_BYTES = 2**18
"""What a topic may have in flight although others have spent the budget."""
_POLL = 10.0
_COMMIT_INTERVAL = 1.0
_COMMIT_TIMEOUT = 5.0
_BOOKMARK_INTERVAL = 60.0
_PARTING_TIMEOUT = 2.0


class Batch(bytes):
    """Consecutive records of one partition, as the value of one Faust event.

    It is a kind of ``bytes`` because Faust's raw codec passes those on untouched.
    """

    records: Sequence[Record]
    """Empty once it is finished."""
    length: int
    """How many records it came with."""
    size: int
    """The bytes of memory that they take, uncompressed."""
    partition: TopicPartition
    assignment: "Assignment"


class Assignment:
    """The partitions that this worker owns from one rebalance to the next."""

    def __init__(
        self,
        consumer: GroupConsumer,
        partitions: Set[TopicPartition],
        offsets: Offsets,
        dispatch: Callable[[Batch], Awaitable[None]],
        on_error: Callable[[Exception], object],
    ) -> None:
        self.scope = RevocationScope(on_error)
        self.partitions = partitions
        self.offsets = offsets
        self.in_flight: dict[TopicPartition, Batch] = {}
        self.last_poll = time.monotonic()
        self._consumer = consumer
        self._dispatch = dispatch
        self._bytes = 0
        self._batches_of: Counter[str] = Counter()
        self._emptied = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    def finish(self, batch: Batch) -> None:
        """The agent is through with this batch, so the partition may have its next."""
        del self.in_flight[batch.partition]
        batch.records = ()  # an agent keeps its last event until the next
        self._bytes -= batch.size
        self._batches_of[batch.partition.topic] -= 1
        if not self.in_flight:
            self._emptied.set()
        self._consumer.wake()

    async def end(self, grace: float) -> None:
        """Give the batches in flight this long to finish, cancel the rest, and commit."""
        self.scope.revoke(grace)
        self.task.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace + 1.5):
                while self.in_flight:
                    self._emptied.clear()
                    await self._emptied.wait()
                await self.scope.drained()
        parting: list[Awaitable[object]] = [self.offsets.commit(_PARTING_TIMEOUT)]
        if not self._consumer.may_be_evicted:  # or the next owner's bookmarks may be newer
            parting.append(self.offsets.bookmark(_PARTING_TIMEOUT, final=True))
        await asyncio.gather(*parting)

    async def _run(self) -> None:
        if not self.partitions:
            return await asyncio.Future()
        await self.offsets.load(list(self.partitions))
        # A request costs time for each partition, and new records end its wait anyway.
        self._consumer.set_fetch_wait(min(max(5 * len(self.partitions), 500), 5000))
        chores = [asyncio.create_task(job()) for job in (self._commit, self._bookmark)]
        try:
            while not self.scope.revoked:
                self.last_poll = time.monotonic()
                if fetched := await self._consumer.take(self._room, _POLL):
                    await self._hand_over(*fetched)
                    del fetched  # or its records would stay through the next wait
                else:
                    await self._step_over_gaps()
            await asyncio.Future()
        finally:
            for chore in chores:
                chore.cancel()

    def _room(self, partition: TopicPartition) -> int:
        """Batches shrink as the budget runs out."""
        if partition in self.in_flight or partition not in self.offsets.positions:
            return 0
        least = 0 if self._batches_of[partition.topic] else _TOPIC_BYTES
        return max(min((_BUDGET - self._bytes) // 4, _BATCH_BYTES), least)

    async def _step_over_gaps(self) -> None:
        """A transaction's closing marker would show as lag."""
        for partition in self.partitions - self.in_flight.keys():
            if (self._consumer.highwater(partition) or 0) > self.offsets.positions[partition]:
                await self.offsets.move_to(partition, await self._consumer.position(partition))

    async def _hand_over(self, partition: TopicPartition, records: list[Record], size: int) -> None:
        await self.offsets.move_to(partition, records[0].offset)
        self.offsets.read_to[partition] = records[-1].offset + 1
        while self._consumer.may_be_evicted:
            await asyncio.sleep(0.1)
        batch = self.in_flight[partition] = Batch()
        batch.records, batch.length, batch.size = records, len(records), size
        batch.partition, batch.assignment = partition, self
        self._bytes += size
        self._batches_of[partition.topic] += 1
        self.offsets.ends[partition] = self._consumer.highwater(partition) or 0
        await self._dispatch(batch)

    async def _commit(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_INTERVAL)
            await self.offsets.commit(_COMMIT_TIMEOUT)
            # A busy topic's partitions may not be fetched, so their ends would go stale.
            if busy := {partition.topic for partition in self.in_flight}:
                await self.offsets.refresh_ends(
                    partition for partition in self.partitions if partition.topic in busy
                )

    async def _bookmark(self) -> None:
        """At once too, since the last owner's bookmarks say that reading ended there."""
        while True:
            saved = await self.offsets.bookmark(_BOOKMARK_INTERVAL)
            await asyncio.sleep(_BOOKMARK_INTERVAL if saved else _COMMIT_INTERVAL)
