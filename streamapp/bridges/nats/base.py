"""What both NATS bridges do: outlast failures, and write what arrives to Kafka."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Sequence

from streamapp import metrics
from streamapp.bridges.base import UNLABELLED, Bridge, InputProducer, Label
from streamapp.bridges.nats.buffer import WriteBuffer
from streamapp.connections.nats import Nats
from streamapp.connections.nats.connection import Connection
from streamapp.connections.nats.link import Denied, Link, too_large
from streamapp.connections.nats.publishing import publish
from streamapp.connections.nats.subjects import overlap, require_subject
from streamapp.dependency import Finding
from streamapp.errors import DependencyDown, SetupError
from streamapp.settings.model import NatsSettings
from streamapp.settings.plans import Plan

log = logging.getLogger(__name__)

FIRST_DELAY, LONGEST_DELAY = 1.0, 30.0
_REDIAL = 0.25


class NatsBridge(Bridge):
    """The reconnect loop and the health of a bridge from NATS."""

    name = "nats"
    publishes = True

    def __init__(self, plan: Plan, nats: NatsSettings) -> None:
        self._plan = plan
        self._core = nats.mode == "core"
        self._subject = plan.options.subject or ""
        require_subject(self._subject, f"pipelines.{plan.name}.subject", wildcards=True)
        client = f"{plan.settings.kafka.prefix}-{plan.name}"
        self._consumer = plan.options.consumer or client.replace(".", "_")
        self._connection = Connection(nats, f"{client}-bridge")

        dlq = plan.settings.dlq
        self._dlq_subject = dlq.subject if dlq.enabled else ""
        self._outputs = [need.subject for need in plan.pipeline.needs if isinstance(need, Nats)]
        if self._dlq_subject:
            require_subject(self._dlq_subject, "dlq.subject")
            self._outputs.append(self._dlq_subject)

        self._up = metrics.BRIDGE_UP.labels(plan.name)
        self._errors = metrics.BRIDGE_ERRORS.labels(plan.name)
        self._delay = FIRST_DELAY
        self._failure: Exception | None = None

    async def send(self, bodies: Sequence[bytes], label: Label = UNLABELLED) -> None:
        subject, setting = label.subject or self._subject, f"pipelines.{self._plan.name}.subject"
        require_subject(subject, "--subject" if label.subject else setting)
        if not overlap(subject, self._subject):
            raise SetupError(
                f"{setting} is {self._subject}, so the pipeline would not get {subject}: "
                "give a --subject that matches it"
            )
        if label.key is not None:
            raise SetupError("a NATS message has no key: leave out --key")
        limit = (await self._connection.link()).max_payload
        if (largest := max(map(len, bodies), default=0)) > limit:
            raise too_large(largest, limit)
        messages = [(body, label.headers) for body in bodies]
        for error in await publish(self._connection, subject, messages, core=self._core):
            if error:
                raise error

    async def close(self) -> None:
        await self._connection.close()

    async def _consume(self, link: Link, stop: asyncio.Event) -> None:
        """Fill the buffer until ``stop`` is set, calling `_working` whenever that goes well."""
        raise NotImplementedError

    async def _carry(
        self, buffer: WriteBuffer, producer: InputProducer, stop: asyncio.Event
    ) -> None:
        """Consume and write side by side, so that neither waits for the other."""
        writer = asyncio.create_task(buffer.write_to(producer))
        reader = asyncio.create_task(self._keep_consuming(stop))
        reader.add_done_callback(lambda _: buffer.finish())
        try:
            await asyncio.gather(reader, writer)
        finally:
            reader.cancel()
            writer.cancel()
            self._up.set(0)
            self._failure, self._delay = None, FIRST_DELAY
            await asyncio.wait([reader, writer])

    async def _keep_consuming(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            link = None
            try:
                await self._consume(link := await self._connection.link(), stop)
            except (DependencyDown, SetupError) as error:
                delay, self._delay = self._delay, min(self._delay * 2, LONGEST_DELAY)
                self._failure = error
                self._up.set(0)
                self._errors.inc()
                log.warning(
                    "The %s bridge will try again in %gs: %s", self._plan.name, delay, error
                )
                await self._back_off(delay, link, stop)

    async def _back_off(self, delay: float, link: Link | None, stop: asyncio.Event) -> None:
        """A connection that returns ends the wait."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(delay):
                await first_of(stop.wait(), self._reconnected(link))

    async def _reconnected(self, link: Link | None) -> None:
        if link and isinstance(await asyncio.shield(link.lost), Denied):
            await asyncio.Future()  # The next connection would meet the same denial.
        while True:
            await asyncio.sleep(_REDIAL)
            with contextlib.suppress(DependencyDown):
                await self._connection.link()
                self._delay = FIRST_DELAY
                return

    def _working(self) -> None:
        if self._failure:
            log.info("The %s bridge is consuming again", self._plan.name)
        self._failure, self._delay = None, FIRST_DELAY
        self._up.set(1)

    def _loops(self) -> list[Finding]:
        return [
            Finding(
                f"NATS subject {self._subject}",
                "wrong",
                f"it matches {output}, so the pipeline would consume its own output: "
                f"narrow pipelines.{self._plan.name}.subject, or publish elsewhere",
            )
            for output in self._outputs
            if overlap(self._subject, output)
        ]


async def first_of(*awaitables: Awaitable[object]) -> None:
    """Wait until one is done, and cancel the others."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
