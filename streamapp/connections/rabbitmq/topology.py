"""A pipeline's queue, exchange and bindings: looking at them, and creating what is missing."""

import json
import logging
import shlex
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from aio_pika.abc import AbstractChannel
from aiormq import spec
from aiormq.exceptions import ChannelAccessRefused, ChannelClosed, ChannelNotFoundEntity

from streamapp.connections.rabbitmq.link import NAME, Broker, Link
from streamapp.connections.rabbitmq.review import (
    NO_DELIVERY_LIMIT,
    pretend_to_consume,
    review_queue,
)
from streamapp.dependency import Finding, ensure
from streamapp.errors import DependencyDown, SetupError
from streamapp.redaction import explain
from streamapp.settings.pipeline import PipelineSettings

log = logging.getLogger(__name__)

_DURABLE = {"durable": True, "auto_delete": False}


class Topology:
    """The queue, exchange and bindings that one pipeline reads from."""

    def __init__(self, broker: Broker, options: PipelineSettings) -> None:
        self._broker = broker
        self._options = options
        self.queue = options.queue or ""
        self.exchange = options.exchange or ""
        self._keys = options.routing_keys or [""]
        # The default key takes everything, which the owner of an existing queue may not want.
        self._keys_given = "routing_keys" in options.model_fields_set
        self._unbound = False
        self._queue_hidden = self._exchange_hidden = False
        self._reviewed: Finding | None = None
        """The queue is reviewed only once, because each refusal is an error in the broker's log."""
        verify_names(self.queue, self.exchange, self._keys)

    @property
    def routing_key(self) -> str:
        """A key that leads to the queue."""
        if not self.exchange:
            return self.queue
        if self._options.exchange_type != "topic":
            return self._keys[0]
        words = self._keys[0].split(".")
        return ".".join("streamapp" if word in ("*", "#") else word for word in words)

    async def check(self, link: Link) -> int:
        """Raise unless all is there, and return the queue's depth."""
        try:
            if self._unbound:
                raise DependencyDown(NAME, f"queue {self.queue} is not bound yet")
            await self._find_exchange(link)
            if (depth := await self._depth(link)) is None:
                await link.on_channel(lambda channel: channel.set_qos(1))  # Any round trip will do.
        except ChannelClosed as refusal:
            raise DependencyDown(NAME, explain(refusal)) from None
        return depth or 0

    async def survey(self) -> list[Finding]:
        async with self._broker.connected() as link:
            queue = await self._survey_queue(link)
            if not self.exchange:
                return [queue]
            exchange = await self._survey_exchange(link)
        findings = [exchange, queue]
        resource = f"RabbitMQ binding of {self.queue} to {self.exchange}"
        if self._unbound or "missing" in (exchange.state, queue.state):
            ends = {"source": self.exchange, "destination": self.queue, "destination_type": "queue"}
            command = _command(
                self._broker,
                "bindings",
                *({**ends, "routing_key": routing_key} for routing_key in self._keys),
            )
            findings.append(Finding(resource, "missing", self._wanted_binding, self._bind, command))
        elif self._options.exchange_type == "direct" and not self._keys_given:
            detail = 'a direct exchange knows no wildcard "#": set routing_keys'
            findings.append(Finding(resource, "warning", detail))
        return findings

    async def repair(self) -> None:
        await ensure(NAME, self.survey)

    async def bind_given_keys(self, link: Link) -> None:
        """AMQP cannot list bindings, so those in the settings are made again, which is harmless."""
        if self.exchange and self._keys_given:
            try:
                await link.on_channel(self._bind_on)
            except ChannelAccessRefused:
                log.debug("The bindings of queue %s are left to its administrator", self.queue)

    async def _depth(self, link: Link) -> int | None:
        """None where the broker lets this user consume from the queue, but not look at it."""
        if not self._queue_hidden:
            try:
                queue = await link.on_channel(
                    lambda channel: channel.declare_queue(self.queue, passive=True)
                )
            except ChannelAccessRefused:
                self._queue_hidden = True
            else:
                return queue.declaration_result.message_count or 0
        return None

    async def _find_exchange(self, link: Link) -> None:
        if self.exchange and not self._exchange_hidden:
            try:
                await link.on_channel(lambda channel: channel.get_exchange(self.exchange))
            except ChannelAccessRefused:
                self._exchange_hidden = True

    async def _survey_exchange(self, link: Link) -> Finding:
        resource = f"RabbitMQ exchange {self.exchange}"
        try:
            await self._find_exchange(link)
        except ChannelNotFoundEntity:
            missing = missing_exchange(self._broker, self.exchange, self._options.exchange_type)
            return replace(missing, create=self._create_exchange)
        return Finding(resource, "ok", "this user may not look at it" * self._exchange_hidden)

    async def _survey_queue(self, link: Link) -> Finding:
        resource = f"RabbitMQ queue {self.queue}"
        try:
            if await self._depth(link) is None:
                await pretend_to_consume(link, self.queue)
                return Finding(resource, "warning", "this user may not see its depth or durability")
            if self._reviewed is None:
                risks = await review_queue(link, self.queue)
                detail = "this user may not see its limits" if risks is None else "; ".join(risks)
                self._reviewed = Finding(resource, "warning" if risks else "ok", detail)
        except ChannelNotFoundEntity as refusal:
            # The same code also says that the queue exists, on a node that is down.
            if "no queue" not in str(refusal):
                raise DependencyDown(NAME, explain(refusal)) from None
            self._reviewed = None
            queue = {"name": self.queue, "arguments": self._arguments, **_DURABLE}
            command = _command(self._broker, "queues", queue)
            return Finding(resource, "missing", self._wanted_queue, self._create_queue, command)
        except ChannelClosed as refusal:
            remedy = "the user needs read permission on it, and it must not be exclusive"
            return Finding(resource, "wrong", f"{explain(refusal)}: {remedy}")
        except SetupError as unusable:
            return Finding(resource, "wrong", str(unusable))
        return self._reviewed

    @property
    def _arguments(self) -> dict[str, Any]:
        kind = self._options.queue_type
        unlimited = {"x-delivery-limit": NO_DELIVERY_LIMIT} if kind == "quorum" else {}
        return {"x-queue-type": kind, **unlimited}

    @property
    def _wanted_exchange(self) -> str:
        return _wanted_exchange(self.exchange, self._options.exchange_type)

    @property
    def _wanted_queue(self) -> str:
        return f"a durable {self._options.queue_type} queue named {self.queue}"

    @property
    def _wanted_binding(self) -> str:
        keys = ", ".join(map(repr, self._keys))
        return f"a binding of queue {self.queue} to exchange {self.exchange} for {keys}"

    async def _create_exchange(self) -> None:
        await _create_exchange(self._broker, self.exchange, self._options.exchange_type)
        self._unbound = True

    async def _create_queue(self) -> None:
        async def declare_and_bind(channel: AbstractChannel) -> None:
            await channel.declare_queue(self.queue, durable=True, arguments=self._arguments)
            self._reviewed = Finding(f"RabbitMQ queue {self.queue}", "ok")
            # At once: whoever finds the queue there takes it to be bound.
            if self.exchange:
                self._unbound = True
                await self._bind_on(channel)

        wanted = f"{self._wanted_queue}, and {self._wanted_binding}"
        await self._create(wanted if self.exchange else self._wanted_queue, declare_and_bind)

    async def _bind(self) -> None:
        await self._create(self._wanted_binding, self._bind_on)

    async def _bind_on(self, channel: AbstractChannel) -> None:
        queue = await channel.get_queue(self.queue, ensure=False)
        for key in self._keys:
            await queue.bind(self.exchange, key)
        self._unbound = False

    async def _create(
        self, wanted: str, operation: Callable[[AbstractChannel], Awaitable[object]]
    ) -> None:
        async with self._broker.connected() as link:
            try:
                await link.on_channel(operation)
            except ChannelNotFoundEntity as refusal:
                if not self._exchange_hidden:
                    raise DependencyDown(NAME, explain(refusal)) from None
                raise _ask_for(f"{self._wanted_exchange}, and {wanted}", refusal) from None
            except ChannelClosed as refusal:
                raise _ask_for(wanted, refusal) from None


