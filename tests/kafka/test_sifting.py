"""A sifting consumer misses no record with a clue, however the records are batched."""

import random

from aiokafka import AIOKafkaProducer, TopicPartition

from streamapp.connections.kafka.ranges import read, watermarks
from streamapp.connections.kafka.sifting import key_clue
from tests.support.waiting import until_equal

LONG_KEY = b"K" * 100


async def sifted(kafka, topic, clues, first=0):
    source = TopicPartition(topic, 0)
    async with kafka.consumer() as consumer:
        offsets = (await watermarks(consumer, [source]))[source][first:]
        consumer.sift({source: clues})
        return [record async for batch in read(consumer, {source: offsets}) for record in batch]


async def test_it_yields_exactly_the_records_with_a_clue_in_key_value_or_header(site, kafka):
    topic, dice = site.topics("jobs").input, random.Random(1)

    def record():
        key, value, header = (dice.choice([b"NeedLe", *[b"hay"] * 9]) for _ in range(3))
        padding = b"." * dice.choice([0, 50, 9000, 70_000])
        return dice.choice([key, key, LONG_KEY, None]), padding + value, [("h", header)]

    for size in [1] * 30 + [2, 5, 40, 80, 1]:
        await kafka.write(topic, 0, [record() for _ in range(size)])
    await kafka.write(topic, 0, [(None, b"hay", [])])
    everything = await site.records(topic)

    def having(clue):
        return [
            it
            for it in everything
            if clue in (it.key, it.value[-6:], it.headers and it.headers[0][1])
        ]

    assert await sifted(kafka, topic, [b"needle"]) == having(b"NeedLe") != []
    assert await sifted(kafka, topic, [b"NEEDLE", b"absent"], 50) == [
        it for it in having(b"NeedLe") if it.offset >= 50
    ]
    assert await sifted(kafka, topic, [key_clue(LONG_KEY)]) == having(LONG_KEY) != []
    assert await sifted(kafka, topic, [b"absent"]) == []


async def test_it_reads_compressed_batches_and_leaves_out_aborted_ones(site, kafka):
    topic, options = site.topics("jobs").input, kafka.client_options()
    async with AIOKafkaProducer(**options, compression_type="gzip") as producer:
        await producer.send_and_wait(topic, b"compressed needle" * 50, partition=0)
    async with AIOKafkaProducer(**options, transactional_id=site.name) as producer:
        for body in (b"aborted needle", b"committed needle", b"aborted hay", b"last needle"):
            await producer.begin_transaction()
            await producer.send_and_wait(topic, body, partition=0)
            await (
                producer.abort_transaction if b"aborted" in body else producer.commit_transaction
            )()

    async def bodies():
        return [it.value[:17] for it in await sifted(kafka, topic, [b"needle"])]

    await until_equal(bodies, [b"compressed needle", b"committed needle", b"last needle"])
