"""A consumer keeps fetching, in whatever order its events come."""

import asyncio

from aiokafka import TopicPartition

from tests.support.waiting import eventually


async def test_an_empty_fetch_that_ends_just_after_a_wake_up_is_followed_by_another(
    site, jobs, kafka
):
    async with kafka.consumer() as consumer:
        fetcher, ended = consumer._fetcher, []
        fetch = fetcher._proc_fetch_request

        async def fetch_and_wake(*arguments):
            ended.append(await fetch(*arguments))
            fetcher._notify(fetcher._wait_consume_future)
            await asyncio.sleep(0)
            return ended[-1]

        fetcher._proc_fetch_request, fetcher._fetcher_timeout = fetch_and_wake, 3600
        consumer.assign([TopicPartition(jobs.topics.input, 0)])
        await eventually(lambda: ended)
        await site.produce(jobs.topics.input, [b"1"])
        fetched = await consumer.take(lambda _: 2**20, 30)
        assert fetched and [record.value for record in fetched.records] == [b"1"]
