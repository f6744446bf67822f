"""Follows the control topic: operators' pauses and questions, and the other workers' reports."""

import asyncio
import contextlib
from collections.abc import Callable

from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.control import ControlState, ControlTopic
from streamapp.errors import DependencyDown


class ControlFollower:
    """Keeps this worker's copy of the control topic current, through any outage."""

    def __init__(self, kafka: Kafka) -> None:
        self.state = ControlState()
        self.caught_up = asyncio.Event()
        self._control = ControlTopic(kafka)

    async def run(self, on_change: Callable[[ControlState], None]) -> None:
        while True:
            with contextlib.suppress(DependencyDown):
                async for state in self._control.follow():
                    self.state = state
                    on_change(state)
                    self.caught_up.set()
            await asyncio.sleep(1)
