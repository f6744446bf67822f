"""The main job under the faults that it is built for, from NATS to rows and published JSON."""

import asyncio
import json
import shutil
from datetime import UTC, datetime

import nats
import pytest

from agents.telegrams.samples import heading_id, telegram
from streamapp.bridges.sources import bridge_for
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, until_equal

ROWS = "SELECT uuid, message_id, received_at, content FROM aviation.telegrams ORDER BY uuid"


class Telegrams:
    def __init__(self, site):
        self.site = site
        self.published = []
        """Every publish, repeats too, as (Nats-Msg-Id, uuid, messageId)."""
        self._when = datetime.now(UTC)

    async def send(self, numbers, flight=None):
        bridge = bridge_for(self.site.plan("telegrams"))
        await bridge.send([telegram(n, when=self._when, flight=flight) for n in numbers])
        await bridge.close()

    async def hear(self, message):
        document = json.loads(message.data)
        self.published.append(
            (message.headers["Nats-Msg-Id"], document["uuid"], document["messageId"])
        )

    def rows(self):
        return self.site.count("aviation.telegrams")

    async def assert_each_once(self, count):
        await until_equal(self.rows, count, timeout=90)
        await until_equal(lambda: len(set(self.published)), count)
        stored = {(str(uuid), name) for uuid, name, *_ in await self.site.sql(ROWS)}
        assert {(uuid, name) for _, uuid, name in self.published} == stored
        assert {name for _, name in stored} == {heading_id(n) for n in range(count)}
        assert await self.site.dead_letters("telegrams") == []


@pytest.fixture
async def telegrams(site):
    streams = f"{site.name}-in", f"{site.name}-out"
    site.configure(
        {
            "nats.consumer_rules": {"ack_wait": "2s", "backoff": ["100ms"], "max_deliver": 3},
            "pipelines.telegrams": {
                "subject": f"{site.name}.in",
                "publish_subject": f"{site.name}.out",
                "stream": streams[0],
                "publish_stream": streams[1],
            },
        }
    )
    client, traffic = await nats.connect(site.stack.nats_url), Telegrams(site)
    await client.subscribe(f"{site.name}.out", cb=traffic.hear)
    yield traffic
    for stream in streams:
        await client.jetstream().delete_stream(stream)
    await client.close()


async def test_a_joining_worker_and_a_kill_lose_and_double_nothing(site, telegrams):
    first, sent = await site.worker(), 0

    async def keep_sending():
        nonlocal sent
        while not enough.is_set():
            await telegrams.send([*range(sent, sent + 50), sent // 2])
            sent += 50
            await asyncio.sleep(0.1)

    enough = asyncio.Event()
    sending = asyncio.create_task(keep_sending())
    second = await site.worker()
    await eventually(lambda: second.metric("streamapp_messages_total", outcome="done"))
    assert await first.metric("streamapp_bridge_active") == 1  # a join does not move the bridge
    assert await second.metric("streamapp_bridge_active") == 0
    await first.kill()
    await until_equal(lambda: second.metric("streamapp_partitions"), 2)
    enough.set()
    await sending
    await telegrams.assert_each_once(sent)


async def test_a_wiped_store_comes_back_and_an_offset_reset_refills_the_database(site, telegrams):
    worker = await site.worker()
    await telegrams.send(range(300), flight="CCA1532")
    await telegrams.assert_each_once(300)
    assert [name for *_, name in telegrams.published] == [heading_id(n) for n in range(300)]
    assert await worker.stop() == 0

    shutil.rmtree(site.directory / ".streamapp")
    worker = await site.worker()
    assert "Recovered 300 markers" in worker.log
    await telegrams.send(range(300), flight="CCA1532")
    await until_equal(lambda: worker.metric("streamapp_messages_total", outcome="duplicate"), 300)
    assert await worker.stop() == 0

    before = await site.sql(ROWS)
    await site.sql("DROP SCHEMA aviation CASCADE;")
    await site.rewind()
    worker = await site.worker()
    await until_equal(lambda: worker.metric("streamapp_messages_total"), 600)
    assert await site.sql(ROWS) == before
    assert await worker.metric("streamapp_restored_total") == 300
    assert len(telegrams.published) == 300


async def test_an_outage_longer_than_the_schedule_leaves_no_dead_letter(site, telegrams):
    with Proxy(site.postgres_url) as postgres:
        site.configure({"postgres.url": postgres.url})
        worker = await site.worker()
        postgres.refuse()
        await telegrams.send(range(200))

        async def held_for_long():
            return await worker.metric("streamapp_hold_seconds") > 3  # the schedule lasts 0.2 s

        await eventually(held_for_long)
        ready = await worker.get("/readyz")
        assert ready.status_code == 503
        assert ready.json()["reasons"][0].startswith("postgres: ")
        assert await worker.status("/livez") == 200
        await until_equal(lambda: worker.metric("streamapp_lag_messages"), 200)
        assert await worker.stop() == 0

        worker = site.launch()  # it starts in the middle of the outage, and holds too
        await eventually(lambda: "Holding telegrams" in worker.log)
        postgres.heal()
        await telegrams.assert_each_once(200)
        await worker.ready()
        assert await worker.metric("streamapp_retries_total") == 0
