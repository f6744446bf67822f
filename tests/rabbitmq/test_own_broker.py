"""What needs a broker that may be restarted, with its own users and a short consumer timeout."""

import gc
import json
import tempfile
from asyncio import to_thread
from pathlib import Path

import pytest
from aio_pika import Channel
from yarl import URL

from streamapp import SetupError
from streamapp.stack import Stack
from tests.rabbitmq.rig import numbered
from tests.support.waiting import eventually, until_equal

pytestmark = pytest.mark.xdist_group("own-rabbitmq")

PASSWORD = "p@ss/w:rd#%41"
VHOSTS = ("/", "team@shop")
RIGHTS = {"guest": (".*", ".*", ".*"), "reader": ("", "", ".*"), "nobody": ("", "", "")}


@pytest.fixture(scope="module")
def broker():
    definitions = {
        "vhosts": [{"name": vhost} for vhost in VHOSTS],
        "users": [
            {"name": user, "password": "guest" if user == "guest" else PASSWORD, "tags": []}
            for user in RIGHTS
        ],
        "permissions": [
            {"user": user, "vhost": vhost, "configure": configure, "write": write, "read": read}
            for vhost in VHOSTS
            for user, (configure, write, read) in RIGHTS.items()
        ],
    }
    with tempfile.TemporaryDirectory(prefix="streamapp-test-") as directory:
        file = Path(directory, "definitions.json")
        file.write_text(json.dumps(definitions))
        private = Stack(Path(directory, "stack"), ["rabbitmq"])
        private.configure("rabbitmq", f"load_definitions = {file}")
        with private:
            # The broker looks for overdue deliveries once a minute unless told otherwise.
            advanced = Path(directory, "stack", "rabbitmq", "advanced.config")
            advanced.write_text("[{rabbit, [{channel_tick_interval, 200}]}].")
            private.stop("rabbitmq")
            private.start("rabbitmq")
            yield private
            private.discard()


@pytest.fixture
def broker_url(broker):
    return broker.rabbitmq_url


@pytest.fixture(params=[False, True], ids=["may-look", "may-not-look"])
def any_version(request, monkeypatch):
    """Some versions ask the same rights for a passive declare as for an active one.

    This one does not, so the stand-in for those is to make a restricted user's declares active.
    """

    def stricter(declare):
        async def call(channel, *arguments, **options):
            if channel._connection.url.user != "guest":
                options["passive"] = False
            return await declare(channel, *arguments, **options)

        return call

    if request.param:
        for name in ("declare_queue", "declare_exchange"):
            monkeypatch.setattr(Channel, name, stricter(getattr(Channel, name)))
    return request.param


def as_user(rig, user):
    rig.site.configure({"rabbitmq.password": PASSWORD})
    return str(URL(rig.admin_url).with_user(user).with_password(None))


async def test_one_consumer_returns_after_a_restart(rig, broker):
    """mosquito/aio-pika#626, #231 and #536."""
    await rig.start()
    await rig.bridge.check()
    rig.kafka.gate.clear()
    await rig.publish(numbered(200))
    await rig.kafka.stalled.wait()
    gc.collect()

    await to_thread(broker.stop, "rabbitmq")
    rig.kafka.gate.set()
    assert "cannot connect" in await rig.problem()
    assert rig.metric("bridge_up") == 0
    await to_thread(broker.start, "rabbitmq")

    await rig.until_all(numbered(200))
    await until_equal(rig.queue, (0, 1))
    assert await rig.problem() is None


async def test_outlasts_the_consumer_timeout(rig, caplog):
    """mosquito/aio-pika#288."""
    await rig.declare(arguments={"x-queue-type": "quorum", "x-consumer-timeout": 5000})
    await rig.start(exchange=None)
    rig.kafka.gate.clear()
    await rig.publish(numbered(20))
    await rig.until_up(0)
    assert "timed out" in await rig.problem()

    rig.kafka.gate.set()
    await rig.until_up(1)
    await rig.publish(numbered(20, start=20))
    await rig.until_all(numbered(40))
    await rig.stop()

    # An old delivery tag would have closed the new channel, or settled another message.
    assert rig.metric("bridge_errors_total") == 1
    await until_equal(rig.queue, (0, 0))


async def test_stops_with_a_goodbye(rig, broker):
    await rig.start()
    await rig.publish(numbered(3))
    await rig.until_bridged(3)
    log = broker.directory / "rabbitmq" / "server.log"
    before = len(log.read_text())

    await rig.stop()

    def goodbyes():
        return [it for it in log.read_text()[before:].splitlines() if rig.name in it]

    await eventually(lambda: any("closing AMQP connection" in line for line in goodbyes()))
    assert not any("[warning]" in line for line in goodbyes())


async def test_serves_a_user_who_may_only_consume(rig, any_version):
    rig.build()
    await rig.provision()
    await rig.publish(numbered(3))

    await rig.start(as_user(rig, "reader"), routing_keys=["#"])

    arrivals = await rig.until_all(numbered(3))
    assert await rig.problem() is None
    assert (await rig.bridge.survey())[1].state == ("warning" if any_version else "ok")
    assert not any("x-delivery-count" in envelope.headers for envelope, _ in arrivals)
    assert rig.metric("bridge_errors_total") == 0


async def test_says_what_an_administrator_must_create(rig, any_version):
    rig.build(as_user(rig, "reader"))
    with pytest.raises(SetupError, match=f"Have an administrator create a durable .* {rig.name}"):
        await rig.provision()


async def test_waits_for_a_queue_that_it_may_not_create_again(rig):
    await rig.declare()
    await rig.start(as_user(rig, "reader"), exchange=None)
    async with rig.channel() as channel:
        await channel.queue_delete(rig.name)
    await eventually(lambda: rig.metric("bridge_errors_total") > 1)
    assert await rig.problem()

    await rig.declare()
    await rig.publish([b"back"])

    await rig.until_all([b"back"])


async def test_a_user_without_rights_is_told_so(rig, any_version):
    await rig.declare()
    [finding] = await rig.build(as_user(rig, "nobody"), exchange=None).survey()
    assert finding.state == "wrong"
    assert "needs read permission" in finding.detail


async def test_a_user_who_may_only_consume_is_refused_a_stream(rig, any_version):
    await rig.declare(arguments={"x-queue-type": "stream"})
    [finding] = await rig.build(as_user(rig, "reader"), exchange=None).survey()
    assert finding.state == "wrong"
    assert "is a stream" in finding.detail


async def test_a_virtual_host_may_hold_an_at_sign(rig):
    rig.admin_url += "team%40shop"
    assert '"vhost": "team@shop"' in (await rig.build().survey())[0].command
    await rig.start()
    await rig.publish([b"1"])
    await rig.until_all([b"1"])
