"""Idle pipelines hold no connections of their own."""

import asyncio

from streamapp.connections.postgres import pool
from tests.support.crowd import add_pipelines, connections
from tests.support.waiting import until_equal


async def test_a_worker_has_one_connection_for_checks_and_one_for_the_index(site):
    site.configure({"kafka.partitions": 1})
    names = add_pipelines(site, 4)
    worker = await site.worker()
    for name in names:
        await site.produce(site.topics(name).input, [b"bad"])
    await until_equal(lambda: worker.metric("streamapp_dead_letters_open"), len(names))
    await until_equal(lambda: connections(site), 2, timeout=pool.IDLE_SECONDS / 2)


async def test_thirty_pools_stay_separate_and_shrink_to_nothing(site, open_database, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.2)
    first, *others = [open_database(max_conns=1) for _ in range(30)]
    async with first.connection():
        for other in others[:3]:
            assert await other.fetchval("SELECT 1") == 1

    async def while_checking():
        await asyncio.gather(*(database.check() for database in (first, *others)))
        return await connections(site)

    await until_equal(while_checking, 1)
    await until_equal(lambda: connections(site), 0)
    assert await first.fetchval("SELECT 1") == 1
