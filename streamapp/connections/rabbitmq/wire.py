"""The socket beneath aio-pika. Deliveries are taken off here, and all other frames passed on.

aio-pika's own path for a delivery cannot stop reading when memory is short, costs a task for each
message, and closes the connection on properties that it cannot decode.
"""

import asyncio
import struct
from typing import NamedTuple, cast

from streamapp.connections.causes import why_not_connected
from streamapp.connections.rabbitmq.properties import short_text
from streamapp.redaction import explain

MAX_WAITING = 16 * 1024 * 1024
"""Bytes of deliveries at which reading stops until they are taken."""

_FRAME = struct.Struct(">BHI")  # kind, channel, size; then the payload and one closing byte
_METHOD, _HEADER, _BODY, _HEARTBEAT = 1, 2, 3, 8
_BASIC_DELIVER = struct.pack(">HH", 60, 60)
_CONNECTION_CLOSE = struct.pack(">HH", 10, 50)
_BLOCKED, _UNBLOCKED = struct.pack(">HH", 10, 60), struct.pack(">HH", 10, 61)
_HEARTBEAT_FRAME = _FRAME.pack(_HEARTBEAT, 0, 0) + b"\xce"
_HEARTBEAT_GRACE = 2


class RawDelivery(NamedTuple):
    tag: int
    exchange: str
    routing_key: str
    properties: bytes
    body: bytes


class Wire(asyncio.StreamReaderProtocol):
    """Serves at most one consumer."""

    def __init__(self, heartbeat: int) -> None:
        self._loop = asyncio.get_running_loop()
        self.reader = asyncio.StreamReader()
        super().__init__(self.reader)
        self.lost: asyncio.Future[str] = self._loop.create_future()
        """Gives the reason once this connection is of no more use."""
        self.changed = asyncio.Event()
        """Set when there are deliveries to take, or the connection is lost."""
        self.established = False
        """The handshake is over."""
        self.blocked = ""
        """The alarm for which the broker has stopped reading from this publisher."""
        self._socket: asyncio.Transport | None = None
        self._heartbeat = heartbeat
        self._silent_seconds = 0
        self._unread = b""
        self._waiting: list[RawDelivery] = []
        self._waiting_bytes = 0
        # The delivery being put together: its channel, the frames so far, the body still to come.
        self._channel: int | None = None
        self._frames: list[bytes] = []
        self._remaining = 0

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def take(self) -> list[RawDelivery]:
        deliveries, was_full = self._waiting, self.full
        self._waiting, self._waiting_bytes = [], 0
        self.changed.clear()
        if was_full and self._socket and not self._socket.is_closing():
            self._socket.resume_reading()
        return deliveries

    def lose(self, reason: str) -> None:
        """The first reason stands. The broker will deliver again what was waiting here."""
        if not self.lost.done():
            self.lost.set_result(reason)
        self.take()
        self.changed.set()

    def fail(self, error: Exception) -> None:
        self.lose(explain(error) if self.established else why_not_connected(error))

    def abort(self, reason: str) -> None:
        self.lose(reason)
        if self._socket:
            self._socket.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._socket = cast(asyncio.Transport, transport)
        self._loop.call_later(1, self._count_silence)

    def connection_lost(self, exc: Exception | None) -> None:
        self._socket = None
        if exc:
            self.fail(exc)
        self.lose("the connection was closed")
        super().connection_lost(None)

    def eof_received(self) -> bool:
        self.lose("the connection was closed")
        super().eof_received()
        return False

    def data_received(self, data: bytes) -> None:
        self._silent_seconds = 0
        data, at = self._unread + data, 0
        while len(data) - at >= _FRAME.size:
            kind, channel, size = _FRAME.unpack_from(data, at)
            if kind not in (_METHOD, _HEADER, _BODY, _HEARTBEAT):
                self.abort("the server does not speak AMQP 0-9-1: check the port and the scheme")
                return
            start = at + _FRAME.size
            if (end := start + size) >= len(data):
                break
            if kind == _METHOD and data.startswith(_BASIC_DELIVER, start):
                self._channel, self._frames = channel, [data[start:end]]
            elif channel == self._channel and kind != _METHOD:
                self._add_content(kind, data[start:end])
            else:
                if kind == _METHOD and data.startswith(_CONNECTION_CLOSE, start):
                    self.lose(short_text(data, start + 6)[0])
                elif kind == _METHOD and data.startswith(_BLOCKED, start):
                    self.blocked = short_text(data, start + 4)[0] or "no reason given"
                elif kind == _METHOD and data.startswith(_UNBLOCKED, start):
                    self.blocked = ""
                super().data_received(data[at : end + 1])
            at = end + 1
        self._unread = data[at:]
        if self._waiting:
            self.changed.set()
            if self.full and self._socket:
                self._socket.pause_reading()

    @property
    def full(self) -> bool:
        return self._waiting_bytes >= MAX_WAITING

    def _add_content(self, kind: int, payload: bytes) -> None:
        self._frames.append(payload)
        if kind == _HEADER:
            self._remaining = int.from_bytes(payload[4:12])
        else:
            self._remaining -= len(payload)
        if self._remaining > 0:
            return
        method, header, *pieces = self._frames
        self._channel, self._frames = None, []
        at = 5 + method[4]  # past the consumer tag
        tag = int.from_bytes(method[at : at + 8])
        exchange, at = short_text(method, at + 9)
        routing_key, _ = short_text(method, at)
        if not self.lost.done():
            body = b"".join(pieces)
            self._waiting.append(RawDelivery(tag, exchange, routing_key, header[12:], body))
            self._waiting_bytes += len(header) + len(body)

    def _count_silence(self) -> None:
        """Counts ticks and not time, so that a stall of our own is not blamed on the broker."""
        if not self._socket or self._socket.is_closing():
            return
        if self._heartbeat and not self.full:
            self._silent_seconds += 1
        if self._silent_seconds > self._heartbeat + _HEARTBEAT_GRACE:
            self.abort(f"no heartbeat for {self._silent_seconds - 1} s")
            return
        # aio-pika sees no deliveries, and would take a busy or a paused connection for dead.
        if self.established and not self.lost.done():
            super().data_received(_HEARTBEAT_FRAME)
        self._loop.call_later(1, self._count_silence)
