"""Connects delivery to Kafka and to the bridge's copy of dead letters."""

from collections.abc import Sequence

from streamapp.bridges.base import Bridge
from streamapp.connections.kafka import Kafka, overflow
from streamapp.records import DeadLetter, Outgoing, Overflow, Topics, encode


class DeliveryProducer:
    """The `Producer` that a pipeline's retries and dead letters are written with."""

    def __init__(self, kafka: Kafka, topics: Topics, bridge: Bridge | None) -> None:
        self._kafka = kafka
        self._topics = topics
        self._bridge = bridge

    async def write(self, topic: str, partition: int, records: Sequence[Outgoing]) -> int:
        return await self._kafka.write(topic, partition, records)

    async def keep(self, body: bytes) -> Overflow:
        return await overflow.keep(self._kafka, self._topics.overflow, body)

    def announce(self, entries: Sequence[DeadLetter]) -> None:
        if self._bridge and entries:
            self._bridge.copy_dead_letters([encode(entry) for entry in entries])
