"""Applies operators' pauses, as the control topic records them."""

import asyncio
import contextlib
from collections.abc import Sequence

from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.control import ControlState, ControlTopic
from streamapp.errors import DependencyDown
from streamapp.runtime.pipeline_runner import PipelineRunner


class ControlFollower:
    """Keeps this worker's copy of the control topic current, through any outage."""

    def __init__(self, kafka: Kafka, runners: Sequence[PipelineRunner]) -> None:
        self.state = ControlState()
        self.caught_up = asyncio.Event()
        self._control = ControlTopic(kafka)
        self._runners = runners

    async def run(self) -> None:
        while True:
            with contextlib.suppress(DependencyDown):
                async for state in self._control.follow():
                    self.state = state
                    for runner in self._runners:
                        runner.breaker.paused = bool(state.pause_of(runner.plan.name))
                    self.caught_up.set()
            await asyncio.sleep(1)
