"""The bridge from core NATS, which stores nothing and redelivers nothing."""

import asyncio
import itertools
import logging
import secrets
import time

from streamapp import metrics
from streamapp.bridges.base import InputProducer
from streamapp.bridges.nats.base import NatsBridge, first_of
from streamapp.bridges.nats.buffer import Pace, WriteBuffer
from streamapp.connections.nats.headers import read_headers
from streamapp.connections.nats.link import Denied, Link
from streamapp.connections.nats.subjects import require_subject
from streamapp.dependency import Finding
from streamapp.records import VERSION, Envelope
from streamapp.settings.model import NatsSettings
from streamapp.settings.plans import Plan

log = logging.getLogger(__name__)

MAX_WAITING = 20_000
MAX_WAITING_BYTES = 32 * 2**20
_REPORT_INTERVAL = 10.0


class CoreBridge(NatsBridge):
    """Subscribes in a queue group, on every worker."""

    exclusive = False

    def __init__(self, plan: Plan, nats: NatsSettings) -> None:
        super().__init__(plan, nats)
        require_subject(self._consumer, f"pipelines.{plan.name}.consumer")
        self._buffer = WriteBuffer()
        self._origin = f"nats:{secrets.token_hex(8)}"
        self._numbers = itertools.count(1)
        self._subscribed: Link | None = None
        self._dropped = metrics.BRIDGE_DROPPED.labels(plan.name)
        self._unreported = 0
        self._next_report: asyncio.TimerHandle | None = None

    async def check(self) -> None:
        await (await self._connection.link()).ping()
        if isinstance(self._failure, Denied):
            raise self._failure.with_traceback(None)

    async def survey(self) -> list[Finding]:
        resource = f"NATS subject {self._subject}"
        if loops := self._loops():
            return loops
        # Joining the group would take messages from it, so that is only the second question.
        if await self._may_subscribe("") or await self._may_subscribe(self._consumer):
            return [Finding(resource, "ok", f"core NATS, queue group {self._consumer}")]
        return [Finding(resource, "wrong", "this user may not subscribe to it: allow that")]

    async def run(self, producer: InputProducer, stop: asyncio.Event) -> None:
        buffer = self._buffer = WriteBuffer(Pace())
        try:
            await self._carry(buffer, producer, stop)
        finally:
            if unwritten := buffer.writing + len(buffer.waiting):
                self._drop(unwritten)
            self._report(again=False)
            self._buffer = WriteBuffer()

    async def _consume(self, link: Link, stop: asyncio.Event) -> None:
        async with link.subscription(self._subject, self._receive, self._consumer):
            self._subscribed = link
            self._working()
            await first_of(stop.wait(), asyncio.shield(link.lost))

    async def _may_subscribe(self, queue: str) -> bool:
        link = await self._connection.link()
        try:
            if link is self._subscribed:
                await link.ping()
            else:
                async with link.subscription(self._subject, lambda *_: None, queue):
                    pass
        except Denied:
            return False
        return True

    def _receive(self, subject: bytes, _: bytes, body: bytes, block: bytes) -> None:
        buffer, size = self._buffer, len(subject) + len(body) + len(block)
        if len(buffer.waiting) >= MAX_WAITING or buffer.waiting_bytes >= MAX_WAITING_BYTES:
            self._drop(1)
            return
        headers = read_headers(block) if block else {}
        envelope = Envelope(
            VERSION,
            origin=f"{self._origin}:{next(self._numbers)}",
            received=time.time(),
            subject=subject.decode("utf-8", "backslashreplace"),
            consumer=self._consumer,
            transport_id=headers.get("Nats-Msg-Id", ""),
            headers=headers,
        )
        buffer.add((envelope, body), size)

    def _drop(self, count: int) -> None:
        self._dropped.inc(count)
        self._unreported += count
        if self._next_report is None:
            self._report()

    def _report(self, again: bool = True) -> None:
        """The first drop is logged at once, and later ones as a sum."""
        if self._next_report:
            self._next_report.cancel()
        count, self._unreported, self._next_report = self._unreported, 0, None
        if count:
            log.warning(
                "The %s bridge dropped %d core NATS message(s) that Kafka could not take in time. "
                'With nats.mode = "jetstream" they would have waited',
                self._plan.name,
                count,
            )
        if count and again:
            loop = asyncio.get_running_loop()
            self._next_report = loop.call_later(_REPORT_INTERVAL, self._report)
