"""Where each pipeline stands, read from Kafka. It needs no worker."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from aiokafka import TopicPartition

from streamapp.connections.control import Control
from streamapp.connections.kafka import TIMEOUT, Kafka
from streamapp.connections.topics import extents
from streamapp.errors import SetupError
from streamapp.records import Pause, Topics


@dataclass(frozen=True)
class Backlog:
    pipeline: str
    received: int
    """Records ever written to the input topic."""
    lag: int
    retries_waiting: int
    pause: Pause | None


async def backlogs(kafka: Kafka, pipelines: Sequence[str]) -> list[Backlog]:
    """Workers commit every second, so the figures can be that much behind."""
    prefix = kafka.settings.prefix
    layouts = [Topics(prefix, name) for name in pipelines]
    names = {name for topics in layouts for name in (topics.input, *topics.retries)}
    async with kafka.admin() as admin, asyncio.timeout(TIMEOUT):
        partitions = [
            TopicPartition(topic["topic"], partition["partition"])
            for topic in await admin.describe_topics()
            if topic["topic"] in names
            for partition in topic["partitions"]
        ]
        if missing := sorted(names - {partition.topic for partition in partitions}):
            raise SetupError(f"the topic {missing[0]} does not exist: run `streamapp provision`")
    async with kafka.consumer(group=True) as consumer, asyncio.timeout(TIMEOUT):
        held = await extents(consumer, partitions)
        committed = await consumer._coordinator.fetch_committed_offsets(partitions)
    facts = await Control(kafka).read()

    def unread(*topics: str) -> int:
        return sum(
            len(range(max(offsets.start, committed.get(it, (0,))[0]), offsets.stop))
            for it, offsets in held.items()
            if it.topic in topics
        )

    def pause(name: str) -> Pause | None:
        last = facts.read(f"pause/{name}", Pause)
        return last if last and last.paused else None

    return [
        Backlog(
            topics.pipeline,
            received=sum(offsets.stop for it, offsets in held.items() if it.topic == topics.input),
            lag=unread(topics.input),
            retries_waiting=unread(*topics.retries),
            pause=pause(topics.pipeline),
        )
        for topics in layouts
    ]
