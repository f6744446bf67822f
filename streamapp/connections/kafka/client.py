"""Kafka clients, and a writer that returns only what Kafka has confirmed."""

import asyncio
import contextlib
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence, Set
from typing import Any

from aiokafka.errors import (
    CorruptRecordException,
    GroupAuthorizationFailedError,
    KafkaConnectionError,
    KafkaError,
    MessageSizeTooLargeError,
    NodeNotReadyError,
    RecordListTooLargeError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
)
from aiokafka.protocol.metadata import MetadataRequest

from streamapp import clock
from streamapp.connections.kafka.diagnosis import diagnose
from streamapp.connections.kafka.internals import (
    Admin,
    Consumer,
    InvalidRecordError,
    Producer,
    apply_patches,
    close_quietly,
)
from streamapp.connections.kafka.sharing import SharedRequest
from streamapp.connections.kafka.throttle import throttle_of
from streamapp.dependency import Dependency
from streamapp.errors import DependencyDown
from streamapp.records import MAX_RECORD, Outgoing
from streamapp.redaction import explain
from streamapp.settings.model import KafkaSettings

TIMEOUT = 10.0
"""For one request, or one confirmed write."""
FETCH_BYTES = 8 * 2**20
_THROTTLED_BATCH = 2**15
"""A quota's silence grows with the request, and keeps this worker's other writes waiting too."""
_TOO_LARGE = MessageSizeTooLargeError, RecordListTooLargeError
_REJECTIONS = (*_TOO_LARGE, InvalidRecordError, CorruptRecordException)

apply_patches()


class PartlyWritten(DependencyDown):
    """A write has failed after Kafka had confirmed this many of its records, perhaps none."""

    def __init__(self, reason: str, confirmed: int) -> None:
        super().__init__("kafka", reason)
        self.confirmed = confirmed


class Rejected(PartlyWritten):
    """The broker is well, and has refused a batch for what is in it."""

    def __init__(self, error: Exception, confirmed: int) -> None:
        super().__init__(explain(error), confirmed)
        self.too_large = isinstance(error, _TOO_LARGE)


