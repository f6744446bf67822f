"""A bridge in this process, between a real NATS server and a real input topic."""

import asyncio
import contextlib
import json
from urllib.parse import urlsplit

import nats
import pytest
from aiokafka.admin import NewTopic
from prometheus_client import REGISTRY

from streamapp import DependencyDown, Nats, Pipeline, PipelineSettings
from streamapp.bridges.base import InputProducer
from streamapp.bridges.nats import nats_bridge
from streamapp.connections.kafka import Kafka
from streamapp.records import read_envelope
from streamapp.settings.plans import Plan
from tests.support.waiting import eventually, until_equal


class GatedProducer(InputProducer):
    """The real producer, behind a gate that stands in for a Kafka outage."""

    def __init__(self, plan, kafka):
        super().__init__(plan, kafka)
        self.gate = asyncio.Event()
        self.gate.set()
        self.offered = []
        self.written = []

    async def write(self, arrivals):
        self.offered.append(len(arrivals))
        await self.gate.wait()
        await super().write(arrivals)
        self.written += arrivals


class Rig:
    """The pipeline reads `feed.in`. Its stream and consumer are IN and bridge."""

    def __init__(self, site, url):
        self.site = site
        self.url = url
        self.name = site.name
        self.producer = None
        self._exits = contextlib.AsyncExitStack()
        site.configure({"nats.url": url, "kafka.partitions": 1})

    async def __aenter__(self):
        self.admin = await nats.connect(self.url, reconnect_time_wait=0.1, error_cb=_ignore)
        self.js = self.admin.jetstream()
        return self

    async def __aexit__(self, *exception):
        await self._exits.aclose()
        if self.admin.is_connected:
            for stream in await self.streams():
                await self.js.delete_stream(stream)
        await self.admin.close()

    def needs_server(self, major, minor):
        version = self.admin.connected_server_version
        if (version.major, version.minor) < (major, minor):
            pytest.skip(f"needs NATS {major}.{minor}: run scripts/test-newest-nats")

    def log_in(self, user):
        self.site.configure({"nats.auth.user": user, "nats.auth.password": "secret"})

    def output(self, subject="feed.out", **options):
        output = Nats(subject, **options)
        output.configure(self.site.settings, self.name)
        self._exits.push_async_callback(output.close)
        return output

    def bridge(self, *needs, **options):
        options = {"subject": "feed.in", "stream": "IN", "consumer": "bridge"} | options
        pipeline = Pipeline(self.name, needs=needs)
        self.plan = Plan(pipeline, PipelineSettings(**options), self.site.settings)
        bridge = nats_bridge(self.plan)
        self._exits.push_async_callback(bridge.close)
        return bridge

    async def start(self, bridge=None, *, kafka_up=True):
        """Run a bridge until `stop` is called, and return it once it consumes."""
        bridge = bridge or self.bridge()
        if self.producer is None:
            kafka = Kafka(self.plan.settings.kafka)
            self._exits.push_async_callback(kafka.close)
            topics = self.plan.topics
            async with kafka.admin() as admin:
                await admin.create_topics(
                    [NewTopic(topic, 1, 1) for topic in (topics.input, topics.overflow)]
                )
            self.producer = GatedProducer(self.plan, kafka)
        if not kafka_up:
            self.producer.gate.clear()
        self._stop = asyncio.Event()
        self.task = asyncio.create_task(bridge.run(self.producer, self._stop))
        self._exits.push_async_callback(cancel, self.task)
        await eventually(lambda: self.metric("bridge_up") or self.metric("bridge_errors_total"))
        return bridge

    async def stop(self):
        self._stop.set()
        await self.task

    def metric(self, name):
        return REGISTRY.get_sample_value(f"streamapp_{name}", {"pipeline": self.name})

    @property
    def bodies(self):
        return [body for _, body in self.producer.written]

    async def bridged(self, bodies):
        await until_equal(lambda: self.bodies, bodies, timeout=20)

    async def envelopes(self):
        """As they are in Kafka."""
        return [read_envelope(it) for it in await self.site.records(self.plan.topics.input)]

    async def api(self, operation, request=None):
        body = json.dumps(request).encode() if request else b""
        reply = json.loads((await self.admin.request(f"$JS.API.{operation}", body, 10)).data)
        assert "error" not in reply, reply
        return reply

    async def add_stream(self, name="IN", subjects=("feed.in",), **config):
        await self.api(f"STREAM.CREATE.{name}", {"name": name, "subjects": subjects, **config})

    async def add_consumer(self, stream="IN", **config):
        usual = {"durable_name": "bridge", "ack_policy": "explicit", "filter_subject": "feed.in"}
        request = {"stream_name": stream, "config": usual | config}
        await self.api(f"CONSUMER.DURABLE.CREATE.{stream}.bridge", request)

    async def streams(self):
        return (await self.api("STREAM.NAMES"))["streams"] or []

    async def consumer(self, stream="IN", name="bridge"):
        return await self.api(f"CONSUMER.INFO.{stream}.{name}")

    async def settled(self, stream="IN"):
        async def outstanding():
            info = await self.consumer(stream)
            return info["num_pending"], info["num_ack_pending"]

        await until_equal(outstanding, (0, 0), timeout=20)

    async def stored(self, stream):
        state = (await self.api(f"STREAM.INFO.{stream}"))["state"]
        numbers = range(state["first_seq"], state["last_seq"] + 1) if state["messages"] else []
        return [await self.js.get_msg(stream, number) for number in numbers]

    async def publish(self, bodies, subject="feed.in"):
        """The last one is confirmed, and so are those before it."""
        await eventually(lambda: self.admin.is_connected)
        for body in bodies[:-1]:
            await self.admin.publish(subject, body)
        await self.js.publish(subject, bodies[-1], timeout=20)

    async def publish_raw(self, subject, block, body):
        """What nats-py would refuse to send, and other clients send all the same."""
        address = urlsplit(self.url)
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        sizes = b"%d %d" % (len(block), len(block + body))
        writer.write(b'CONNECT {"verbose":false,"headers":true}\r\n')
        writer.write(b"HPUB %b %b\r\n%b%b\r\nPING\r\n" % (subject, sizes, block, body))
        await reader.readuntil(b"PONG\r\n")
        writer.close()


def numbered(count, start=0):
    return [b"%d" % number for number in range(start, start + count)]


async def provision(*dependencies):
    """As a worker does: look at everything, then create what is missing."""
    for finding in [it for each in dependencies for it in await each.survey()]:
        assert finding.state != "wrong", finding
        if finding.create:
            await finding.create()


async def details(dependency, state):
    return "\n".join(it.detail for it in await dependency.survey() if it.state == state)


async def trouble(dependency):
    """Why the check fails, or an empty text."""
    try:
        await dependency.check()
    except DependencyDown as down:
        return down.reason
    return ""


async def cancel(task):
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


async def _ignore(error):
    pass
