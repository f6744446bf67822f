"""FastStream in batches, with a bridge into Kafka and a consumer in one process."""

import asyncio
import zlib
from collections import defaultdict

import uvloop
from faststream import AckPolicy, FastStream
from faststream.kafka import KafkaBroker

from agents.telegrams.reading import order_key
from benchmarks.bench.peers import garbage, job
from benchmarks.bench.peers.faststream_nats import (
    BATCH,
    as_bytes,
    batches,
    broker,
    store_and_publish,
)

kafka = KafkaBroker(job.BROKERS, acks="all", max_batch_size=1_000_000, logger=None)


@batches
async def bridge(bodies) -> None:
    partitions = defaultdict(list)
    for body in bodies:
        partitions[zlib.crc32(order_key(body) or b"") % job.PARTITIONS].append(body)
    await asyncio.gather(
        *(
            kafka.publish_batch(*share, topic=job.INPUT_TOPIC, partition=partition)
            for partition, share in partitions.items()
        )
    )


@kafka.subscriber(
    job.INPUT_TOPIC,
    group_id=job.NAME,
    auto_offset_reset="earliest",
    batch=True,
    max_records=BATCH,
    ack_policy=AckPolicy.NACK_ON_ERROR,
    decoder=as_bytes,
    no_reply=True,
)
async def handle(bodies) -> None:
    await store_and_publish(bodies)


async def main() -> None:
    await broker.connect()
    await kafka.start()  # so that joining the group is not on the clock
    await FastStream(broker, logger=None).run()


garbage.collect_as_the_worker_does()
uvloop.run(main())
