"""The only code that touches nats-py's private parts.

nats-py logs in, secures the connection and keeps it alive. Messages bypass it in both directions:
its own path costs twice the time, drops messages when a queue fills, and stops reading for good at
a subject or status line that is not plain UTF-8.
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from nats.aio.client import Client
from nats.protocol.parser import Parser

Receiver: TypeAlias = Callable[[bytes, bytes, bytes, bytes], None]
"""Takes a message as it was on the wire: subject, reply subject, body and header block."""


class RawClient(Client):
    """A client that hands over messages undecoded, and says at once when it has ended."""

    def __init__(self, on_end: Callable[[], None]) -> None:
        super().__init__()
        self.receivers: dict[bytes, Receiver] = {}
        """By subscription id."""
        self._on_end = on_end
        self._ps = _MessageParser(self, self.receivers)

    @property
    def greeting(self) -> Mapping[str, Any]:
        """What the server said of itself."""
        return self._server_info

    async def send(self, commands: bytes) -> None:
        """Does nothing once the connection has ended."""
        if self.is_connected:
            await self._send_command(commands)
            await self._flush_pending()

    async def ping(self, answered: asyncio.Future[Any]) -> None:
        """Unlike nats-py's `flush`, whose PING overtakes the messages that it should confirm."""
        await self._send_ping(answered)

    async def _send_ping(self, future: asyncio.Future[Any] | None = None) -> None:
        self._pongs.append(future or asyncio.Future())
        await self.send(b"PING\r\n")

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        # nats-py would first wait to send what it has buffered: for ever, into a black hole.
        self._pending, self._pending_data_size = [], 0
        if writer := getattr(self._transport, "_io_writer", None):
            writer.transport.abort()
        self._on_end()
        await super()._close(status, do_cbs)


class _MessageParser(Parser):
    """Reads the two forms of message, and leaves every other line to nats-py.

    MSG subject id [reply] size
    HMSG subject id [reply] header-size size
    """

    def __init__(self, client: Client, receivers: dict[bytes, Receiver]) -> None:
        super().__init__(client)
        self._receivers = receivers
        self._unread = bytearray()
        self._awaited = 0

    async def parse(self, data: bytes = b"") -> None:
        self._unread += data
        if len(self._unread) < self._awaited:
            return
        data, start, self._awaited = bytes(self._unread), 0, 0
        while (line_end := data.find(b"\r\n", start)) >= 0:
            fields, after_line = data[start:line_end].split(b" "), line_end + 2
            if fields[0] == b"MSG":
                body_start, has_reply = after_line, len(fields) > 4
            elif fields[0] == b"HMSG":
                body_start, has_reply = after_line + int(fields[-2]), len(fields) > 5
            else:
                await super().parse(data[start:after_line])
                start = after_line
                continue
            body_end = after_line + int(fields[-1])
            if body_end + 2 > len(data):
                self._awaited = body_end + 2 - start
                break
            if receiver := self._receivers.get(fields[2]):
                reply = fields[3] if has_reply else b""
                receiver(fields[1], reply, data[body_start:body_end], data[after_line:body_start])
            start = body_end + 2
        del self._unread[:start]
