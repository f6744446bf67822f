"""The only code that touches nats-py's private parts."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeAlias

from nats.aio.client import PING_PROTO, Client

Receiver: TypeAlias = Callable[[bytes, bytes, bytes, bytes | None], None]
"""Takes a message as it was on the wire: subject, reply subject, body and header block."""


class RawClient(Client):
    """A client that hands over messages undecoded, and says at once when it has ended."""

    def __init__(self, on_end: Callable[[], None]) -> None:
        super().__init__()
        self._on_end = on_end
        self._receivers: dict[int, Receiver] = {}

    async def listen(self, subject: str, receiver: Receiver, queue: str = "") -> int:
        """Subscribe, and return the number that `forget` takes."""
        self._sid += 1
        self._receivers[sid := self._sid] = receiver
        await self._send(f"SUB {subject} {queue} {sid}\r\n".encode())
        return sid

    async def unsubscribe(self, sid: int) -> None:
        """Messages that are already on their way still reach the receiver."""
        await self._send(b"UNSUB %d\r\n" % sid)

    def forget(self, sid: int) -> None:
        del self._receivers[sid]

    async def ping(self, answered: asyncio.Future[Any]) -> None:
        """Unlike nats-py's `flush`, whose PING overtakes the messages that it should confirm."""
        self._pongs.append(answered)
        await self._send(PING_PROTO)

    async def _send(self, command: bytes) -> None:
        await self._send_command(command)
        await self._flush_pending()

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes | None
    ) -> None:
        # nats-py would queue the message, drop it if the queue is full, and stop reading for good
        # at a subject or status line that is not UTF-8.
        if receiver := self._receivers.get(sid):
            receiver(subject, reply, data, headers)

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        # nats-py would first wait to send what it has buffered: for ever, into a black hole.
        self._pending, self._pending_data_size = [], 0
        if writer := getattr(self._transport, "_io_writer", None):
            writer.transport.abort()
        self._on_end()
        await super()._close(status, do_cbs)
