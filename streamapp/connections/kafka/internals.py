"""Every use of aiokafka's private parts: what its clients lack, and patches for its faults.

To move the pinned version, read this file against the new source.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import aiokafka.client
import aiokafka.consumer.consumer
import aiokafka.consumer.fetcher
import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.client import AIOKafkaClient
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.consumer.fetcher import Fetcher, FetchError
from aiokafka.errors import BrokerResponseError, KafkaConnectionError, KafkaError, kafka_errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.memory_records import _MemoryRecordsPy

from streamapp.connections.kafka.sifting import Sifter, fewest
from streamapp.connections.kafka.throttle import Throttle, Traffic, throttle_of
from streamapp.connections.kafka.unpacking import HEADER_COST, RecordBatch
from streamapp.records import Headers, Outgoing, Record

_CLOSE_TIMEOUT = 1.0
_CONNECT_TIMEOUT = 5.0
_PREFETCH_BACKOFF = 0.01
"""How long a partition whose records have not been taken yet delays the fetch for the others."""
_PREFETCH_BYTES = 32 * 2**20
_SHORT_WAIT_MS = 50
_MAX_RECORDS = 4000
_RECORD_COST = 300
"""What Python spends on a record, beyond its key, value and headers."""
_TRAFFIC: dict[type, Traffic] = {ProduceRequest: "writes", FetchRequest: "reads"}

_Room: TypeAlias = Callable[[TopicPartition], int]


class InvalidRecordError(BrokerResponseError):  # type: ignore[misc]
    """aiokafka takes this for an unknown error of the broker's."""

    errno, message = 87, "INVALID_RECORD"


