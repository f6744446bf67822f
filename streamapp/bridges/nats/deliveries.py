"""JetStream's messages between their delivery and their acknowledgement."""

import asyncio
import contextlib
import time

from streamapp.bridges.base import Arrival, InputProducer
from streamapp.bridges.nats.buffer import WriteBuffer
from streamapp.bridges.nats.source import Source
from streamapp.connections.nats.headers import read_headers
from streamapp.connections.nats.jetstream import SECOND, ConsumerConfig, ConsumerInfo
from streamapp.connections.nats.link import Denied, Link, down
from streamapp.errors import DependencyDown, SetupError
from streamapp.records import VERSION, Envelope

_STALL = 1.0
"""A write that takes longer than this means that Kafka is away."""
_MARKER = "Nats-Marker-Reason"
"""The header of the server's own note that a subject's last message is gone."""


def envelope_of(subject: bytes, reply: str, block: bytes) -> Envelope:
    """The reply subject names the message, in an older form or with a domain and an account.

    $JS.ACK.[domain.account.]stream.consumer.deliveries.sequence.number.nanoseconds.pending[.more]
    """
    tokens = reply.split(".")
    stream, consumer, _, sequence, _, stored = tokens[2:8] if len(tokens) == 9 else tokens[4:10]
    headers = read_headers(block) if block else {}
    origin, received = f"js:{stream}:{sequence}:{stored}", int(stored) / SECOND
    name = subject.decode("utf-8", "backslashreplace")
    transport_id = headers.get("Nats-Msg-Id") or f"js-{sequence}"
    return Envelope(
        VERSION, origin, received, name, stream, consumer, int(sequence), transport_id, headers
    )


class Deliveries(WriteBuffer):
    """A buffer that acknowledges what Kafka has confirmed. It outlives any one link."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.config = ConsumerConfig()
        self._source = source
        self._link: Link | None = None
        self._created = ""
        self._write_began = 0.0
        # Reply subjects, by how far their messages have come.
        self._waiting: list[str] = []
        self._writing: list[str] = []
        self._written: list[str] = []
        self._last_told: tuple[Link, str] | None = None

    @property
    def stalled(self) -> bool:
        return self.writing > 0 and time.monotonic() - self._write_began > _STALL

    def receive(self, subject: bytes, reply: bytes, body: bytes, block: bytes) -> None:
        envelope = envelope_of(subject, address := reply.decode(), block)
        if not body and _MARKER in envelope.headers:
            self._written.append(address)
        else:
            self._waiting.append(address)
            self.add((envelope, body), len(body) + len(block))

    async def verify(self, link: Link) -> ConsumerInfo | None:
        """Look at the consumer, and answer it over this link from now on if it is there."""
        try:
            info = await self._source.look()
        except (DependencyDown, SetupError):
            self.detach()
            raise
        if info:
            if info.created != self._created:
                # A recreated stream counts from 1 again, and a work queue would delete whichever
                # message now has the acknowledged number.
                self._waiting, self._writing, self._written = [], [], []
                self._last_told = None
            self._created, self.config = info.created, info.config
        self._link = link
        await self.acknowledge()
        return info

    async def require_heard(self, link: Link) -> None:
        """Raise unless acknowledgements arrive, or the same messages would be written for ever.

        They get no reply, so this asks for one on the subject of the last.
        """
        if self._last_told is None or self._last_told[0] is not link:
            return
        subject = self._last_told[1]
        [reply] = await link.request(subject, [(b"+WPI", {})])
        link.require_open()
        tokens = subject.split(".")
        pattern = ".".join([*tokens[: 4 if len(tokens) == 9 else 6], ">"])
        if isinstance(reply, Denied):
            raise down(f"this user may not acknowledge: allow it to publish to {pattern}")
        if isinstance(reply, Exception):
            raise down(
                f"nothing answers acknowledgements on {pattern}: check that the consumer exists, "
                "and that any leaf node or import between lets that subject through"
            )

    def detach(self) -> None:
        """Answer nothing until the consumer has been verified again."""
        self._link = None

    async def flush(self) -> None:
        """Wait for the server to have the acknowledgements. Lost ones only mean redeliveries."""
        if self._link:
            with contextlib.suppress(DependencyDown):
                await self._link.ping()

    async def _write(self, producer: InputProducer, batch: list[Arrival]) -> None:
        self._writing, self._waiting = self._waiting, []
        self._write_began = time.monotonic()
        reminder = asyncio.create_task(self._remind())
        try:
            await producer.write(batch)
        finally:
            reminder.cancel()
        if self.stalled and self._link:
            with contextlib.suppress(DependencyDown, SetupError):
                await self.verify(self._link)
        self._written += self._writing
        self._writing = []
        await self.acknowledge()

    async def acknowledge(self) -> None:
        """Without a link, the acknowledgements wait for the next one."""
        written, self._written = self._written, []
        if not await self._tell(written, b"+ACK"):
            self._written = written

    async def _remind(self) -> None:
        """Keep JetStream from redelivering, which would spend the consumer's max_deliver."""
        while True:
            await asyncio.sleep(max(self.config.patience / 4, 0.01))
            await self._tell(self._writing + self._waiting, b"+WPI")

    async def _tell(self, subjects: list[str], body: bytes) -> bool:
        if self._link is None or self._link.lost.done():
            return False
        if subjects:
            self._last_told = self._link, subjects[-1]
            await self._link.tell(subjects, body)
        return True
