"""Record batches that are small on disk and large in memory."""

import json

import cramjam
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.record import default_records

from streamapp.connections.kafka.ranges import read, watermarks
from streamapp.records import CUT_HEADER, MAX_READ
from tests.support.waiting import eventually, until_equal

CODECS = {"gzip": 1, "snappy": 2, "raw snappy": 2, "lz4": 3, "zstd": 4}


async def send_as_one_batch(site, topic, bodies, codec="zstd", partition=0):
    async with AIOKafkaProducer(bootstrap_servers=site.stack.kafka_brokers) as producer:
        batch = producer.create_batch()
        batch._builder = default_records._DefaultRecordBatchBuilderPy(
            2, CODECS[codec], 0, -1, -1, -1, 2**31
        )
        for number, body in enumerate(bodies):
            headers = [("n", b"%d" % number), ("none", None)]
            batch.append(timestamp=None, key=b"%d" % number, value=body, headers=headers)
        await (await producer.send_batch(batch, topic, partition=partition))


async def batches(kafka, topic):
    async with kafka.consumer() as consumer:
        held = await watermarks(consumer, [TopicPartition(topic, 0)])
        return [records async for records in read(consumer, held)]


def job(name, padding=800_000):
    return json.dumps({"id": name, "padding": "x" * padding}).encode()


async def test_a_range_is_read_in_bounded_batches_with_every_codec(site, jobs, kafka, monkeypatch):
    bodies = [None, b"", *map(job, range(15))]
    for codec, topic in zip(CODECS, jobs.topics.retries, strict=False):
        if codec == "raw snappy":  # as librdkafka writes it
            monkeypatch.setattr(default_records, "snappy_encode", cramjam.snappy.compress_raw)
        await send_as_one_batch(site, topic, bodies, codec)
        found = await batches(kafka, topic)
        assert [len(records) for records in found] == [8, 6, 3], codec
        records = [record for records in found for record in records]
        assert [record.value for record in records] == bodies
        assert (records[-1].offset, records[-1].key) == (16, b"16")
        assert records[-1].headers == (("n", b"16"), ("none", None))


async def test_a_record_too_large_to_hold_is_cut_and_says_so(site, jobs, kafka):
    await send_as_one_batch(site, jobs.topics.input, [bytes(2 * MAX_READ), b"next"])
    (giant,), (following,) = await batches(kafka, jobs.topics.input)
    assert len(giant.value) == MAX_READ
    assert int(dict(giant.headers)[CUT_HEADER]) > 2 * MAX_READ
    assert following.value == b"next"


async def test_a_paused_pipeline_stays_within_the_budget_and_blocks_no_other(site, jobs):
    site.configure({"kafka.partitions": 16})
    site.configure({"pipelines.telegrams": {"source": "kafka", "publish_subject": site.name}})
    site.configure({"nats.mode": "core"})
    worker = await site.worker()
    await site.cli("pause", "jobs")
    for partition in range(16):
        bodies = [job(f"{partition}.{number}") for number in range(8)]
        await send_as_one_batch(site, jobs.topics.input, bodies, partition=partition)

    async def in_hand():
        return (await worker.get("/")).json()["Sensor0"]["messages_active"]

    await eventually(in_hand)
    await site.cli("send", "telegrams", "-", input=b"(ARR-CCA1532-ZSSS-ZBTJ1604)")
    await until_equal(lambda: site.count("aviation.telegrams"), 1)
    assert await in_hand() * 800_000 < 33 * 2**20
    await site.cli("resume", "jobs")
    await until_equal(lambda: site.count("effects"), 16 * 8)
    assert len(set(await jobs.effects())) == 16 * 8
