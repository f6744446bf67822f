"""Asks a consumer for messages, one pull at a time."""

import asyncio
import itertools
from typing import Any

import msgspec

from streamapp.bridges.nats.buffer import PLENTY, Pace
from streamapp.bridges.nats.deliveries import Deliveries
from streamapp.connections.nats.jetstream import SECOND
from streamapp.connections.nats.link import Link, down, new_inbox

BATCH = 2000
BATCH_BYTES = 4 * 2**20
EXPIRY = 0.5
"""Short, since stopping waits for the open pull."""
_GRACE = 1.5
_LULL = 0.01

# An empty stream or a filled pull. Any other status is a failure.
_ORDINARY = ("404", "408", "409 Batch Completed")
_NO_ROOM = "409 Message Size Exceeds MaxBytes"


class Puller:
    """Subscribe `receive` to `inbox`, then call `pull`."""

    def __init__(self, link: Link, subject: str, deliveries: Deliveries) -> None:
        self._link = link
        self._subject = subject
        self._deliveries = deliveries
        self._prefix = new_inbox()
        self.inbox = f"{self._prefix}.*"
        self._numbers = itertools.count()
        self._reply = b""
        self._asked = self._wanted = self._size = 0
        self._ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._large_next = False
        self._pace = Pace()

    @property
    def has_room(self) -> bool:
        held = self._deliveries
        return (
            len(held.waiting) < BATCH // 2 and held.waiting_bytes < BATCH_BYTES and not held.stalled
        )

    async def pull(self) -> bool:
        """Take what there is, or wait for the next. False if JetStream never ended the pull."""
        limits = self._deliveries.config
        expires = _within(int(EXPIRY * SECOND), limits.max_expires)
        request = {"batch": 1, "expires": expires, "no_wait": True}
        if not self._large_next:
            request["batch"] = _within(BATCH, limits.max_batch)
            request["max_bytes"] = _within(BATCH_BYTES, limits.max_bytes)
        reply = f"{self._prefix}.{next(self._numbers)}"
        self._reply, self._size = reply.encode(), 0
        self._asked = self._wanted = request["batch"]
        self._ended = asyncio.get_running_loop().create_future()
        await self._link.tell([self._subject], msgspec.json.encode(request), reply)

        await self._until_over()
        self._link.require_open()
        if not self._ended.done():
            return self._wanted < self._asked
        status = self._ended.result()
        # A message above the byte limit fits no pull that has one, so it is fetched alone.
        self._large_next = status == _NO_ROOM and self._wanted == self._asked
        if status and not status.startswith((*_ORDINARY, _NO_ROOM)):
            raise down(f"JetStream answered a pull with {status if status[3:] else 'no responder'}")
        return True

    async def linger(self) -> None:
        """Let a steady stream gather. Not if a limit ended the pull, and more may be waiting."""
        pause = self._pace.pause_after(self._asked - self._wanted, self._size)
        drained = self._ended.done() and self._ended.result().startswith("408")
        if pause and drained and not 0 <= self._deliveries.config.max_ack_pending < PLENTY:
            await asyncio.sleep(pause)

    async def _until_over(self) -> None:
        """NATS may drop a pull without a word, if a message arrives just as it expires."""
        ends: list[asyncio.Future[Any]] = [self._ended, self._link.lost]

        async def ends_within(seconds: float) -> bool:
            done, _ = await asyncio.wait(ends, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            return bool(done)

        wanted = self._wanted
        if await ends_within(EXPIRY):
            return
        if self._wanted == wanted:
            await ends_within(_GRACE)
            return
        while self._wanted < wanted:  # its last messages may still be on their way
            wanted = self._wanted
            if await ends_within(_LULL):
                return

    def receive(self, subject: bytes, reply: bytes, body: bytes, block: bytes) -> None:
        # Only a stored message can be acknowledged. Headers and body prove nothing: users set them.
        if reply.startswith(b"$JS.ACK."):
            self._deliveries.receive(subject, reply, body, block)
            self._size += len(body)
            self._wanted -= 1
            if not self._wanted and not self._ended.done():
                self._ended.set_result("")
        elif subject == self._reply and block and not self._ended.done():
            line = block.partition(b"\r\n")[0].removeprefix(b"NATS/1.0")
            self._ended.set_result(line.decode(errors="replace").strip())


def _within(wanted: int, limit: int) -> int:
    return min(wanted, limit) if limit > 0 else wanted
