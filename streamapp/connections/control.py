"""The control topic: small facts that every worker and command must agree on."""

from collections.abc import AsyncGenerator
from typing import TypeVar

import msgspec
from aiokafka import TopicPartition

from streamapp.connections.kafka import Kafka
from streamapp.connections.topics import extents, read
from streamapp.records import Record, control_topic, encode

_Fact = TypeVar("_Fact")


class Facts(dict[str, bytes]):
    """The latest value of each key."""

    def read(self, key: str, kind: type[_Fact]) -> _Fact | None:
        try:
            return msgspec.json.decode(self[key], type=kind)
        except (KeyError, ValueError):
            return None

    def apply(self, records: list[Record]) -> None:
        for record in records:
            key = (record.key or b"").decode(errors="replace")
            if record.value is None:
                self.pop(key, None)
            else:
                self[key] = record.value


class Control:
    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        self._partition = TopicPartition(control_topic(kafka.settings.prefix), 0)

    async def write(self, key: str, fact: object | None) -> None:
        value = None if fact is None else encode(fact)
        await self._kafka.write(self._partition.topic, 0, [(key.encode(), value, [])])

    async def read(self) -> Facts:
        facts = Facts()
        async with self._kafka.consumer() as consumer:
            async for records in read(consumer, await extents(consumer, [self._partition])):
                facts.apply(records)
        return facts

    async def follow(self) -> AsyncGenerator[Facts, None]:
        """The facts as they stand, and again after each change."""
        facts = Facts()
        async with self._kafka.consumer(patient=True) as consumer:
            held = await extents(consumer, [self._partition])
            async for records in read(consumer, held):
                facts.apply(records)
            consumer.resume(self._partition)
            consumer.seek(self._partition, held[self._partition].stop)
            while True:
                yield facts
                facts.apply([await consumer.getone()])