def missing_exchange(broker: Broker, name: str, kind: str) -> Finding:
    return Finding(
        f"RabbitMQ exchange {name}",
        "missing",
        _wanted_exchange(name, kind),
        partial(_create_exchange, broker, name, kind),
        _command(broker, "exchanges", {"name": name, "type": kind, **_DURABLE}),
    )


def _wanted_exchange(name: str, kind: str) -> str:
    return f"a durable {kind} exchange named {name}"


async def _create_exchange(broker: Broker, name: str, kind: str) -> None:
    async with broker.connected() as link:
        try:
            await link.on_channel(
                lambda channel: channel.declare_exchange(name, kind, durable=True)
            )
        except ChannelClosed as refusal:
            raise _ask_for(_wanted_exchange(name, kind), refusal) from None


def _command(broker: Broker, kind: str, *definitions: Mapping[str, object]) -> str:
    """An import only adds, and unlike rabbitmqadmin it needs no plugin."""
    common = {"vhost": broker.vhost, "arguments": {}}
    text = json.dumps({kind: [{**common, **definition} for definition in definitions]})
    return f"printf %s {shlex.quote(text)} | rabbitmqctl import_definitions"


def _ask_for(wanted: str, refusal: Exception) -> SetupError:
    return SetupError(
        f"RabbitMQ refused: {explain(refusal)}. Have an administrator create {wanted}"
    )


def verify_names(queue: str, exchange: str, keys: list[str]) -> None:
    try:
        spec.Queue.Bind(queue=queue, exchange=exchange)
        if any(len(name.encode()) > 255 for name in (queue, *keys)):
            raise ValueError("a name is too long")
    except ValueError as error:
        what = f"queue {queue[:100]!r}" if queue else f"exchange {exchange[:100]!r}"
        raise SetupError(
            f"cannot use the RabbitMQ {what} ({error}): names may have only ASCII "
            "letters, digits, spaces and -_.:@#,/+ characters. An exchange's name has at most 127 "
            "bytes, and a queue's name or a routing key at most 255"
        ) from None
