import asyncio
import json
import struct
import time

import pytest
from aiormq import spec

from streamapp import SetupError
from streamapp.connections.kafka import overflow
from streamapp.connections.rabbitmq import wire
from streamapp.errors import StreamappError
from tests.rabbitmq.rig import numbered
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, until_equal


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
async def test_copies_bodies_unchanged_and_in_order(rig, queue_type):
    bodies = [b"", b"\xff\x00AMQP\xce", bytes(range(256)) * 2000, *numbered(1500)]
    await rig.start(queue_type=queue_type, prefetch=100)
    await rig.bridge.send(bodies)

    arrivals = await rig.until_bridged(len(bodies))
    await rig.stop()

    assert [body for _, body in arrivals] == bodies
    assert len({envelope.origin for envelope, _ in arrivals}) == len(bodies)
    await until_equal(rig.queue, (0, 0))
    assert (rig.metric("bridge_up"), rig.metric("bridge_errors_total")) == (0, 0)


async def test_the_envelope_says_where_a_message_came_from(rig):
    await rig.start(routing_keys=["order.*"])
    before = time.time()
    await rig.publish(
        [b"{}"],
        key="order.placed",
        message_id="m-1",
        correlation_id="c-1",
        content_type="application/json",
        content_encoding="gzip",
        timestamp=1_700_000_000,
        headers={"tenant": "Zürich", "tries": 3, "urgent": True, "route": {"via": ["a", 1]}},
    )

    [(envelope, _)] = await rig.until_bridged(1)

    assert envelope.origin.startswith("amqp:")
    assert before <= envelope.received <= time.time()
    assert (envelope.stream, envelope.consumer) == (rig.name, rig.name)
    assert (envelope.subject, envelope.transport_id) == ("order.placed", "m-1")
    assert envelope.headers == {
        "tenant": "Zürich",
        "tries": "3",
        "urgent": "true",
        "route": '{"via":["a",1]}',
        "Content-Type": "application/json",
        "Content-Encoding": "gzip",
        "amqp-content-type": "application/json",
        "amqp-content-encoding": "gzip",
        "amqp-correlation-id": "c-1",
        "amqp-timestamp": "1700000000",
    }


async def test_a_publishers_own_content_header_stands(rig):
    await rig.start()
    await rig.publish([b""], content_encoding="utf-8", headers={"content-encoding": "gzip"})
    [(envelope, _)] = await rig.until_bridged(1)
    assert envelope.headers == {"content-encoding": "gzip", "amqp-content-encoding": "utf-8"}


class RawProperties(spec.Basic.Properties):
    """Properties as another client would write them, and aio-pika would not."""

    def __init__(self, raw):
        self.raw, self.message_id = raw, "unused"

    def marshal(self):
        return self.raw


def sized(content):
    return struct.pack(">I", len(content)) + content


def entry(name, value):
    return bytes([len(name)]) + name + value


async def test_odd_properties_do_not_cost_the_connection(rig):
    """mosquito/aiormq#186 and #213, gmr/pamqp#40."""
    far_future = struct.pack(">Q", 2**63 + 5)
    deep = b"V"
    for _ in range(1500):
        deep = b"F" + sized(entry(b"x", deep))
    table = [
        entry(b"caf\xe9", b"S" + sized(b"\xff\xfe")),
        entry(b"bytes", b"x" + sized(b"\x80")),
        entry(b"when", b"T" + far_future),
        entry(b"x-death", b"A" + sized(b"F" + sized(entry(b"time", b"T" + far_future)))),
        entry(b"deep", deep),
        entry(b"huge", b"S" + sized(b"h" * 50_000)),
    ]
    flags = struct.pack(">H", 0x2000 | 0x0080 | 0x0040)  # headers, message id, timestamp
    odd = RawProperties(flags + sized(b"".join(table)) + b"\x02\xc3\x28" + far_future)
    await rig.start(queue_type="classic")

    async with rig.channel() as channel:
        underlay = await channel.get_underlay_channel()
        await underlay.basic_publish(b"odd", routing_key=rig.name, properties=odd)
    await rig.publish([b"next"])
    (envelope, first), (_, second) = await rig.until_bridged(2)

    assert (first, second, rig.metric("bridge_errors_total")) == (b"odd", b"next", 0)
    assert envelope.transport_id == r"\xc3("
    assert '"..."' in envelope.headers.pop("deep")
    assert json.loads(envelope.headers.pop("x-death")) == [{"time": 2**63 + 5}]
    assert envelope.headers == {
        r"caf\xe9": r"\xff\xfe",
        "bytes": r"\x80",
        "when": str(2**63 + 5),
        "amqp-timestamp": str(2**63 + 5),
        "streamapp-headers-dropped": "1",
    }


