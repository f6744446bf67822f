"""Takes the place of Faust's consumer, which can commit past records that it has dropped."""

import asyncio
import logging
import time
from collections.abc import Iterable, Set
from typing import Any, Protocol

import mode
from faust.types import TP
from faust.types.tuples import ConsumerMessage

from streamapp.connections.kafka import ConsumerRebalanceListener, Kafka, TopicPartition
from streamapp.connections.kafka.group import REBALANCE_GRACE, GroupConsumer
from streamapp.errors import DependencyDown
from streamapp.runtime.assignment import Assignment, Batch
from streamapp.runtime.bookmarks import Bookmarks
from streamapp.runtime.commits import CommitHealth
from streamapp.runtime.expiry import Expiry
from streamapp.runtime.offsets import Offsets

log = logging.getLogger(__name__)


class Listener(Protocol):
    """Hears of each new assignment, and of records that expired unread."""

    def on_assigned(self, assignment: Assignment) -> None: ...

    def on_expired(self, expiry: Expiry) -> None: ...


class BatchConsumer(mode.Service, ConsumerRebalanceListener):  # type: ignore[misc]
    """The worker's membership of the group. After any error it joins again with a new client."""

    def __init__(self, app: Any, kafka: Kafka) -> None:
        super().__init__(loop=app.loop, beacon=app.beacon)
        self.assignment: Assignment | None = None
        self.problem: str | None = "joining the consumer group"
        self.commits = CommitHealth()
        self._app = app
        self._kafka = kafka
        self._consumer: GroupConsumer | None = None
        self._topics: asyncio.Future[list[str]] = app.loop.create_future()
        self._leaving = False
        self._seeking_since = time.monotonic()
        self._unacked_messages: set[ConsumerMessage] = set()

    @property
    def idle_for(self) -> float:
        """Seconds since it last asked Kafka for records, unless it has none to ask for."""
        if self.assignment is None:
            return time.monotonic() - self._seeking_since
        return time.monotonic() - self.assignment.last_poll if self.assignment.partitions else 0.0

    async def run(self, listener: Listener, bookmarks: Bookmarks) -> None:
        self._listener, self._bookmarks = listener, bookmarks
        topics = await self._topics
        self._app.flow_control.resume()
        while True:
            try:
                async with self._kafka.as_outage():
                    await self._take_part(topics)
            except DependencyDown as down:
                if self.problem != down.reason:
                    log.warning("Joining the consumer group again: %s", down.reason)
                self.problem = down.reason
            await self._quit(REBALANCE_GRACE)
            await asyncio.sleep(1)

    def revoke(self, grace: float) -> None:
        """Start no new work, and cancel what has not finished within the grace period."""
        if self.assignment:
            self.assignment.scope.revoke(grace)

    async def leave(self, grace: float) -> None:
        """Finish or cancel the batches in flight, commit, and tell the group."""
        self._leaving = True
        await self._quit(grace)

    async def _take_part(self, topics: list[str]) -> None:
        consumer = self._consumer = GroupConsumer(self._kafka, self._app.assignor)
        await consumer.connect()
        consumer.subscribe(topics, listener=self)
        while True:
            await asyncio.sleep(0.5)
            consumer.raise_background_errors()
            fetching = self.assignment and self.assignment.task
            if fetching and fetching.done() and not fetching.cancelled():
                fetching.result()

    async def _quit(self, grace: float) -> None:
        await self._end_assignment(grace)
        consumer, self._consumer = self._consumer, None
        if consumer:
            await consumer.abandon()

    async def _end_assignment(self, grace: float) -> None:
        if assignment := self.assignment:
            await assignment.end(grace)
            if self.assignment is assignment:
                self.assignment, self._seeking_since = None, time.monotonic()

    async def on_partitions_revoked(self, revoked: Set[TopicPartition]) -> None:
        self._app.on_rebalance_start()
        await self._end_assignment(REBALANCE_GRACE)

    async def on_partitions_assigned(self, assigned: Set[TopicPartition]) -> None:
        if self._leaving or self._consumer is None:
            return
        await self._end_assignment(0)
        await self._app.topics.on_partitions_assigned({TP(*partition) for partition in assigned})
        self._app.on_rebalance_return()
        self._app.on_rebalance_end()
        self._consumer.renew_session(time.monotonic())
        offsets = Offsets(self._consumer, self.commits, self._bookmarks, self._listener.on_expired)
        self.assignment = Assignment(
            self._consumer, assigned, offsets, self._dispatch, self._app.fail
        )
        self.problem = None
        self._listener.on_assigned(self.assignment)

    async def _dispatch(self, batch: Batch) -> None:
        last, partition = batch.records[-1], TP(*batch.partition)
        message = ConsumerMessage(
            *partition,
            last.offset,
            last.timestamp / 1000,
            timestamp_type=0,
            headers=None,
            key=None,
            value=batch,
            checksum=None,
            tp=partition,
            generation_id=self._app.consumer_generation_id,
        )
        await self._app.topics.on_message(message)

    # What Faust's conductor and streams call.

    async def subscribe(self, topics: Iterable[str]) -> None:
        topics = list(topics)
        self._app.refuse_foreign_topics(topics)
        if not self._topics.done():
            self._topics.set_result(topics)

    def ack(self, message: ConsumerMessage) -> bool:
        batch = message.value
        assert isinstance(batch, Batch)
        message.acked = True
        self._unacked_messages.discard(message)
        batch.assignment.finish(batch)
        return True

    @property
    def unacked(self) -> set[ConsumerMessage]:
        return self._unacked_messages

    def on_buffer_full(self, partition: TP) -> None:
        """Cannot happen: a queue holds at most one event for each partition."""

    on_buffer_drop = on_buffer_full

    async def on_task_error(self, error: Exception) -> None:
        self._app.fail(error)
