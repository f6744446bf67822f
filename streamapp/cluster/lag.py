"""Where each pipeline stands, read from Kafka. Only the parked messages need workers."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from streamapp.cluster.parked import ParkedTotals, parked_totals
from streamapp.cluster.workers import LiveWorkers
from streamapp.connections.kafka import TIMEOUT, Kafka, TopicPartition
from streamapp.connections.kafka.control import ControlTopic
from streamapp.connections.kafka.ranges import watermarks
from streamapp.errors import SetupError
from streamapp.records import Pause, Topics


@dataclass(frozen=True)
class PipelineLag:
    pipeline: str
    received: int
    """Records ever written to the input topic."""
    lag: int
    retries_waiting: int
    pause: Pause | None
    parks: bool
    """It has a topic for parked messages."""
    parked: ParkedTotals | None
    """None while some partition has no worker that can tell."""
    paused_lanes: dict[str, Pause]


async def read_lags(kafka: Kafka, pipelines: Sequence[str]) -> list[PipelineLag]:
    """Workers commit every second, so the figures can be that much behind."""
    prefix = kafka.settings.prefix
    layouts = [Topics(prefix, name) for name in pipelines]
    names = {name for topics in layouts for name in (topics.input, *topics.retries)}
    async with kafka.admin() as admin, asyncio.timeout(TIMEOUT):
        described = await admin.describe_topics()
        partitions = [
            TopicPartition(topic["topic"], partition["partition"])
            for topic in described
            if topic["topic"] in names
            for partition in topic["partitions"]
        ]
        if missing := sorted(names - {partition.topic for partition in partitions}):
            raise SetupError(f"the topic {missing[0]} does not exist: run `streamapp provision`")
    async with kafka.consumer(group=True) as consumer, asyncio.timeout(TIMEOUT):
        held = await watermarks(consumer, partitions)
        committed = await consumer.committed_offsets(partitions, with_finished=True)
    state, workers = await ControlTopic(kafka).read(), LiveWorkers()
    workers.update(state)
    existing = {topic["topic"] for topic in described}

    def parked(topics: Topics) -> ParkedTotals | None:
        if topics.parked not in existing:
            return ParkedTotals()
        return parked_totals(workers.live(), topics.pipeline, kafka.settings.partitions)

    def unread(*topics: str) -> int:
        return sum(
            len(range(max(offsets.start, committed.get(partition, 0)), offsets.stop))
            for partition, offsets in held.items()
            if partition.topic in topics
        )

    return [
        PipelineLag(
            topics.pipeline,
            received=sum(
                offsets.stop
                for partition, offsets in held.items()
                if partition.topic == topics.input
            ),
            lag=unread(topics.input),
            retries_waiting=unread(*topics.retries),
            pause=state.pause_of(topics.pipeline),
            parks=topics.parked in existing,
            parked=parked(topics),
            paused_lanes=state.paused_lanes(topics.pipeline),
        )
        for topics in layouts
    ]
