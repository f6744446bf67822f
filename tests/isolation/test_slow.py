"""Slow calls and slow decoding, on real workers."""

import asyncio
import re

from streamapp.connections.kafka import TopicPartition
from streamapp.records import partition_for
from tests.isolation.support import LIFE
from tests.support.waiting import eventually, until_equal


async def committed(shop):
    partitions = [TopicPartition(shop.topics.input, number) for number in range(2)]
    async with shop.kafka.consumer(group=True) as consumer:
        offsets = await consumer.committed_offsets(partitions)
    return [offsets.get(partition, 0) for partition in partitions]


async def test_a_hanging_call_delays_only_its_key_and_keeps_the_offset_behind_it(shop, site):
    shop.configure(timeout="5m")
    worker = await site.worker()
    slow, *others = [key for key in map(str, range(40)) if partition_for(key.encode(), 2) == 0]
    await shop.set_faults({f"{slow}/paid": "hang"})
    await shop.send([slow])
    await shop.send(others)
    await shop.until(**{slow: ["created"]}, **dict.fromkeys(others, LIFE))

    async def lag():
        return (await shop.standing()).lag

    await until_equal(lag, 2)
    assert await worker.metric("streamapp_lag_messages") == 2
    assert await committed(shop) == [1, 0]
    await shop.set_faults({})
    await shop.until(**{slow: LIFE})
    await until_equal(lambda: committed(shop), [3 * (len(others) + 1), 0])


async def test_two_workers_with_a_slow_decode_commit_a_backlog_without_rebalancing(shop, site):
    """Each one's share takes longer to decode than the session timeout."""
    workers = await asyncio.gather(site.worker(), site.worker())
    for worker in workers:
        await until_equal(lambda worker=worker: worker.metric("streamapp_partitions"), 1)
    before = [len(worker.log) for worker in workers]
    await shop.send(list(map(str, range(1600))), ["created"], decode=0.007)

    async def total():
        return sum(await committed(shop))

    assert await eventually(total) < 1600
    await until_equal(total, 1600)
    assert await site.count("calls") == 1600
    for worker, start in zip(workers, before, strict=True):
        assert await worker.metric("streamapp_commit_failures_total") == 0
        assert not re.search("Handling orders|consumer group again", worker.log[start:])
