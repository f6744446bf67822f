"""Corrections to aiokafka, which has no setting for any of them."""

from collections.abc import Callable, Iterator
from typing import Any

import aiokafka.client
import aiokafka.consumer.fetcher
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import _MemoryRecordsPy


def apply() -> None:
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

    def next_batch(self) -> "_Batch":
        raw = self._next_slice
        return _Batch(super().next_batch(), raw)


class _Batch:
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
