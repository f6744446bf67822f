import asyncio

import pytest
from yarl import URL

from streamapp import SetupError
from streamapp.connections.rabbitmq import link
from tests.rabbitmq.rig import numbered
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, until_equal

QUORUM = {"x-queue-type": "quorum"}
UNLIMITED = QUORUM | {"x-delivery-limit": 2**31 - 1}


async def states(bridge):
    return [finding.state for finding in await bridge.survey()]


async def test_a_survey_changes_nothing_and_lists_what_to_create(rig):
    bridge = rig.build(routing_keys=["a.*", "b"])

    exchange, queue, binding = await bridge.survey()

    assert exchange.detail == f"a durable topic exchange named {rig.name}"
    assert queue.detail == f"a durable quorum queue named {rig.name}"
    assert binding.detail.endswith("for 'a.*', 'b'")
    assert await states(bridge) == ["missing"] * 3
    assert "NOT_FOUND" in await rig.problem()

    await rig.provision()
    for key in ("a.1", "b", "c"):
        await rig.publish([b""], key=key)

    assert await states(rig.build()) == ["ok"] * 2
    await until_equal(rig.queue, (2, 0))
    await rig.declare(arguments=UNLIMITED)  # Refused if it has any others.


async def test_attaches_to_a_queue_with_arguments_of_its_own(rig):
    """mosquito/aio-pika#565."""
    await rig.declare(arguments=UNLIMITED | {"x-max-length": 77, "x-overflow": "reject-publish"})
    await rig.publish(numbered(3))

    await rig.start(exchange=None, queue_type="classic")

    await rig.until_all(numbered(3))
    assert await states(rig.bridge) == ["ok"]
    assert rig.metric("bridge_errors_total") == 0


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [b"theirs"]), ({"routing_keys": ["ours"]}, [b"ours", b"theirs"])],
)
async def test_an_existing_queue_gains_only_the_bindings_that_are_asked_for(rig, options, expected):
    async with rig.channel() as channel:
        await channel.declare_exchange(rig.name, "topic", durable=True)
        await (await channel.declare_queue(rig.name, durable=True)).bind(rig.name, "theirs")
    await rig.start(**options)

    for key in ("other", "ours", "theirs"):
        await rig.publish([key.encode()], key=key)

    assert [body for _, body in await rig.until_all(expected)] == expected


async def test_a_deleted_exchange_is_noticed_and_bound_again(rig):
    rig.build()
    await rig.provision()
    async with rig.channel() as channel:
        await channel.exchange_delete(rig.name)
    assert "no exchange" in await rig.problem()

    await rig.provision()
    await rig.bridge.send([b"routed"])

    assert await rig.problem() is None
    await until_equal(rig.queue, (1, 0))


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"durable": False}, "not durable"),
        ({"auto_delete": True}, "auto-delete"),
        ({"arguments": {"x-expires": 600_000}}, "x-expires"),
        ({"arguments": UNLIMITED | {"x-message-ttl": 5}}, "expire unread"),
        ({"arguments": {"x-max-length-bytes": 500}}, "drops its oldest at x-max-length-bytes"),
        ({"arguments": QUORUM}, "after 20 redeliveries"),
        (
            {
                "arguments": QUORUM
                | {"x-delivery-limit": 5, "x-single-active-consumer": True}
                | {"x-dead-letter-exchange": "7"}
            },
            "after 5 redeliveries",
        ),
    ],
)
async def test_warns_of_a_queue_that_can_lose_messages(rig, options, warning):
    await rig.declare(**options)
    [finding] = await rig.build(exchange=None).survey()
    assert finding.state == "warning"
    assert warning in finding.detail


@pytest.mark.parametrize(("ours", "left"), [(True, 5), (False, 0)])
async def test_a_new_queue_outlasts_the_default_delivery_limit(rig, ours, left):
    rig.build(exchange=None)
    await (rig.provision() if ours else rig.declare(arguments=QUORUM))
    await rig.publish(numbered(5))

    for _ in range(21):
        async with rig.channel() as channel:
            queue = await channel.get_queue(rig.name)
            for _ in range(5):
                await eventually(lambda queue=queue: queue.get(fail=False))
    await rig.publish([b"last"])

    await until_equal(rig.queue, (left + 1, 0))


async def test_a_stream_is_refused_even_if_it_replaces_the_queue_later(rig):
    await rig.start(exchange=None)
    await rig.stop()
    async with rig.channel() as channel:
        await channel.queue_delete(rig.name)
    await rig.declare(arguments={"x-queue-type": "stream"})

    await rig.run(up=False)
    await eventually(lambda: rig.metric("bridge_errors_total"))
    assert "is a stream" in await rig.problem()
    assert rig.metric("bridge_up") == 0

    [finding] = await rig.build(exchange=None).survey()
    assert finding.state == "wrong"
    assert "bind a quorum queue" in finding.detail


async def test_a_silent_node_is_passed_over(rig, broker_url, monkeypatch):
    monkeypatch.setattr(link, "_CONNECT_TIMEOUT", 1.5)
    with Proxy(broker_url) as silent:
        silent.swallow()
        starting = asyncio.create_task(rig.start(f"{silent.url}, {broker_url}"))
        await eventually(lambda: silent.connections)
        monkeypatch.setattr(link, "_CONNECT_TIMEOUT", 30)  # the next node may take its time
        await starting
        await rig.publish([b"1"])
        await rig.until_all([b"1"])
        assert silent.connections == 1


async def test_a_check_that_is_cut_short_leaves_the_next_node_to_the_next(rig, broker_url):
    with Proxy(broker_url) as silent:
        silent.swallow()
        await rig.declare()
        check = asyncio.create_task(rig.build(f"{silent.url},{broker_url}", exchange=None).check())
        await eventually(lambda: silent.connections)
        check.cancel()
        await asyncio.wait([check])

        assert await rig.problem() is None
        assert silent.connections == 1


async def test_warns_of_a_direct_exchange_without_keys(rig):
    rig.build(exchange_type="direct")
    await rig.provision()
    assert "set routing_keys" in (await rig.bridge.survey())[-1].detail


async def test_says_in_one_line_why_it_cannot_connect(rig, broker_url, stack):
    url = URL(broker_url)
    with Proxy(broker_url) as proxy:
        proxy.refuse()
        for wrong, reason in [
            (url.with_password("not-the-password"), "ACCESS_REFUSED"),
            (url.with_path("/nowhere"), "vhost nowhere not found"),
            (url.with_port(URL(stack.nats_url).port), "does not speak AMQP"),
            (url.with_scheme("amqps"), "cannot connect"),
            (proxy.url, f"cannot connect to 127.0.0.1:{proxy.port}"),
        ]:
            rig.build(str(wrong))
            problem = await rig.problem()
            assert reason in problem
            assert "\n" not in problem
            assert "not-the-password" not in problem


async def test_refuses_settings_that_cannot_work(rig):
    for url in ("amqp://u:pa/ss-word@localhost", "amqp://u:12#ss-word@localhost", "amqp://"):
        with pytest.raises(SetupError, match="percent-encoded") as refusal:
            rig.build(url)
        assert "ss-word" not in str(refusal.value)
    with pytest.raises(SetupError, match="several such URLs"):
        rig.build("amqp://one,two/")
    with pytest.raises(SetupError, match="several virtual hosts"):
        rig.build("amqp://one/shop, amqp://two")
    for options in ({"queue": "a*b"}, {"exchange": "x" * 128}, {"routing_keys": ["é" * 128]}):
        with pytest.raises(SetupError, match="cannot use the RabbitMQ queue"):
            rig.build(**options)