async def test_acknowledges_nothing_that_kafka_has_not_confirmed(rig):
    await rig.start()
    rig.kafka.gate.clear()
    await rig.publish(numbered(20))
    await rig.kafka.stalled.wait()

    rig.task.cancel()

    await until_equal(rig.queue, (20, 0))
    assert await rig.arrivals() == []


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
async def test_stopping_finishes_what_was_taken_and_repeats_nothing(rig, queue_type):
    await rig.start(queue_type=queue_type, prefetch=30)
    rig.kafka.gate.clear()
    await rig.publish(numbered(100))
    await until_equal(rig.queue, (70, 1))

    rig.stopping.set()
    await eventually(lambda: rig.kafka.stalled.is_set())
    if queue_type == "classic":  # A quorum queue counts a consumer until it has settled.
        await until_equal(rig.queue, (70, 0))
    rig.kafka.gate.set()
    await rig.stop()
    assert 30 <= rig.metric("bridged_total") < 100

    await rig.run()
    await rig.until_bridged(100)
    await rig.stop()
    assert [body for _, body in await rig.arrivals()] == numbered(100)


async def test_pauses_without_requeueing_while_kafka_is_away(rig, stack, caplog):
    """Particular/NServiceBus.RabbitMQ#1550, with a delivery limit of 1 in place of 20."""
    await rig.declare(arguments={"x-queue-type": "quorum", "x-delivery-limit": 1})
    with Proxy(stack.kafka_brokers[0]) as kafka, Proxy(stack.rabbitmq_url) as broker:
        kafka.refuse()
        rig.build(broker.url, exchange=None)
        await rig.run()
        rig.kafka.settings = rig.kafka.settings.model_copy(update={"brokers": [kafka.url]})
        await rig.publish(numbered(50))
        await eventually(lambda: "bridge is waiting: kafka is down" in caplog.text)
        await until_equal(rig.queue, (0, 1))

        broker.cut()
        await until_equal(rig.queue, (50, 0))
        kafka.heal()
        arrivals = await rig.until_all(numbered(50))

    assert {envelope.headers.get("x-delivery-count") for envelope, _ in arrivals} <= {None, "1"}


async def test_takes_no_more_messages_while_a_write_waits(rig, stack):
    with Proxy(stack.rabbitmq_url) as broker:
        await rig.start(broker.url)
        rig.kafka.gate.clear()
        await rig.publish(numbered(10))
        await rig.kafka.stalled.wait()
        broker.cut()
        await rig.until_up(0)
        connections = broker.connections

        await asyncio.sleep(1.5)  # Longer than the pause before a reconnection.

        assert broker.connections == connections
        assert "no consumer" in await rig.problem()
        rig.kafka.gate.set()
        await rig.until_all(numbered(10))
        await until_equal(rig.problem, None)


