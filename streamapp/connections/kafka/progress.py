"""Where a pipeline began in another team's topic, and how far it has come.

Both are kept on the control topic, because Kafka forgets an idle group's offsets.
"""

import asyncio
from collections.abc import Iterable, Mapping

from aiokafka import TopicPartition

from streamapp.connections.kafka.client import TIMEOUT, Kafka
from streamapp.connections.kafka.control import ControlTopic
from streamapp.connections.kafka.ranges import watermarks
from streamapp.errors import DependencyDown
from streamapp.records import SourceOffset, SourceStart, control_topic


class SourceProgress:
    def __init__(self, kafka: Kafka, pipeline: str, topic: str) -> None:
        self._kafka = kafka
        self._topic = topic
        self._control = ControlTopic(kafka)
        self._control_name = control_topic(kafka.settings.prefix)
        self._key = f"source/{pipeline}/{topic}"

    async def start(self) -> SourceStart | None:
        if not (await self._kafka.partition_counts([self._control_name])).get(self._control_name):
            return None
        return (await self._control.read()).read(self._key, SourceStart)

    async def record_start(self, count: int, *, latest: bool) -> None:
        partitions = [TopicPartition(self._topic, number) for number in range(count)]
        async with self._kafka.consumer() as consumer, asyncio.timeout(TIMEOUT):
            held = await watermarks(consumer, partitions)
        offsets = [held[each].stop if latest else held[each].start for each in partitions]
        await self._kafka.until_known(self._control_name)  # it is being created beside this
        if not await self.start():  # another worker's is earlier, and may be in use
            await self._control.write(self._key, SourceStart(offsets=offsets))

    async def recall(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        """For those that the group has no offset for. One that was added later starts at zero."""
        state = await self._control.read()
        if (start := state.read(self._key, SourceStart)) is None:
            raise DependencyDown("kafka", f"where to start in {self._topic} is not recorded yet")
        first = dict(enumerate(start.offsets))
        saved = {each: state.read(self._key_of(each), SourceOffset) for each in partitions}
        return {
            each: copy.offset if copy else first.get(each.partition, 0)
            for each, copy in saved.items()
        }

    async def save(self, positions: Mapping[TopicPartition, int]) -> None:
        await self._control.write_all(
            {self._key_of(each): SourceOffset(offset=offset) for each, offset in positions.items()}
        )

    def _key_of(self, partition: TopicPartition) -> str:
        return f"{self._key}/{partition.partition}"
