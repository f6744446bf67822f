"""Every use of aiokafka's private parts: what its clients lack, and patches for its faults.

To move the pinned version, read this file against the new source.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import Any

import aiokafka.client
import aiokafka.consumer.fetcher
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.errors import KafkaConnectionError, KafkaError
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import _MemoryRecordsPy

_CLOSE_TIMEOUT = 1.0
_CONNECT_TIMEOUT = 5.0
_PREFETCH_BACKOFF = 0.01
"""How long a partition whose records have not been taken yet delays the fetch for the others."""


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    """aiokafka's consumer, with the controls that it has no public name for."""

    async def committed_offsets(
        self, partitions: Iterable[TopicPartition]
    ) -> dict[TopicPartition, int]:
        """The group's offsets, in one request. A partition without one is left out."""
        found = await self._coordinator.fetch_committed_offsets(list(partitions))
        return {
            partition: commit.offset for partition, commit in found.items() if commit.offset >= 0
        }

    def set_fetch_wait(self, milliseconds: int) -> None:
        """How long the broker may hold the next fetch requests while it has no records."""
        self._fetcher._fetch_max_wait_ms = milliseconds
        self._fetcher._prefetch_backoff = _PREFETCH_BACKOFF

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

    async def abandon(self) -> None:
        """Stop without flushing, which `stop` alone would attempt until the batches expire."""
        self._message_accumulator.fail_all(KafkaError("the connection was given up"))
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
    aiokafka.client.MetadataRequest = _asking_only
    aiokafka.consumer.fetcher.MemoryRecords = _Records
    AIOKafkaConnection.send = _unless_broken(AIOKafkaConnection.send)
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


class _Records(_MemoryRecordsPy):  # type: ignore[misc]
    """Kafka accepts a header whose name is not UTF-8, and aiokafka could never read past it."""

    def next_batch(self) -> "_LenientBatch":
        raw = self._next_slice
        return _LenientBatch(super().next_batch(), raw)


class _LenientBatch:
    def __init__(self, batch: Any, raw: memoryview) -> None:
        self._batch = batch
        self._raw = raw

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __next__(self) -> Any:
        return next(self._batch)

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from self._batch
        except UnicodeDecodeError:
            # From the start again: the fetcher skips the offsets that it has had.
            slow = _DefaultRecordBatchPy(self._raw)
            slow._maybe_uncompress()
            slow._buffer = _Lenient(slow._buffer)
            yield from slow


class _Lenient(bytes):
    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _Lenient(found) if isinstance(index, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "backslashreplace") -> str:
        return super().decode(encoding, errors)