async def test_large_bodies_wait_in_the_broker_and_not_in_memory(rig, broker_url, monkeypatch):
    monkeypatch.setattr(wire, "MAX_WAITING", 1_000_000)
    sizes, take = [], wire.Wire.take

    def measured(self):
        deliveries = take(self)
        sizes.append(sum(len(delivery.body) for delivery in deliveries))
        return deliveries

    monkeypatch.setattr(wire.Wire, "take", measured)
    bodies = [bytes([n]) * 400_000 for n in range(30)] + [b"x" * 2_500_000]
    await rig.start(f"{broker_url}?heartbeat=3", queue_type="classic")
    rig.kafka.gate.clear()
    await rig.publish(bodies)

    await asyncio.sleep(8.5)  # No heartbeat is read meanwhile, and that must not count as silence.
    rig.kafka.gate.set()
    *small, (large, _) = await rig.until_bridged(len(bodies))

    assert [body for _, body in small] == bodies[:-1]
    assert await overflow.fetch(rig.kafka, large.overflow) == bodies[-1]
    assert max(sizes) < 4_000_000
    assert rig.metric("bridge_errors_total") == 0


async def test_comes_back_after_its_queue_is_deleted(rig):
    await rig.start()
    async with rig.channel() as channel:
        await channel.queue_delete(rig.name)
    await eventually(lambda: rig.metric("bridge_errors_total"))
    assert await rig.problem()

    await rig.until_up(1)
    await rig.publish([b"again"], key="any")

    await rig.until_all([b"again"])
    assert await rig.problem() is None


async def test_notices_a_connection_that_has_gone_silent(rig, broker_url, caplog):
    with Proxy(broker_url) as proxy:
        await rig.start(f"{proxy.url}?heartbeat=1")
        proxy.swallow()
        await rig.publish(numbered(5))
        await rig.until_up(0)
        assert "no heartbeat" in caplog.text

        proxy.heal(reset=False)
        await rig.until_all(numbered(5))


async def test_ends_promptly_when_the_broker_is_a_black_hole(rig, broker_url):
    with Proxy(broker_url) as proxy:
        await rig.start(f"{proxy.url}?heartbeat=0")
        await rig.bridge.check()
        proxy.swallow()

        with pytest.raises(TimeoutError):
            await asyncio.wait_for(rig.bridge.check(), 0.2)
        rig.task.cancel()
        await asyncio.wait([rig.task], timeout=8)
        await asyncio.wait_for(rig.bridge.close(), 8)

        assert rig.task.cancelled()
        proxy.heal()
        assert await rig.problem() is None


async def test_only_a_running_bridge_reports_the_depth(rig):
    rig.build(prefetch=5, queue_type="classic")
    await rig.provision()
    await rig.publish(numbered(25))
    await rig.bridge.check()
    assert rig.metric("source_pending_messages") == 0

    await rig.prepare_kafka()
    rig.kafka.gate.clear()
    await rig.run()
    await until_equal(rig.queue, (20, 1))
    await rig.bridge.check()
    assert rig.metric("source_pending_messages") == 20

    rig.kafka.gate.set()
    await rig.stop()
    assert rig.metric("source_pending_messages") == 0


async def test_sends_persistently_with_a_key_that_matches(rig):
    rig.build(routing_keys=["alarm.*.#"])
    await rig.provision()

    await rig.bridge.send([b"one"])

    async with rig.channel() as channel:
        message = await (await channel.get_queue(rig.name)).get(no_ack=True)
    assert (message.body, message.delivery_mode) == (b"one", 2)


@pytest.mark.parametrize("exchange", [None, "amq.topic", "absent"])
async def test_sending_reports_a_message_without_a_route(rig, exchange):
    rig.build(exchange=exchange, routing_keys=[rig.name])
    with pytest.raises(SetupError, match=r"no route .* `streamapp provision`"):
        await rig.bridge.send(numbered(3))


async def test_sending_reports_a_full_queue(rig):
    await rig.declare(arguments={"x-max-length": 2, "x-overflow": "reject-publish"})
    with pytest.raises(StreamappError, match="a queue is full"):
        await rig.build(exchange=None).send(numbered(10))