class Fetched(NamedTuple):
    """Consecutive records of one partition, and the bytes of memory that they take."""

    partition: TopicPartition
    records: list[Record]
    size: int


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    """aiokafka's consumer, with the controls that it has no public name for."""

    async def commit_with_counts(
        self, offsets: Mapping[TopicPartition, int], finished_beyond: Mapping[TopicPartition, int]
    ) -> None:
        """Each offset's metadata says how many later records have finished, so that lag is true."""
        await self.commit(
            {key: (at, str(finished_beyond.get(key) or "")) for key, at in offsets.items()}
        )

    async def committed_offsets(
        self, partitions: Iterable[TopicPartition], *, with_finished: bool = False
    ) -> dict[TopicPartition, int]:
        """The group's offsets, in one request. A partition without one is left out."""
        found = await self._coordinator.fetch_committed_offsets(list(partitions))
        return {
            partition: offset + (int(count) if with_finished and count and count.isdecimal() else 0)
            for partition, (offset, count) in found.items()
            if offset >= 0
        }

    def positions(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        """`position` without a wait, in which more records could be handed out or revoked."""
        state_of = self._subscription._assigned_state
        return {partition: state_of(partition).position for partition in partitions}

    @property
    def throttle(self) -> Throttle:
        return throttle_of(self._client._client_id, "reads")

    async def take(self, room: _Room, timeout: float) -> Fetched | None:
        """The next records of one partition, or None if there were none within the timeout.

        ``room`` gives the bytes that a partition may have now, which the last record can exceed,
        or zero. Call `wake` when it grows.
        """
        deadline = time.monotonic() + timeout
        self._coordinator.check_errors()
        with self._subscription.fetch_context():
            while not (fetched := self._fetcher.take(room)):
                if (left := deadline - time.monotonic()) <= 0:
                    return None
                waiter = self._fetcher._create_fetch_waiter()
                try:
                    if (await asyncio.wait([waiter], timeout=left))[0]:
                        waiter.result()
                finally:
                    waiter.cancel()
        assert isinstance(fetched, Fetched)
        return fetched

    def wake(self) -> None:
        for waiter in self._fetcher._fetch_waiters:
            self._fetcher._notify(waiter)

    def sift(self, clues: Mapping[TopicPartition, Collection[bytes]]) -> None:
        """Pass over the records that have none of their partition's clues, unless compressed.

        `take` then also returns where it has only passed over some, with no records.
        """
        self._fetcher.clues = {partition: fewest(its) for partition, its in clues.items()}

    def set_fetch_wait(self, milliseconds: int) -> None:
        """How long the broker may hold a request for all partitions while it has no records."""
        self._fetcher.longest_wait_ms = milliseconds

    def raise_background_errors(self) -> None:
        self._coordinator.check_errors()
        fetching = self._fetcher.error_future
        if fetching.done() and not fetching.cancelled():
            fetching.result()

    def bound_heartbeats(self, timeout: float, on_accepted: Callable[[float], None]) -> None:
        """Give each heartbeat, and each attempt to connect, a deadline of its own.

        ``on_accepted`` gets the monotonic time at which an accepted one was sent.
        """
        coordinator, client = self._coordinator, self._client
        send = coordinator._do_heartbeat
        coordinator._do_heartbeat = partial(self._heartbeat, send, timeout, on_accepted)
        client._get_conn = partial(self._connection, client._get_conn)

    async def abandon(self) -> None:
        """Stop, whether or not the broker answers."""
        await close_quietly(self.stop)
        await close_quietly(self._client.close)
        for part in (self._fetcher, self._coordinator):
            for task in vars(part).values() if part else ():
                if isinstance(task, asyncio.Task):
                    task.cancel()  # `stop` does not get this far while the broker is away

    async def _heartbeat(
        self,
        send: Callable[[], Awaitable[bool]],
        timeout: float,
        on_accepted: Callable[[float], None],
    ) -> bool:
        sent, broker = time.monotonic(), self._coordinator.coordinator_id
        try:
            async with asyncio.timeout(timeout):
                accepted = await send()
        except TimeoutError:
            for (node, _), connection in list(self._client._conns.items()):
                if node == broker:
                    connection.close()
            self._coordinator.coordinator_dead()
            return False
        if accepted:
            on_accepted(sent)
        return accepted

    async def _connection(
        self, connect: Callable[..., Awaitable[Any]], *arguments: Any, **options: Any
    ) -> Any:
        """Connections are made one at a time, so a silent broker would hold up all the others."""
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                return await connect(*arguments, **options)
        except TimeoutError:
            self._client.force_metadata_update()
            return None


class Producer(AIOKafkaProducer):  # type: ignore[misc]
    """aiokafka's producer, with a way to stop while the broker is away."""

    async def finds(self, topic: str, partition: int) -> bool:
        """Asks again before it says no, since partitions can be added."""
        if partition not in await self.partitions_for(topic):
            await self.client.force_metadata_update()
        return partition in await self.partitions_for(topic)

    def pack(self, records: Sequence[Outgoing], timestamp: int, limit: int | None) -> Any:
        """A batch of the first records: as many as fit, or as reach ``limit`` bytes."""
        batch = self.create_batch()
        builder, count = batch._builder, 0
        for key, value, headers in records:
            if builder.append(count, timestamp, key, value, list(headers)) is None:
                break
            count += 1
            if limit and builder.size() >= limit:
                break
        batch._relative_offset = count
        return batch

    async def append(self, batch: Any, topic: str, partition: int) -> Any:
        """`send_batch` without its timeout for the wait in line, which a quota can exceed."""
        place = TopicPartition(topic, partition)
        return await (await self._message_accumulator.add_batch(batch, place, math.inf))

    async def abandon(self) -> None:
        """Stop without flushing, which `stop` alone would attempt until the batches expire."""
        accumulator = self._message_accumulator
        accumulator.fail_all(KafkaError("the connection was given up"))
        for batch in chain(accumulator._pending_batches, *accumulator._batches.values()):
            # Nobody may be waiting any more, and asyncio would log an error that goes unread.
            batch.future.exception()
            batch._drain_waiter.exception()
        if sender := self._sender.sender_task:
            sender.cancel()
        await close_quietly(self.stop)
        await close_quietly(self.client.close)


class Admin(AIOKafkaAdminClient):  # type: ignore[misc]
    """aiokafka's admin client, open to any request."""

    async def ask(self, request: Any, broker: int | None = None) -> Any:
        """Send a request that aiokafka has no method for."""
        return await self._send_request(request, broker)


async def close_quietly(close: Callable[[], Awaitable[object]]) -> None:
    """aiokafka's goodbyes can wait for a broker that is gone, or end in its own cancellations."""
    task = asyncio.ensure_future(close())
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait([task], timeout=_CLOSE_TIMEOUT)
    task.cancel()


def apply_patches() -> None:
    kafka_errors.setdefault(InvalidRecordError.errno, InvalidRecordError)
    aiokafka.client.MetadataRequest = _asking_only
    aiokafka.consumer.fetcher.MemoryRecords = _Records
    aiokafka.consumer.consumer.Fetcher = _Fetcher
    AIOKafkaClient.send = _apart(AIOKafkaClient.send)
    AIOKafkaConnection.send = _unless_broken(_within_quota(AIOKafkaConnection.send))
    AIOKafkaConnection._send_sasl_token = _unless_broken(AIOKafkaConnection._send_sasl_token)


def _asking_only(topics: list[str] | None = None) -> MetadataRequest:
    """By default a broker creates a topic that is asked about, with the wrong settings."""
    return MetadataRequest(topics, allow_auto_topic_creation=not topics)


def _unless_broken(send: Callable[..., Any]) -> Callable[..., Any]:
    """Writing to a socket that has just broken is a RuntimeError on uvloop, fatal to aiokafka."""

    def guarded(connection: AIOKafkaConnection, *arguments: Any, **options: Any) -> Any:
        if connection._writer and connection._writer.is_closing():
            connection.close(reason=CloseReason.CONNECTION_BROKEN)
            raise KafkaConnectionError(f"Connection at {connection.host}:{connection.port} broken")
        return send(connection, *arguments, **options)

    return guarded


def _apart(send: Callable[..., Any]) -> Callable[..., Any]:
    """Records get connections of their own, so that no question waits for a quota or a fetch."""

    async def routed(client: AIOKafkaClient, broker: int, request: Any, **options: Any) -> Any:
        if not (traffic := _TRAFFIC.get(type(request))):
            return await send(client, broker, request, **options)
        try:
            return await send(client, broker, request, group=traffic)
        except asyncio.CancelledError:
            # The broker would keep the next request waiting behind the one that we gave up.
            if connection := client._conns.pop((broker, traffic), None):
                connection.close()
            raise

    return routed


def _within_quota(send: Callable[..., Any]) -> Callable[..., Any]:
    """aiokafka overlooks an announced silence, times out in it, and sends the request again."""
    silent_until: WeakKeyDictionary[AIOKafkaConnection, float] = WeakKeyDictionary()

    async def heed(connection: AIOKafkaConnection, traffic: Traffic, reply: Awaitable[Any]) -> Any:
        response = await reply
        if seconds := getattr(response, "throttle_time_ms", 0) / 1000:
            silent_until[connection] = time.monotonic() + seconds
            throttle_of(connection._client_id, traffic).impose(seconds)
        return response

    def patient(connection: AIOKafkaConnection, request: Any, **options: Any) -> Any:
        usual = connection._request_timeout
        connection._request_timeout += max(silent_until.get(connection, 0) - time.monotonic(), 0)
        try:
            reply = send(connection, request, **options)
        finally:
            connection._request_timeout = usual
        return heed(connection, _TRAFFIC.get(type(request), "requests"), reply)

    return patient


class _Fetcher(Fetcher):  # type: ignore[misc]
    """Bounds in bytes what is fetched ahead and what is handed out. aiokafka counts records."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options, prefetch_backoff=_PREFETCH_BACKOFF)
        self.longest_wait_ms: int = self._fetch_max_wait_ms
        self.clues: Mapping[TopicPartition, Collection[bytes]] = {}
        self._set_aside: set[TopicPartition] = set()
        self._last: TopicPartition | None = None

    def take(self, room: _Room) -> Fetched | None:
        if self._subscriptions.reassignment_in_progress:
            return None
        if self._last in self._records and not room(self._last):
            self._records.move_to_end(self._last)  # the others have their turn first
        self._make_way(room)
        for partition, result in list(self._records.items()):
            if not (limit := self._subscriptions.is_assigned(partition) and room(partition)):
                continue
            if isinstance(result, FetchError):
                self._drop(partition)
                result.check_raise()
            current = result.check_assignment(partition)
            if clues := current and self.clues.get(partition):
                result._partition_records._records.sift(clues)
            records, size = _drain(result, limit) if current else ([], 0)
            if not result.has_more():
                self._drop(partition)
            if records or clues:
                self._last = partition
                return Fetched(partition, records, size)
        return None

    def _make_way(self, room: _Room) -> None:
        """Records that nobody can take yet must not fill the buffer. They can be fetched again."""
        self._set_aside = set(filter(self._subscriptions.is_assigned, self._set_aside))
        for partition in list(filter(room, self._set_aside)):
            self._set_aside.remove(partition)
            self._subscriptions.resume(partition)
        for partition in list(self._records):
            if not self._is_full():
                break
            if self._subscriptions.is_assigned(partition) and not room(partition):
                self._set_aside.add(partition)
                self._subscriptions.pause(partition)
                self._drop(partition)

    def _drop(self, partition: TopicPartition) -> None:
        if unread := getattr(self._records.pop(partition), "_partition_records", None):
            unread._records_iterator = None  # a cycle, which would keep its decompressor alive
        self._notify(self._wait_consume_future)

    def _is_full(self) -> bool:
        """The largest does not count: alone over the limit, it would be unpacked over and over."""
        sizes = [
            result._partition_records._records.memory
            for result in self._records.values()
            if not isinstance(result, FetchError) and result.has_more()
        ]
        return bool(sum(sizes) - max(sizes, default=0) > _PREFETCH_BYTES)

    def _get_actions_per_node(self, assignment: Any) -> Any:
        # A request leaves out the partitions whose records wait here, and then must not last long.
        self._fetch_max_wait_ms = self.longest_wait_ms
        if self._records or self._set_aside:
            self._fetch_max_wait_ms = min(self.longest_wait_ms, _SHORT_WAIT_MS)
        fetches, resets, patience, *others = super()._get_actions_per_node(assignment)
        # A request counts as in flight for a moment after its end, and then nothing wakes the loop.
        if len(self._in_flight) > len(self._pending_tasks):
            patience = 0
        return [] if self._is_full() else fetches, resets, patience, *others


class _FetchedRecord(msgspec.Struct, gc=False):
    """aiokafka's own takes four times as long to make, and has more than is needed."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers


def _as_record(source: TopicPartition, raw: Any) -> Record:
    topic, partition = source
    return _FetchedRecord(
        topic, partition, raw.offset, raw.timestamp, raw.key, raw.value, tuple(raw.headers)
    )


def _drain(result: Any, limit: int) -> tuple[list[Record], int]:
    """`FetchResult.getall`, with a limit in bytes."""
    records, size, exhausted = [], 0, False
    result._partition_records._consumer_record = _as_record
    for record in result._partition_records:
        records.append(record)
        size += len(record.key or b"") + len(record.value or b"") + _RECORD_COST
        for name, value in record.headers:
            size += len(name) + len(value or b"") + HEADER_COST
        if size >= limit or len(records) >= _MAX_RECORDS:
            break
    else:
        exhausted = True
    result._update_position()
    if exhausted:
        result._partition_records = None
    return records, size


class _Records(_MemoryRecordsPy):  # type: ignore[misc]
    """One partition's part of a fetch, as our own record batches."""

    _sifter: Sifter | None = None
    _batch: RecordBatch | None = None

    @property
    def memory(self) -> int:
        return len(self._buffer) + (self._batch.memory if self._batch else 0)

    def sift(self, clues: Collection[bytes]) -> None:
        self._sifter = self._sifter or Sifter(self._buffer, clues)

    def next_batch(self) -> Any:
        only = None
        if self._sifter:
            start = self._pos - len(self._next_slice)  # type: ignore[has-type]
            self._pos, only = self._sifter.next_from(start)
            self._cache_next()
        raw = self._next_slice
        if raw[self.MAGIC_OFFSET] < 2:  # the format from before Kafka 0.11
            return super().next_batch()
        self._cache_next()
        self._batch = RecordBatch(raw, only)
        return self._batch
