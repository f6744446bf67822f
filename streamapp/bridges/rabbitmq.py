"""Copies a RabbitMQ queue into a pipeline's input topic.

Each consumer has a connection of its own, and its delivery tags end with it. A new consumer starts
only when Kafka has taken the last one's batch. So however long Kafka is away, a message goes back
to the queue at most once for each bridge that held it.
"""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Sequence
from functools import partial

import aio_pika
from aiormq.abc import AbstractChannel
from aiormq.exceptions import (
    ChannelClosed,
    ChannelNotFoundEntity,
    ChannelPreconditionFailed,
    DeliveryError,
    PublishError,
)

from streamapp.bridges.base import UNLABELLED, Arrival, InputProducer, Label
from streamapp.bridges.consuming import ConsumingBridge
from streamapp.connections.rabbitmq.link import NAME, Broker, Link, ignore
from streamapp.connections.rabbitmq.properties import read_properties
from streamapp.connections.rabbitmq.publishing import verify
from streamapp.connections.rabbitmq.review import refuse_stream
from streamapp.connections.rabbitmq.topology import Topology
from streamapp.connections.rabbitmq.wire import RawDelivery
from streamapp.dependency import Finding
from streamapp.errors import DependencyDown, SetupError, StreamappError
from streamapp.output import Send
from streamapp.records import VERSION, Envelope, SourceBacklog
from streamapp.redaction import explain
from streamapp.settings.plans import Plan

log = logging.getLogger(__name__)

_SEND_WINDOW = 500
_SEND_TIMEOUT = 30.0


