"""Copies dead letters to ``dlq.subject``, without ever holding up a partition."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence

from streamapp import metrics
from streamapp.connections.nats.connection import Connection
from streamapp.connections.nats.link import NoResponder
from streamapp.connections.nats.publishing import publish
from streamapp.connections.nats.streams import Stream
from streamapp.errors import StreamappError

log = logging.getLogger(__name__)

MAX_WAITING = 10_000
MAX_WAITING_BYTES = 32 * 2**20
_FLUSH_TIMEOUT = 0.7


class Copies:
    """A bounded queue of dead letters on their way to NATS."""

    def __init__(self, pipeline: str, connection: Connection, stream: Stream) -> None:
        self.stream = stream
        self._connection = connection
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._sending = 0
        self._sender: asyncio.Task[None] | None = None
        self._copied = metrics.DEAD_LETTER_COPIES.labels(pipeline)
        self._failed = metrics.DEAD_LETTER_COPY_FAILURES.labels(pipeline)

    def offer(self, entries: Sequence[bytes]) -> None:
        for index, entry in enumerate(entries):
            if len(self._waiting) >= MAX_WAITING or self._waiting_bytes >= MAX_WAITING_BYTES:
                self._give_up(len(entries) - index, "too many copies are waiting")
                break
            self._waiting.append(entry)
            self._waiting_bytes += len(entry)
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())

    async def close(self) -> None:
        if sender := self._sender:
            await asyncio.wait([sender], timeout=_FLUSH_TIMEOUT)
            sender.cancel()
        if unconfirmed := self._sending + len(self._waiting):
            self._give_up(unconfirmed, "NATS did not confirm them before the worker stopped")
        self._sender, self._waiting, self._waiting_bytes, self._sending = None, [], 0, 0

    async def _send_all(self) -> None:
        while self._waiting:
            messages = [(entry, dict[str, str]()) for entry in self._waiting]
            self._waiting, self._waiting_bytes, self._sending = [], 0, len(messages)
            outcomes = await publish(self._connection, self.stream.subject, messages)
            if all(isinstance(outcome, NoResponder) for outcome in outcomes):
                # No check watches this stream, since losing it must not cost readiness.
                with contextlib.suppress(StreamappError):
                    await self.stream.create()
                    outcomes = await publish(self._connection, self.stream.subject, messages)
            errors = [error for error in outcomes if error]
            self._sending = 0
            self._copied.inc(len(messages) - len(errors))
            if errors:
                self._give_up(len(errors), errors[0])

    def _give_up(self, count: int, reason: object) -> None:
        self._failed.inc(count)
        log.warning(
            "%d dead letter(s) are in Kafka but were not copied to %s: %s",
            count,
            self.stream.subject,
            reason,
        )
