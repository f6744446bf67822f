"""`Rabbit`."""

import asyncio

import aio_pika
import pytest

from streamapp import DependencyDown, Rabbit, TransientError
from streamapp.connections.rabbitmq.link import Broker
from streamapp.errors import Unavailable
from streamapp.output import Send
from tests.sources.rig import configure
from tests.support.outages import assert_all_done, assert_held
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


@pytest.fixture
async def channel(site):
    async with await aio_pika.connect(site.stack.rabbitmq_url) as connection:
        yield (channel := await connection.channel())
        await channel.exchange_delete(site.name)


async def bound(site, channel, key="#", **arguments):
    queue = await channel.declare_queue(exclusive=True, arguments=arguments)
    await queue.bind(site.name, key)
    return queue


async def drained(queue):
    messages = []
    while message := await queue.get(no_ack=True, fail=False):
        messages.append(message)
    return messages


async def passes(output):
    try:
        await output.check()
    except DependencyDown:
        return False
    return True


async def test_messages_arrive_in_order_and_checks_deliver_nothing(site, ready, channel):
    output = await ready(Rabbit(site.name))
    queue = await bound(site, channel)
    await output.check()
    sends = [Send(b"%d" % n, b"k%d" % (n % 3), {"A": "b"}, f"id{n}") for n in range(10)]
    await output.deliver(sends)
    messages = await drained(queue)
    assert [
        Send(got.body, got.routing_key.encode(), got.headers, got.message_id) for got in messages
    ] == sends
    assert {message.delivery_mode for message in messages} == {2}


async def test_an_unroutable_message_fails_only_its_own_sender(site, ready, channel):
    output = await ready(Rabbit(site.name))
    queue = await bound(site, channel, "known")
    calls = [output.send(key, key=key) for key in ("known", "unknown", "known")]
    first, error, last = await asyncio.gather(*calls, return_exceptions=True)
    assert (first, type(error), last) == (None, TransientError, None)
    assert "no route" in str(error) and "'unknown'" in str(error)
    assert len(await drained(queue)) == 2
    await output.check()


async def test_a_full_queue_and_a_deleted_exchange_are_outages(site, ready, channel):
    output = await ready(Rabbit(site.name))
    await bound(site, channel, **{"x-max-length": 0, "x-overflow": "reject-publish"})
    with pytest.raises(Unavailable, match="a queue is full"):
        await output.send(b"1")
    assert not await passes(output)

    await channel.exchange_delete(site.name)
    errors = []
    for _ in range(30):  # in some rounds the connection is lost just as a send ends
        errors += await asyncio.gather(*map(output.send, range(20)), return_exceptions=True)
    assert all(isinstance(error, Unavailable) for error in errors), errors
    assert any("no exchange" in error.reason for error in errors)
    assert not await passes(output)
    assert not await passes(output)  # on a new connection, if the refusals cost the first
    assert await output.survey() == []
    await channel.declare_exchange(site.name, "fanout")
    queue = await bound(site, channel)
    await output.check()
    await output.send(b"2")
    assert [message.body for message in await drained(queue)] == [b"2"]


async def test_a_lost_confirm_is_an_outage_and_a_cancelled_send_harms_no_other(
    site, ready, channel
):
    with Proxy(site.stack.rabbitmq_url) as proxy:
        site.configure({"rabbitmq.url": proxy.url})
        output = await ready(Rabbit(site.name))
        queue = await bound(site, channel)
        await output.send(b"first")
        cancelled, kept = (asyncio.create_task(output.send(body)) for body in (b"a", b"kept"))
        await asyncio.sleep(0)  # one turn of the loop, in which both begin
        cancelled.cancel()
        await kept
        assert b"kept" in [message.body for message in await drained(queue)]

        proxy.lose_reply(b"unconfirmed")
        with pytest.raises(Unavailable):
            await output.send(b"unconfirmed")
        proxy.refuse()
        assert not await passes(output)
        proxy.heal()
        await eventually(lambda: passes(output))
        await output.send(b"again")


async def test_senders_share_one_attempt_to_connect_and_one_that_gave_up_sends_nothing(
    site, ready, channel, monkeypatch
):
    output = await ready(Rabbit(site.name))
    queue = await bound(site, channel)
    await output.close()
    connect, attempts = Broker.connect, []

    async def when_told(broker):
        attempts.append(asyncio.get_running_loop().create_future())
        await attempts[-1]
        return await connect(broker)

    monkeypatch.setattr(Broker, "connect", when_told)
    failing = asyncio.gather(*map(output.send, range(20)), return_exceptions=True)
    (await eventually(lambda: attempts)).pop().set_exception(DependencyDown("rabbitmq", "silent"))
    assert {type(error) for error in await asyncio.wait_for(failing, 10)} == {Unavailable}

    abandoned, kept = (asyncio.create_task(output.send(body)) for body in (b"a", b"kept"))
    await eventually(lambda: attempts)
    abandoned.cancel()
    attempts.pop().set_result(None)
    await kept
    assert [message.body for message in await drained(queue)] == [b"kept"]


async def test_a_worker_holds_while_the_broker_is_away(site, channel):
    configure(site, "other")
    configure(site, "relay", module="tests.outputs.relay", to=site.name)
    with Proxy(site.stack.rabbitmq_url) as proxy:
        site.configure({"rabbitmq.url": proxy.url})
        worker = await site.worker()
        queue = await bound(site, channel)
        proxy.refuse()
        await site.produce(site.topics("relay").input, [b'{"order": 1}'])
        await assert_held(worker, "rabbitmq")
        proxy.heal()
        for pipeline in ("relay", "other"):
            await assert_all_done(site, worker, pipeline, 1)
        assert await worker.stop() == 0
    assert len(await drained(queue)) == 1
    assert "Traceback" not in worker.log
