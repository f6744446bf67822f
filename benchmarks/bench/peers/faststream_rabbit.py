"""FastStream from RabbitMQ to Kafka. It has no batches there, so a prefetch runs concurrently."""

import uvloop
from faststream import AckPolicy, FastStream
from faststream.kafka import KafkaBroker
from faststream.rabbit import Channel, RabbitBroker, RabbitQueue

from agents.telegrams.reading import order_key
from benchmarks.bench.peers import garbage, job

rabbit = RabbitBroker(job.SITE["rabbitmq"]["url"], logger=None)
kafka = KafkaBroker(job.BROKERS, acks="all", max_batch_size=1_000_000, linger_ms=5, logger=None)


async def as_bytes(message) -> bytes:
    return message.body


@rabbit.subscriber(
    RabbitQueue(job.NAME, declare=False),
    channel=Channel(prefetch_count=1000),
    ack_policy=AckPolicy.NACK_ON_ERROR,
    decoder=as_bytes,
    no_reply=True,
)
async def bridge(body) -> None:
    await kafka.publish(body, job.INPUT_TOPIC, key=order_key(body))


garbage.collect_as_the_worker_does()
uvloop.run(FastStream(rabbit, logger=None, on_startup=[kafka.connect]).run())
