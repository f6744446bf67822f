"""Takes the place of Faust's consumer, which can commit past records that it has dropped."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Set
from typing import Any

import mode
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from faust.types import TP
from faust.types.tuples import ConsumerMessage

from streamapp.connections.kafka import TIMEOUT, Kafka, close_quietly
from streamapp.errors import DependencyDown
from streamapp.runtime.session import Session
from streamapp.runtime.tenure import Batch, Tenure

log = logging.getLogger(__name__)

REBALANCE_GRACE = 5.0
"""How long a call in progress may keep the whole group waiting."""


class BatchConsumer(mode.Service, ConsumerRebalanceListener):  # type: ignore[misc]
    """The worker's membership of the group. After any surprise it joins again from scratch."""

    def __init__(self, app: Any, kafka: Kafka) -> None:
        super().__init__(loop=app.loop, beacon=app.beacon)
        self.tenure: Tenure | None = None
        self.problem: str | None = "joining the consumer group"
        self.on_assigned: list[Callable[[Tenure], None]] = []
        self.on_expired: list[Callable[[TopicPartition, int], None]] = []
        self._app = app
        self._kafka = kafka
        self._consumer: AIOKafkaConsumer | None = None
        self._topics: asyncio.Future[list[str]] = app.loop.create_future()
        self._leaving = False
        self._seeking_since = time.monotonic()
        self._unacked_messages: set[ConsumerMessage] = set()

    @property
    def idle_for(self) -> float:
        """Seconds since it last asked Kafka for records, unless it has none to ask for."""
        if self.tenure is None:
            return time.monotonic() - self._seeking_since
        return time.monotonic() - self.tenure.last_poll if self.tenure.partitions else 0.0

    async def run(self) -> None:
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

    async def leave(self, grace: float) -> None:
        """Finish or release the work in hand, commit, and tell the group."""
        self._leaving = True
        await self._quit(grace)

    async def _take_part(self, topics: list[str]) -> None:
        session = self._kafka.settings.session_timeout
        rebalance = session + 2 * REBALANCE_GRACE
        # A join is answered only when the rebalance is over.
        options = self._kafka.client_options() | {"request_timeout_ms": int((rebalance + 2) * 1000)}
        consumer = self._consumer = AIOKafkaConsumer(
            **options,
            group_id=self._kafka.settings.prefix,
            partition_assignment_strategy=[self._app.assignor],
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            session_timeout_ms=int(session * 1000),
            heartbeat_interval_ms=int(min(session / 3, 1) * 1000),
            rebalance_timeout_ms=int(rebalance * 1000),
            max_poll_interval_ms=2**31 - 1,  # a hold may last for days
            metadata_max_age_ms=30_000,
            fetch_max_wait_ms=50,
            fetch_max_bytes=8 * 2**20,
            consumer_timeout_ms=1000,
        )
        async with asyncio.timeout(TIMEOUT):
            await consumer.start()
        consumer._fetcher._prefetch_backoff = 0.01  # how long one busy partition delays the others
        self._session = Session(consumer, session)
        consumer.subscribe(topics, listener=self)
        while True:
            await asyncio.sleep(0.5)
            consumer._coordinator.check_errors()
            for task in (consumer._fetcher.error_future, self.tenure and self.tenure.task):
                if task and task.done() and not task.cancelled():
                    task.result()

    async def _quit(self, grace: float) -> None:
        await self._end_tenure(grace)
        consumer, self._consumer = self._consumer, None
        if consumer:
            await close_quietly(consumer.stop)
            await close_quietly(consumer._client.close)
            for part in (consumer._fetcher, consumer._coordinator):
                for task in vars(part).values() if part else ():
                    if isinstance(task, asyncio.Task):
                        task.cancel()  # `stop` does not get this far while the broker is away

    async def _end_tenure(self, grace: float) -> None:
        if tenure := self.tenure:
            await tenure.end(grace)
            if self.tenure is tenure:
                self.tenure, self._seeking_since = None, time.monotonic()

    async def on_partitions_revoked(self, revoked: Set[TopicPartition]) -> None:
        self._app.on_rebalance_start()
        await self._end_tenure(REBALANCE_GRACE)

    async def on_partitions_assigned(self, assigned: Set[TopicPartition]) -> None:
        if self._leaving or self._consumer is None:
            return
        await self._end_tenure(0)
        await self._app.topics.on_partitions_assigned({TP(*it) for it in assigned})
        self._app.on_rebalance_return()
        self._app.on_rebalance_end()
        self._session.joined()
        self.tenure = Tenure(self._consumer, self._session, assigned, self._dispatch, self._expired)
        self.problem = None
        for listener in self.on_assigned:
            listener(self.tenure)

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

    def _expired(self, partition: TopicPartition, count: int) -> None:
        for listener in self.on_expired:
            listener(partition, count)

    # What Faust's conductor and streams call.

    async def subscribe(self, topics: Iterable[str]) -> None:
        if not self._topics.done():
            self._topics.set_result(list(topics))

    def ack(self, message: ConsumerMessage) -> bool:
        batch = message.value
        assert isinstance(batch, Batch)
        message.acked = True
        self._unacked_messages.discard(message)
        batch.tenure.finish(batch)
        return True

    @property
    def unacked(self) -> set[ConsumerMessage]:
        return self._unacked_messages

    def on_buffer_full(self, partition: TP) -> None:
        """Cannot happen: a queue holds at most one event for each partition."""

    on_buffer_drop = on_buffer_full

    async def on_task_error(self, error: Exception) -> None:
        self._app.fail(error)
