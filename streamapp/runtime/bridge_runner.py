"""Runs a pipeline's bridge on the worker whose turn it is."""

import asyncio
import logging
from collections.abc import Sequence

from streamapp import metrics
from streamapp.bridges.base import Bridge, InputProducer
from streamapp.delivery.health import HealthMonitor
from streamapp.settings.plans import Plan

log = logging.getLogger(__name__)


class BridgeRunner:
    """Starts a bridge once both its ends, the source and Kafka, are provisioned."""

    def __init__(
        self, plan: Plan, bridge: Bridge, producer: InputProducer, ends: Sequence[HealthMonitor]
    ) -> None:
        self.running = False
        self._plan = plan
        self._bridge = bridge
        self._producer = producer
        self._ends = ends

    async def run(self, stop: asyncio.Event) -> None:
        async with self._bridge.standing_by():
            await self._run(stop)

    async def _run(self, stop: asyncio.Event) -> None:
        with metrics.BRIDGE_ACTIVE.labels(self._plan.name).track_inprogress():
            while not (stop.is_set() or all(end.provisioned.is_set() for end in self._ends)):
                await asyncio.sleep(0.05)
            if not stop.is_set():
                log.info("Running the %s bridge from %s", self._plan.name, self._plan.source)
                self.running = True
                try:
                    await self._bridge.run(self._producer, stop)
                finally:
                    self.running = False
