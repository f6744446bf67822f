"""The control topic: small facts that every worker and command must agree on."""

from collections.abc import AsyncGenerator, Mapping
from typing import TypeVar

import msgspec
from aiokafka import TopicPartition

from streamapp.connections.kafka.client import Kafka
from streamapp.connections.kafka.ranges import read, watermarks
from streamapp.records import Pause, Record, control_topic, encode, pause_key

_Fact = TypeVar("_Fact")


class ControlState(dict[str, bytes]):
    """The latest value of each key on the control topic."""

    def __init__(self) -> None:
        self.written: dict[str, float] = {}
        """When, by Kafka's clock."""

    def read(self, key: str, kind: type[_Fact]) -> _Fact | None:
        try:
            return msgspec.json.decode(self[key], type=kind)
        except (KeyError, ValueError):
            return None

    def pause_of(self, pipeline: str, lane: str = "") -> Pause | None:
        """The pause that is in force, if any."""
        last = self.read(pause_key(pipeline, lane), Pause)
        return last if last and last.paused else None

    def paused_lanes(self, pipeline: str) -> dict[str, Pause]:
        prefix = f"{pause_key(pipeline)}/"
        lanes = [key.removeprefix(prefix) for key in self if key.startswith(prefix)]
        return {lane: pause for lane in lanes if (pause := self.pause_of(pipeline, lane))}

    def apply(self, records: list[Record]) -> None:
        for record in records:
            key = (record.key or b"").decode(errors="replace")
            if record.value is None:
                self.pop(key, None)
                self.written.pop(key, None)
            else:
                self[key], self.written[key] = record.value, record.timestamp / 1000


class ControlTopic:
    """Reads and writes the compacted topic that holds pauses, layouts and workers' reports."""

    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        self._partition = TopicPartition(control_topic(kafka.settings.prefix), 0)

    async def write(self, key: str, fact: object | None) -> None:
        await self.write_all({key: fact})

    async def write_all(self, facts: Mapping[str, object | None]) -> None:
        records = [
            (key.encode(), None if fact is None else encode(fact), ())
            for key, fact in facts.items()
        ]
        await self._kafka.write(self._partition.topic, 0, records)

    async def read(self) -> ControlState:
        state = ControlState()
        async with self._kafka.consumer() as consumer:
            async for records in read(consumer, await watermarks(consumer, [self._partition])):
                state.apply(records)
        return state

    async def follow(self) -> AsyncGenerator[ControlState, None]:
        """The state as it stands, and again after each change."""
        state = ControlState()
        async with self._kafka.consumer(patient=True) as consumer:
            held = await watermarks(consumer, [self._partition])
            async for records in read(consumer, held):
                state.apply(records)
            consumer.resume(self._partition)
            consumer.seek(self._partition, held[self._partition].stop)
            while True:
                yield state
                state.apply([await consumer.getone()])
