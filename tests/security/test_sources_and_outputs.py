"""The documented rights are enough for a topic source and the outputs, and a lack is named."""

import asyncio
import json

import aio_pika
import pytest

from streamapp import DependencyDown, PermanentError, Rabbit
from streamapp.errors import Unavailable
from streamapp.output import Send
from tests.security.kafka_admin import grant
from tests.security.servers import documented
from tests.security.support import findings
from tests.sources.rig import create_topic
from tests.support.waiting import eventually, until_equal

pytestmark = pytest.mark.xdist_group("security")

RELAY = """
from streamapp import Kafka, Pipeline, Rabbit

outputs = [Kafka("shop.invoices"), Rabbit("dashboard.notifications")]
orders = Pipeline("orders", needs=outputs)

@orders.handler
async def relay(message):
    for output in outputs:
        await output.send(message.body, key="relayed")
"""


@pytest.fixture
async def channel(servers):
    async with await aio_pika.connect(servers.stack.rabbitmq_url) as connection:
        yield await connection.channel()


async def test_a_relay_with_the_documented_rights(servers, site, channel, monkeypatch):
    (site.directory / "relay_with_rights.py").write_text(RELAY)
    monkeypatch.syspath_prepend(site.directory)
    section = {"module": "relay_with_rights", "topic": "billing.payments"}
    site.configure({"kafka.prefix": "streamapp", "pipelines.orders": section})
    await create_topic(site, "billing.payments")
    await site.produce("billing.payments", [b"paid"])
    assert not any(line.failed for line in await findings(site.settings, create=True))
    queue = await channel.declare_queue(exclusive=True)
    await queue.bind("dashboard.notifications", "relayed")
    administrator = site.settings.kafka.brokers

    login = servers.kafka(mechanism="SCRAM-SHA-512") | {"partitions": 2}
    site.configure({"kafka": login, "rabbitmq": servers.rabbitmq()})

    async def denials():
        lines = await findings(site.settings)
        return [line.detail.partition(". `")[0] for line in lines if line.failed]

    assert await denials() == [
        "this user lacks Read on the topic billing.payments",
        "this user lacks Read on the group streamapp.orders.source",
        "this user lacks Write on the topic shop.invoices",
    ]
    await grant(servers.stack, documented("Kafka ACLs for other topics"))
    await until_equal(denials, [])

    worker = await site.worker()
    assert (await eventually(lambda: queue.get(fail=False))).body == b"paid"
    assert await worker.stop() == 0
    site.configure({"kafka": {"brokers": administrator}})
    assert [record.value for record in await site.records("shop.invoices")] == [b"paid"]
    await channel.exchange_delete("dashboard.notifications")


async def test_an_exchange_without_write_permission_is_named(servers, site, channel):
    await channel.declare_exchange(site.name, "topic")
    site.configure({"rabbitmq": servers.rabbitmq()})
    (output := Rabbit(site.name)).configure(site.settings, "orders")
    [finding] = await output.survey()
    assert finding.state == "wrong" and "needs write permission" in finding.detail
    with pytest.raises(DependencyDown, match="ACCESS_REFUSED"):
        await output.check()
    await output.close()


@pytest.mark.long
async def test_a_broker_s_size_limit_and_alarm(servers, site, channel):
    """Here because these servers can be reconfigured."""

    async def evaluate(expression):  # in a thread, or the connections would miss their heartbeats
        await asyncio.to_thread(servers.shell, f"rabbitmqctl eval {json.dumps(expression)}")

    await channel.declare_exchange(site.name, "fanout")
    await (await channel.declare_queue(exclusive=True)).bind(site.name)
    (output := Rabbit(site.name)).configure(site.settings, "orders")
    alarm = "{resource_limit, disk, node()}"

    async def problem():
        try:
            await output.check()
        except DependencyDown as down:
            return down.reason

    try:
        await evaluate("persistent_term:put(max_message_size, 1000).")
        with pytest.raises(PermanentError, match="limit of 1,000"):
            await output.deliver([Send(b"x" * 1001, b"%d" % key) for key in range(20)])
        with pytest.raises(PermanentError):
            output.verify(Send(b"x" * 1001))
        await until_equal(problem, None)

        await evaluate(f"rabbit_alarm:set_alarm({{{alarm}, []}}).")
        assert "blocks publishers (low on disk)" in await eventually(problem)
        with pytest.raises(Unavailable):
            await output.send(b"1")
    finally:
        await evaluate(
            f"rabbit_alarm:clear_alarm({alarm}), persistent_term:put(max_message_size, 16777216)."
        )
    await until_equal(problem, None)
    await output.send(b"2")
    await output.close()
