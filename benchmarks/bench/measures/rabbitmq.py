"""RabbitMQ to input topic. The worker's pipeline is paused, which leaves its bridge running."""

import asyncio
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import aio_pika
from aiokafka import TopicPartition

from benchmarks.bench import verify
from benchmarks.bench.lab import Figures, Lab, Runs
from benchmarks.bench.process import Process
from benchmarks.bench.site import Site
from benchmarks.bench.traffic import PARTITIONS, Traffic
from streamapp.bridges.sources import bridge_for
from streamapp.connections.kafka.ranges import read, watermarks

BACKLOG = 20_000


async def against_faststream(lab: Lab) -> Runs:
    traffic = Traffic(
        max(lab.size(BACKLOG), 5000)
    )  # several prefetches, or nothing is left to time
    total = len(traffic.bodies)

    async def run(start: Callable[[Site], Process]) -> Figures:
        site = Site(lab, telegrams=(section := {}))
        section["queue"] = site.name
        async with site, site.kafka.consumer() as consumer:
            partitions = [TopicPartition(site.topics.input, n) for n in range(PARTITIONS)]
            consumer.assign(partitions)
            consumer.pause(*partitions)

            async def copied() -> int:
                return sum((await consumer.end_offsets(partitions)).values())

            command = Path(sys.executable).with_name("streamapp")
            pausing = site.start([command, "pause", "telegrams"])
            try:
                await bridge_for(site.plan).send(traffic.bodies)
                if await asyncio.to_thread(pausing.usage.wait, 60):
                    raise verify.Failed(f"cannot pause the pipeline: {pausing.log}")
                process = start(site)
                ahead = await process.until("the first records", copied)
                figures = await lab.race(process, copied, total, total, ahead)
                batches = read(consumer, await watermarks(consumer, partitions))
                found = [record.value async for batch in batches for record in batch]
                verify.same("input records", traffic.bodies, found)
                return figures
            finally:
                site.end_processes()
                await delete_queue(lab, site.name)

    return await lab.alternate(
        {
            "streamapp": partial(run, Site.worker),
            "FastStream": partial(run, lambda site: site.peer("faststream_rabbit")),
        }
    )


async def delete_queue(lab: Lab, name: str) -> None:
    async with await aio_pika.connect(lab.stack.rabbitmq_url) as connection:
        await (await connection.channel()).queue_delete(name)
