"""Connects delivery to Kafka and to the bridge's copy of dead letters."""

import asyncio
import contextlib
from collections.abc import Sequence
from datetime import UTC, datetime

from streamapp.bridges.base import Bridge
from streamapp.connections.kafka import TIMEOUT, Kafka, overflow
from streamapp.connections.kafka.control import ControlTopic
from streamapp.records import DeadLetter, Outgoing, Overflow, Pause, Topics, encode, pause_key
from streamapp.runtime.control import ControlFollower


class DeliveryProducer:
    """The `Producer` that a pipeline's retries, dead letters and brake are written with."""

    def __init__(
        self, kafka: Kafka, topics: Topics, bridge: Bridge | None, control: ControlFollower
    ) -> None:
        self._kafka = kafka
        self._topics = topics
        self._bridge = bridge
        self._control = control

    async def write(self, topic: str, partition: int, records: Sequence[Outgoing]) -> int:
        return await self._kafka.write(topic, partition, records)

    async def keep(self, body: bytes) -> Overflow:
        return await overflow.keep(self._kafka, self._topics.overflow, body)

    def announce(self, entries: Sequence[DeadLetter]) -> None:
        if self._bridge and entries:
            self._bridge.copy_dead_letters([encode(entry) for entry in entries])

    async def pause(self, lane: str, reason: str) -> None:
        order = Pause(paused=True, by="the brake", at=datetime.now(UTC), reason=reason)
        await ControlTopic(self._kafka).write(pause_key(self._topics.pipeline, lane), order)
        with contextlib.suppress(TimeoutError):  # it may have been resumed at once
            async with asyncio.timeout(TIMEOUT):
                while not self._control.state.pause_of(self._topics.pipeline, lane):
                    await asyncio.sleep(0.05)
