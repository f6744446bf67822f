"""Quotas on this test's own client id, with our timeouts shortened to less than the silences."""

import asyncio
import itertools

from aiokafka import TopicPartition
from prometheus_client import REGISTRY

from streamapp.bridges.base import InputProducer
from streamapp.connections.kafka import client, ranges
from streamapp.connections.kafka.internals import Producer
from streamapp.records import VERSION, Envelope
from tests.support.quotas import quota
from tests.support.waiting import eventually


def throttled(traffic):
    name = "streamapp_kafka_throttled_seconds_total"
    return REGISTRY.get_sample_value(name, {"traffic": traffic})


async def test_writes_wait_out_a_quota_and_write_nothing_twice(
    site, jobs, kafka, monkeypatch, caplog
):
    monkeypatch.setattr(client, "TIMEOUT", 3.0)
    await kafka.close()  # the next producer has the short timeout
    bridge, before = InputProducer(site.plan("jobs"), kafka), throttled("writes")

    def arrivals(numbers):
        return [(Envelope(VERSION, str(number), 0), bytes(10_000)) for number in numbers]

    async with quota(site.stack, site.name, "producer_byte_rate", 50_000):
        await kafka.check()
        await kafka.write(jobs.topics.overflow, 0, [(None, bytes(750_000), ())])
        assert throttled("writes") - before > 3
        async with asyncio.timeout(3):
            await kafka.check()  # it does not wait behind the writes
        letter = [(None, b"{}", ())]
        await asyncio.gather(
            bridge.write(arrivals(range(8))),
            *(kafka.write(jobs.topics.dead_letters, 0, letter) for _ in range(3)),
        )
    assert len(await site.records(jobs.topics.input)) == 8
    assert len(await site.records(jobs.topics.dead_letters)) == 3
    assert "Our writes are throttled by a Kafka quota" in caplog.text
    assert "bridge is waiting" not in caplog.text


async def test_a_bridge_goes_on_from_the_last_confirmed_record(site, jobs, kafka, monkeypatch):
    calls, append = itertools.count(), Producer.append

    async def fail_the_second(*arguments):
        if next(calls) == 1:
            raise TimeoutError
        return await append(*arguments)

    monkeypatch.setattr(Producer, "append", fail_the_second)
    arrivals = [(Envelope(VERSION, "one key", 0), b"%d" % n + bytes(600_000)) for n in range(3)]
    await InputProducer(site.plan("jobs"), kafka).write(arrivals)
    records = await site.records(jobs.topics.input)
    assert [record.value[:1] for record in records] == [b"0", b"1", b"2"]


async def test_reads_wait_out_a_quota(site, jobs, kafka, monkeypatch, caplog):
    monkeypatch.setattr(ranges, "TIMEOUT", 2.0)
    async with (
        quota(site.stack, site.name, "consumer_byte_rate", 50_000),
        kafka.consumer() as consumer,
    ):
        for _ in range(2):
            await kafka.write(jobs.topics.input, 0, [(None, bytes(400_000), ())])
        held = await ranges.watermarks(consumer, [TopicPartition(jobs.topics.input, 0)])
        assert sum([len(records) async for records in ranges.read(consumer, held)]) == 2
    assert "Our reads are throttled by a Kafka quota" in caplog.text


async def test_checks_pass_under_a_request_quota(site, kafka, caplog):
    async def told():
        await kafka.check()
        return "Our requests are throttled by a Kafka quota" in caplog.text

    async with quota(site.stack, site.name, "request_percentage", 0.001):
        await eventually(told)
        await kafka.check()
