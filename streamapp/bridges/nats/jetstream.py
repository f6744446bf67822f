"""The bridge from a durable JetStream pull consumer."""

import asyncio
import contextlib
import time
from collections.abc import Sequence

from streamapp import metrics
from streamapp.bridges.base import UNLABELLED, InputProducer, Label
from streamapp.bridges.nats.base import NatsBridge
from streamapp.bridges.nats.copies import Copies
from streamapp.bridges.nats.deliveries import Deliveries
from streamapp.bridges.nats.pulling import EXPIRY, Puller
from streamapp.bridges.nats.source import Source
from streamapp.connections.nats.jetstream import ConsumerInfo, JetStream
from streamapp.connections.nats.link import Link, NoResponder, down
from streamapp.connections.nats.streams import Stream
from streamapp.dependency import Finding
from streamapp.errors import DependencyDown, SetupError
from streamapp.records import SourceBacklog
from streamapp.settings.model import NatsSettings
from streamapp.settings.plans import Plan

_LOOK_INTERVAL = 2.0


class JetStreamBridge(NatsBridge):
    """Pulls messages, and acknowledges each once Kafka has it."""

    def __init__(self, plan: Plan, nats: NatsSettings) -> None:
        super().__init__(plan, nats)
        api = self._api = JetStream(self._connection, nats)
        self._source = Source(api, plan, nats, self._consumer, self._outputs)
        self._deliveries = Deliveries(self._source)
        self._copies: Copies | None = None
        if self._dlq_subject:
            stream = Stream(api, self._dlq_subject, nats.stream_limits)
            self._copies = Copies(plan.name, self._connection, stream)

    async def check(self) -> None:
        info = await self._source.look()
        if info:
            self.backlog = SourceBacklog(self.name, info.num_pending + info.num_ack_pending)
        else:
            self.backlog = None
            await (await self._connection.link()).ping()
        if failure := self._failure:
            raise down(failure.reason if isinstance(failure, DependencyDown) else str(failure))

    async def survey(self) -> list[Finding]:
        if loops := self._loops():
            return loops
        findings = await self._source.survey()
        if self._copies:
            findings.append(await self._copies.stream.survey())
        return findings + await self._api.survey()

    async def run(self, producer: InputProducer, stop: asyncio.Event) -> None:
        try:
            await self._carry(self._deliveries, producer, stop)
            await self._deliveries.flush()
        finally:
            self._deliveries = Deliveries(self._source)
            self._show(None)

    async def send(self, bodies: Sequence[bytes], label: Label = UNLABELLED) -> None:
        try:
            await super().send(bodies, label)
        except NoResponder:
            raise SetupError(
                f"no NATS stream holds {self._subject}: run `streamapp provision` first"
            ) from None

    def copy_dead_letters(self, entries: Sequence[bytes]) -> None:
        if self._copies and entries:
            self._copies.offer(entries)

    async def close(self) -> None:
        if self._copies:
            await self._copies.close()
        await super().close()

    async def _consume(self, link: Link, stop: asyncio.Event) -> None:
        try:
            await self._pull_continually(link, stop)
        except (DependencyDown, SetupError):
            # At once: the consumer may be gone, and another of its name be there in a moment.
            self._deliveries.detach()
            raise

    async def _pull_continually(self, link: Link, stop: asyncio.Event) -> None:
        deliveries = self._deliveries
        await self._source.ensure()
        puller = Puller(link, self._source.pull_subject, deliveries)
        next_look = 0.0
        async with link.subscription(puller.inbox, puller.receive):
            while not stop.is_set():
                if time.monotonic() >= next_look:
                    self._show(await deliveries.verify(link))
                    await deliveries.require_heard(link)
                    next_look = time.monotonic() + _LOOK_INTERVAL
                if not puller.has_room:
                    deliveries.taken.clear()
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(EXPIRY):
                            await deliveries.taken.wait()
                    link.require_open()
                elif await puller.pull():
                    await puller.linger()
                else:
                    await self._explain_silence(link)
                await deliveries.acknowledge()
                self._working()

    async def _explain_silence(self, link: Link) -> None:
        """A deleted consumer, or a right that was taken away, is as silent as a dropped pull."""
        seen = await self._deliveries.verify(link)
        await self._source.ensure()
        if seen is None:
            raise down(f"nothing answers on {self._source.pull_subject}")

    def _show(self, info: ConsumerInfo | None) -> None:
        name = self._plan.name
        metrics.SOURCE_PENDING.labels(name).set(info.num_pending if info else 0)
        metrics.SOURCE_ACK_PENDING.labels(name).set(info.num_ack_pending if info else 0)
        metrics.SOURCE_REDELIVERED.labels(name).set(info.num_redelivered if info else 0)
