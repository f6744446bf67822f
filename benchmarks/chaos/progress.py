"""Watches Kafka's offsets, to see which tracks work and when nothing is left to do."""

import asyncio
import contextlib
import time
from collections.abc import Collection

from aiokafka import AIOKafkaConsumer, TopicPartition

from benchmarks.chaos import alarms, orders, telegrams
from benchmarks.chaos.history import Ack, History, Sample, Track
from benchmarks.chaos.jetstream import connect
from benchmarks.chaos.observe import left_parked, records
from benchmarks.chaos.servers import PREFIX, Servers, partitions, topics
from streamapp.connections.postgres.faults import DRIVER_ERRORS
from streamapp.errors import DependencyDown

_INTERVAL = 0.2
_TIMEOUT = 2.0


async def watch(servers: Servers, history: History) -> None:
    while not history.end:
        with contextlib.suppress(DependencyDown):
            async with servers.kafka.consumer() as consumer:
                while not history.end:
                    asked = time.time()
                    async with asyncio.timeout(_TIMEOUT):
                        progress = await _progress(consumer, history.sent)
                    history.samples.append(Sample(asked, time.time(), progress))
                    await asyncio.sleep(_INTERVAL)
        await asyncio.sleep(_INTERVAL)


async def _progress(consumer: AIOKafkaConsumer, pipelines: Collection[str]) -> dict[Track, int]:
    """A bridge moves the input topic. A partition moves its changelog, after all its effects."""
    names = [name for it in map(topics, pipelines) for name in (it.input, it.changelog)]
    ends = await consumer.end_offsets(partitions(*names))
    progress = {}
    for pipeline in pipelines:
        own = topics(pipeline)
        progress[Track(pipeline, "bridge")] = sum(ends[it] for it in partitions(own.input))
        for it in partitions(own.changelog):
            progress[Track(pipeline, f"partition {it.partition}")] = ends[it]
    return progress


async def note_first_retry(servers: Servers) -> None:
    """Tell the database once an alarm has been retried: see refusals.sql."""
    while True:
        await asyncio.sleep(_INTERVAL)
        with contextlib.suppress(DependencyDown, *DRIVER_ERRORS):
            async with servers.kafka.consumer() as consumer:
                retries = partitions(*topics("alarms").retries)
                while not any((await consumer.end_offsets(retries)).values()):
                    await asyncio.sleep(_INTERVAL)
            async with servers.database() as database:
                await database.execute("DELETE FROM never_retried")
            return


async def drained(servers: Servers, history: History) -> bool:
    """The sources are empty, every input and retry record is committed, and nothing is parked."""
    own = [name for it in map(topics, history.sent) for name in (it.input, *it.retries)]
    source = partitions(orders.TOPIC, count=orders.TOPIC_PARTITIONS)
    parks = "orders" in history.sent
    with contextlib.suppress(DependencyDown, OSError):
        return (
            await _sources_empty(servers, history)
            and (not parks or await _committed(servers, f"{PREFIX}.orders.source", source))
            and await _committed(servers, PREFIX, partitions(*own))
            and not (parks and await left_parked(servers))
        )
    return False


async def _sources_empty(servers: Servers, history: History) -> bool:
    async with connect(servers.stack.nats_url) as nats:
        bridge = await nats.api(f"CONSUMER.INFO.{telegrams.STREAM}.{telegrams.CONSUMER}")
    if bridge["num_pending"] or bridge["num_ack_pending"]:
        return False
    # AMQP does not tell how many messages await an acknowledgement.
    missing = {n for n, ack in enumerate(history.sent["alarms"].acks) if ack == Ack.CONFIRMED}
    async for batch in records(servers, partitions(topics("alarms").input)):
        missing.difference_update(alarms.number_in(record.value or b"") for record in batch)
    return not missing


async def _committed(servers: Servers, group: str, read: list[TopicPartition]) -> bool:
    kafka = servers.kafka
    async with kafka.admin() as admin, kafka.consumer() as consumer:
        # In this order: a retry is written before the record that caused it is committed.
        committed = await admin.list_consumer_group_offsets(group)
        ends = await consumer.end_offsets(read)
    return all(it in committed and committed[it].offset >= ends[it] for it in read if ends[it])