class RabbitMqBridge(ConsumingBridge):
    """Consumes a queue, and acknowledges each delivery once Kafka has it."""

    name = NAME
    publishes = True

    def __init__(self, plan: Plan) -> None:
        assert plan.settings.rabbitmq, "loading the plan has checked this"
        super().__init__(plan, "RabbitMQ", log)
        self._broker = Broker(plan.settings.rabbitmq, f"{plan.settings.kafka.prefix}.{plan.name}")
        self._topology = Topology(self._broker, plan.options)
        self._checker: Link | None = None
        self._checking = asyncio.Lock()
        self._link: Link | None = None
        self._writing = 0

    async def check(self) -> None:
        async with self._checking:
            if not self._checker or self._checker.wire.lost.done():
                await self.close()
                self._checker = await self._broker.connect()
            depth = await self._topology.check(self._checker)
        self._pending.set(depth if self._running else 0)
        # The depth leaves out what has been delivered to a bridge and not acknowledged.
        wire = self._link.wire if self._link and not self._link.wire.lost.done() else None
        in_hand = wire.waiting + self._writing if wire else 0
        self.backlog = SourceBacklog(self.name, depth + in_hand, exact=bool(wire and not wire.full))
        self._require_consumer()

    async def survey(self) -> list[Finding]:
        return await self._topology.survey()

    async def close(self) -> None:
        checker, self._checker = self._checker, None
        if checker:
            await checker.close()

    async def send(self, bodies: Sequence[bytes], label: Label = UNLABELLED) -> None:
        name, key = self._topology.exchange, label.subject or self._topology.routing_key
        if label.key is not None:
            raise SetupError("a RabbitMQ message has no key: give its routing key as --subject")
        if not name and key != self._topology.queue:
            raise SetupError(
                f"without an exchange, the routing key {key!r} would name another queue: "
                f"leave out --subject, or set pipelines.{self._plan.name}.exchange"
            )
        verify(Send(b"", key.encode(), label.headers))
        message = partial(
            aio_pika.Message,
            headers=dict(label.headers),
            delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
        )
        async with self._broker.connected() as link:
            channel = await link.call(link.connection.channel(on_return_raises=True))
            exchange = await channel.get_exchange(name, ensure=False)
            for start in range(0, len(bodies), _SEND_WINDOW):
                confirms = [
                    exchange.publish(message(body), key)
                    for body in bodies[start : start + _SEND_WINDOW]
                ]
                try:
                    await link.call(asyncio.gather(*confirms), timeout=_SEND_TIMEOUT)
                except (ChannelClosed, DeliveryError) as error:
                    raise self._unsent(error, key) from None

    def _unsent(self, error: Exception, key: str) -> StreamappError:
        topology = self._topology
        if isinstance(error, PublishError | ChannelNotFoundEntity):
            return SetupError(
                f"RabbitMQ has no route from exchange {topology.exchange!r} with the key "
                f"{key!r}: run `streamapp provision`, or set routing_keys to "
                f"those that queue {topology.queue} is bound with"
            )
        reason = "a queue is full or down" if isinstance(error, DeliveryError) else explain(error)
        return StreamappError(f"RabbitMQ refused a message, and may have taken others: {reason}")

    async def _consume(self, producer: InputProducer, stop: asyncio.Event) -> None:
        try:
            await self._consume_queue(producer, stop)
        except ChannelClosed as refusal:
            self._fail(explain(refusal))

    async def _consume_queue(self, producer: InputProducer, stop: asyncio.Event) -> None:
        async with self._broker.connected() as link:
            try:
                await self._topology.bind_given_keys(link)
                channel, consumer = await link.call(self._subscribe(link))
            except ChannelNotFoundEntity:
                await self._topology.repair()
                raise
            except ChannelPreconditionFailed as refusal:
                refuse_stream(self._topology.queue, refusal)
                raise
            self._working()
            wire, token = link.wire, secrets.token_hex(12)
            watcher = asyncio.create_task(self._watch(link, channel, consumer, stop))
            self._link = link
            try:
                while not wire.lost.done():
                    if deliveries := wire.take():
                        self._writing = len(deliveries)
                        await producer.write(self._arrivals(deliveries, token))
                        self._writing = 0
                        await _acknowledge(link, channel, deliveries[-1].tag)
                    elif watcher.done():
                        # Any reply shows that the broker has dealt with the acknowledgements.
                        with contextlib.suppress(DependencyDown, ChannelClosed):
                            await link.call(channel.basic_qos(prefetch_count=1))
                        return
                    else:
                        await wire.changed.wait()
                await watcher
            finally:
                watcher.cancel()
                self._link, self._writing = None, 0

    async def _subscribe(self, link: Link) -> tuple[AbstractChannel, str]:
        opened = await link.connection.channel(publisher_confirms=False)
        channel = await opened.get_underlay_channel()
        channel.on_consumer_cancel_callbacks.add(
            lambda _: link.wire.lose("the broker cancelled it, as when its queue is deleted")
        )
        await channel.basic_qos(prefetch_count=self._plan.options.prefetch)
        # The default priority, which changes nothing except that a stream refuses it.
        reply = await channel.basic_consume(
            self._topology.queue, ignore, arguments={"x-priority": 0}
        )
        channel.closing.add_done_callback(lambda closed: link.wire.lose(_why(closed)))
        return channel, reply.consumer_tag or ""

    async def _watch(
        self, link: Link, channel: AbstractChannel, consumer: str, stop: asyncio.Event
    ) -> None:
        """Cancel the consumer on ``stop``, or report its loss, even while Kafka is away."""
        try:
            await link.call(stop.wait(), timeout=None)
            await link.call(channel.basic_cancel(consumer), timeout=None)
        except (DependencyDown, ChannelClosed):
            link.wire.lose("the channel was closed")
            self._fail(link.wire.lost.result())
        link.wire.changed.set()

    def _arrivals(self, deliveries: Sequence[RawDelivery], token: str) -> list[Arrival]:
        now, queue = time.time(), self._topology.queue
        arrivals: list[Arrival] = []
        for tag, exchange, routing_key, properties, body in deliveries:
            message_id, headers = read_properties(properties)
            envelope = Envelope(
                VERSION,
                origin=f"amqp:{token}:{tag}",
                received=now,
                subject=routing_key,
                stream=exchange,
                consumer=queue,
                transport_id=message_id,
                headers=headers,
            )
            arrivals.append((envelope, body))
        return arrivals


async def _acknowledge(link: Link, channel: AbstractChannel, last_tag: int) -> None:
    """If the connection is lost meanwhile, the broker delivers the batch again."""
    if not link.wire.lost.done():
        with contextlib.suppress(DependencyDown, ChannelClosed):
            await link.call(channel.basic_ack(last_tag, multiple=True, wait=False))


def _why(closed: asyncio.Future[object]) -> str:
    error = None if closed.cancelled() else closed.exception()
    return explain(error) if isinstance(error, ChannelClosed) else "the channel was closed"
