"""The output through which a pipeline publishes to a RabbitMQ exchange."""

from collections.abc import Sequence

from aiormq.exceptions import ChannelClosed, ChannelNotFoundEntity

from streamapp.connections.doubt import Doubt
from streamapp.connections.rabbitmq import topology
from streamapp.connections.rabbitmq.link import NAME, Broker
from streamapp.connections.rabbitmq.publishing import MAX_BODY, Bystander, Publisher, verify
from streamapp.dependency import Finding
from streamapp.errors import DependencyDown, SetupError, Unavailable
from streamapp.output import Output, Send
from streamapp.redaction import explain
from streamapp.settings.model import Settings


class Rabbit(Output):
    """An exchange on the ``[rabbitmq]`` broker. A send's ``key`` is its routing key."""

    name = NAME

    def __init__(self, exchange: str) -> None:
        topology.verify_names("", exchange, [])
        self.address = f"rabbitmq:{exchange}"
        self._exchange = exchange
        self._bound: Publisher | None = None
        self._seen = False
        self._doubt = Doubt()

    def configure(self, settings: Settings, pipeline: str) -> None:
        if settings.rabbitmq is None:
            raise SetupError(f"pipeline {pipeline} publishes to {self._exchange}: set rabbitmq.url")
        broker = Broker(settings.rabbitmq, f"{settings.kafka.prefix}.{pipeline}.output")
        self._bound, self._seen, self._doubt = Publisher(broker, self._exchange), False, Doubt()

    def verify(self, send: Send) -> None:
        verify(send, self._bound.max_body if self._bound else MAX_BODY)

    async def deliver(self, sends: Sequence[Send]) -> None:
        try:
            await self._publisher.publish(sends)
        except Bystander:
            raise
        except DependencyDown as down:
            self._doubt.note(down)
            raise Unavailable(NAME, down.reason) from None

    async def check(self) -> None:
        with self._doubt.after_looking():
            try:
                await self._publisher.probe()
            except ChannelClosed as refusal:
                raise DependencyDown(NAME, explain(refusal)) from None

    async def survey(self) -> list[Finding]:
        resource = f"RabbitMQ exchange {self._exchange or '(default)'}"
        try:
            await self._publisher.probe()
        except ChannelNotFoundEntity:
            # One that is deleted while we run would come back without its bindings.
            missing = topology.missing_exchange(self._publisher.broker, self._exchange, "topic")
            return [] if self._seen else [missing]
        except ChannelClosed as refusal:
            remedy = "the user needs write permission on it, and it must not be internal"
            return [Finding(resource, "wrong", f"{explain(refusal)}: {remedy}")]
        self._seen = True
        return [Finding(resource, "ok")]

    async def close(self) -> None:
        if self._bound:
            await self._bound.close()

    @property
    def _publisher(self) -> Publisher:
        if self._bound is None:
            raise SetupError(f"Rabbit({self._exchange!r}) must be listed in its pipeline's needs")
        return self._bound