class Kafka(Dependency):
    """The cluster as one process uses it: a shared producer, and short-lived other clients."""

    name = "kafka"

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self.sent: Counter[str] = Counter()
        """Confirmed records by topic."""
        self._producer: Producer | None = None
        self._connecting = asyncio.Lock()
        self._closing: set[asyncio.Task[None]] = set()
        self._tls = settings.tls.context()
        self._throttle = throttle_of(settings.prefix, "writes")
        self._counts = SharedRequest(self._count_partitions)

    def client_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {
            "bootstrap_servers": self.settings.brokers,
            "client_id": self.settings.prefix,
            "request_timeout_ms": int(TIMEOUT * 1000),
            "ssl_context": self._tls,
            "security_protocol": "SSL" if self._tls else "PLAINTEXT",
        }
        if sasl := self.settings.sasl:
            options.update(
                security_protocol=f"SASL_{options['security_protocol']}",
                sasl_mechanism=sasl.mechanism,
                sasl_plain_username=sasl.username,
                sasl_plain_password=sasl.password.get_secret_value(),
            )
        return options

    async def write(self, topic: str, partition: int, records: Sequence[Outgoing]) -> int:
        """Append records in order, and return the last one's offset once all are confirmed.

        Under a quota it takes as long as that needs. After `PartlyWritten`, more of them may have
        been written than were confirmed.
        """
        offset, count = -1, 0
        try:
            async with self._producing() as producer:
                async with asyncio.timeout(TIMEOUT):
                    if not await producer.finds(topic, partition):
                        raise DependencyDown("kafka", f"{topic} has no partition {partition}")
                now = int(clock.now() * 1000)
                # One batch at a time: a later one must not land ahead of one that failed.
                while count < len(records):
                    limit = _THROTTLED_BATCH if self._throttle.recent else None
                    batch = producer.pack(records[count:], now, limit)
                    async with self._throttle.timeout(TIMEOUT):
                        asked = time.time()
                        try:
                            confirmed = await producer.append(batch, topic, partition)
                        except _REJECTIONS as error:
                            raise Rejected(error, count) from None
                    offset = confirmed.offset + batch.record_count() - 1
                    count += batch.record_count()
                    if confirmed.timestamp > 0:  # the broker stamps this topic's records itself
                        clock.learn(confirmed.timestamp / 1000, asked)
        except Rejected:
            raise
        except DependencyDown as down:
            raise PartlyWritten(down.reason, count) from None
        finally:
            self.sent[topic] += count
        return offset

    async def check(self) -> None:
        await self.partition_counts([])

    async def partition_counts(self, topics: Collection[str]) -> dict[str, int]:
        """Zero for a topic that is not there, and nothing for one in any other trouble."""
        counts = await self._counts.ask(topics)
        return {topic: counts[topic] for topic in topics if topic in counts}

    async def until_known(self, topic: str) -> None:
        """Brokers hear of a new topic after the controller: seconds after, if they are busy."""
        deadline = time.monotonic() + TIMEOUT
        while not (await self.partition_counts([topic])).get(topic):
            if time.monotonic() > deadline:
                raise DependencyDown(self.name, f"the topic {topic} is not there yet")
            await asyncio.sleep(0.2)

    async def _count_partitions(self, topics: Set[str]) -> dict[str, int]:
        response = await self.ask(MetadataRequest(list(topics), allow_auto_topic_creation=False))
        return {
            name: len(partitions)
            for code, name, *_, partitions in response.topics
            if code in (0, UnknownTopicOrPartitionError.errno)
        }

    async def ask(self, request: Any) -> Any:
        """Any one broker's answer, over a connection that stays open."""
        async with self._producing() as producer:
            client = producer.client
            brokers = [broker.nodeId for broker in client.cluster.brokers()]
            for broker in random.sample(brokers, len(brokers)):
                # The others can answer as well, and aiokafka gives each the usual timeout.
                with contextlib.suppress(KafkaError):
                    return await client.send(broker, request)
            raise ConnectionError("no broker answers")

    @contextlib.asynccontextmanager
    async def consumer(
        self, *, patient: bool = False, group: bool = False
    ) -> AsyncIterator[Consumer]:
        """A consumer that joins no group. Failures within the block become `DependencyDown`.

        A patient one costs less while it waits for records, and answers questions slowly. With
        ``group`` it can see the workers' committed offsets.
        """
        consumer = Consumer(
            **self.client_options(),
            group_id=self.settings.prefix if group else None,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_wait_ms=2000 if patient else 20,
            fetch_max_bytes=FETCH_BYTES,
        )
        async with self._session(consumer.start, consumer.stop):
            yield consumer

    @contextlib.asynccontextmanager
    async def admin(self) -> AsyncIterator[Admin]:
        """Failures within the block become `DependencyDown`."""
        admin = Admin(**self.client_options())
        async with self._session(admin.start, admin.close):
            yield admin

    @contextlib.asynccontextmanager
    async def as_outage(self, group: str = "") -> AsyncIterator[None]:
        """Failures within the block become `DependencyDown`, with their real reason."""
        try:
            yield
        except TimeoutError:
            raise DependencyDown(self.name, f"no answer within {TIMEOUT:.0f} s") from None
        except (KafkaConnectionError, NodeNotReadyError, ConnectionError) as error:
            reason = await diagnose(self.client_options()) or explain(error)
            raise DependencyDown(self.name, reason) from None
        except GroupAuthorizationFailedError:
            reason = f"this user lacks Read on the group {group or self.settings.prefix}"
            raise DependencyDown(self.name, reason) from None
        except TopicAuthorizationFailedError as error:
            reason = f"this user is denied a topic, which `streamapp check` names: {explain(error)}"
            raise DependencyDown(self.name, reason) from None
        except KafkaError as error:
            raise DependencyDown(self.name, explain(error)) from None

    async def close(self) -> None:
        self._discard(self._producer)
        await asyncio.gather(*self._closing)

    @contextlib.asynccontextmanager
    async def _session(
        self, start: Callable[[], Awaitable[None]], stop: Callable[[], Awaitable[None]]
    ) -> AsyncIterator[None]:
        try:
            async with self.as_outage():
                async with asyncio.timeout(TIMEOUT):
                    await start()
                yield
        finally:
            await close_quietly(stop)

    @contextlib.asynccontextmanager
    async def _producing(self) -> AsyncIterator[Producer]:
        async with self.as_outage():
            producer = self._producer or await self._connect()
            try:
                yield producer
            except (TimeoutError, KafkaError, ConnectionError):
                # A failed producer may be stuck, or still hold batches: start afresh.
                self._discard(producer)
                raise

    async def _connect(self) -> Producer:
        async with asyncio.timeout(TIMEOUT), self._connecting:
            if self._producer is None:
                # Not idempotent: aiokafka's idempotent producer can hang or fail for good after
                # an outage, and a record written twice is recognised by its origin anyway.
                producer = Producer(**self.client_options(), acks="all", max_batch_size=MAX_RECORD)
                try:
                    await producer.start()
                except BaseException:
                    await producer.abandon()
                    raise
                self._producer = producer
            return self._producer

    def _discard(self, producer: Producer | None) -> None:
        if producer is not None and producer is self._producer:
            self._producer = None
            task = asyncio.create_task(producer.abandon())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)
