import asyncio
import contextlib

import aio_pika
from aiokafka.admin import NewTopic
from prometheus_client import REGISTRY

from streamapp import DependencyDown, Pipeline, PipelineSettings
from streamapp.bridges.base import InputProducer
from streamapp.bridges.rabbitmq import RabbitMqBridge
from streamapp.connections.kafka import Kafka
from streamapp.records import read_envelope
from streamapp.settings.plans import Plan
from tests.support.waiting import eventually, until_equal


class GatedKafka(Kafka):
    """Real Kafka, with writes that a test can stall as an outage would."""

    def __init__(self, settings):
        super().__init__(settings)
        self.gate = asyncio.Event()
        self.gate.set()
        self.stalled = asyncio.Event()

    async def write(self, topic, partition, records):
        if not self.gate.is_set():
            self.stalled.set()
            await self.gate.wait()
        return await super().write(topic, partition, records)


class Rig:
    """A bridge in this process, between a real broker and a real input topic.

    The queue and the exchange are both called `name`. The test reaches the broker at `admin_url`.
    """

    def __init__(self, site, admin_url):
        self.site, self.name, self.admin_url = site, site.name, admin_url
        self.bridge = self.task = self.kafka = None
        self._clients = []
        site.configure({"kafka.partitions": 1})

    def build(self, url=None, **options):
        self.site.configure({"rabbitmq.url": url or self.admin_url})
        options = PipelineSettings(**{"queue": self.name, "exchange": self.name} | options)
        self.plan = Plan(Pipeline(self.name), options, self.site.settings)
        self.bridge = RabbitMqBridge(self.plan)
        self._clients.append(self.bridge)
        return self.bridge

    async def provision(self):
        for finding in await self.bridge.survey():
            if finding.create:
                await finding.create()

    async def start(self, *arguments, **options):
        self.build(*arguments, **options)
        await self.provision()
        await self.run()

    async def run(self, *, up=True):
        if not self.kafka:
            await self.prepare_kafka()
        self.stopping = asyncio.Event()
        producer = InputProducer(self.plan, self.kafka)
        self.task = asyncio.create_task(self.bridge.run(producer, self.stopping))
        await self.until_up(up)

    async def stop(self):
        self.stopping.set()
        await asyncio.wait_for(self.task, 30)

    async def close(self):
        if self.task:
            self.task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self.task
        for client in self._clients:
            await client.close()
        async with self.channel() as channel:
            await channel.queue_delete(self.name)
            await channel.exchange_delete(self.name)

    async def prepare_kafka(self):
        self.kafka = GatedKafka(self.plan.settings.kafka)
        self._clients.append(self.kafka)
        topics = self.plan.topics
        async with Kafka(self.plan.settings.kafka).admin() as admin:
            await admin.create_topics(
                [NewTopic(it, 1, 1) for it in (topics.input, topics.overflow)]
            )

    @contextlib.asynccontextmanager
    async def channel(self):
        async with await aio_pika.connect(self.admin_url) as connection:
            yield await connection.channel()

    async def declare(self, **options):
        async with self.channel() as channel:
            await channel.declare_queue(self.name, **{"durable": True} | options)

    async def publish(self, bodies, *, key=None, **properties):
        """Straight to the queue or, with a key, through the exchange."""
        async with self.channel() as channel:
            exchange = await channel.get_exchange(self.name) if key else channel.default_exchange
            messages = [aio_pika.Message(body, delivery_mode=2, **properties) for body in bodies]
            await asyncio.gather(*(exchange.publish(it, key or self.name) for it in messages))

    async def queue(self):
        """Messages that are ready, and consumers."""
        async with self.channel() as channel:
            state = (await channel.declare_queue(self.name, passive=True)).declaration_result
        return state.message_count, state.consumer_count

    async def arrivals(self):
        records = await self.site.records(self.plan.topics.input)
        return [(read_envelope(record), record.value) for record in records]

    async def until_bridged(self, count):
        await eventually(lambda: self.metric("bridged_total") >= count)
        return await self.arrivals()

    async def until_all(self, bodies):
        """Wait for every body, whatever repeats come with them."""

        async def missing():
            return set(bodies) - {body for _, body in await self.arrivals()}

        await self.until_bridged(len(bodies))
        await until_equal(missing, set())
        return await self.arrivals()

    async def until_up(self, value):
        await until_equal(lambda: self.metric("bridge_up"), value)

    async def problem(self):
        """Why the check fails, or None."""
        try:
            await self.bridge.check()
        except DependencyDown as down:
            return down.reason

    def metric(self, name):
        return REGISTRY.get_sample_value(f"streamapp_{name}", {"pipeline": self.name})


def numbered(count, start=0):
    return [b"%d" % number for number in range(start, start + count)]
