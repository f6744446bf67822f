"""One pipeline within one worker."""

import asyncio
import logging
from collections.abc import Set

from streamapp.bridges.base import Bridge, InputProducer
from streamapp.bridges.keys import survey_keys
from streamapp.bridges.sources import bridge_for
from streamapp.connections.kafka.layout import TopicLayout
from streamapp.delivery.batch import Delivery
from streamapp.delivery.breaker import CircuitBreaker
from streamapp.delivery.crashes import CrashJournal
from streamapp.delivery.health import HealthMonitor
from streamapp.dependency import Dependency
from streamapp.errors import SetupError
from streamapp.runtime.application import Application
from streamapp.runtime.assignment import Assignment
from streamapp.runtime.bridge_runner import BridgeRunner
from streamapp.runtime.expiry import Expiry
from streamapp.runtime.leader_task import LeaderTask
from streamapp.runtime.producer import DeliveryProducer
from streamapp.settings.plans import Plan
from tables.changelog import ProcessedTable
from tables.owned import OwnedTables

log = logging.getLogger(__name__)


class PipelineRunner:
    """Holds one pipeline's parts, and tells them which partitions this worker owns.

    It starts nothing: `streamapp.lifecycle` does that.
    """

    def __init__(self, app: Application, plan: Plan, journal: CrashJournal) -> None:
        self.plan = plan
        self.partitions: Set[int] = set()
        self.layout = TopicLayout(plan, app.kafka)
        self.tables = OwnedTables(plan.name, self._open_table)
        self.leader_tasks: list[LeaderTask] = []
        self.monitors: list[HealthMonitor] = []
        self.kafka_monitor = self._monitor(self.layout)
        self.breaker = CircuitBreaker(plan, [self._monitor(need) for need in plan.pipeline.needs])
        self._app = app
        bridge = bridge_for(plan)
        self.bridge = bridge and self._add_bridge(bridge, journal)
        producer = DeliveryProducer(app.kafka, plan.topics, bridge)
        self.delivery = Delivery(plan, producer, self.breaker, journal)

    def on_assigned(self, assignment: Assignment) -> None:
        input_topic = self.plan.topics.input
        owned = {number for topic, number in assignment.partitions if topic == input_topic}
        if owned != self.partitions:
            log.info("Handling %s, partitions %s", self.plan.name, sorted(owned))
        self.partitions = owned
        self.tables.own(owned)
        for task in self.leader_tasks:
            task.set_leader(0 in owned)

    def on_expired(self, expiry: Expiry) -> None:
        if expiry.partition.topic in (self.plan.topics.input, *self.plan.topics.retries):
            expiry.report(self.plan.name)

    async def warn_of_keys(self) -> None:
        for finding in await survey_keys(self.plan, self._app.kafka):
            log.warning("%s: %s", finding.resource, finding.detail)

    async def exit_when_stuck(self) -> None:
        """Liveness fails as soon as all calls hang. This ends a worker that nothing probes."""
        was_stuck = False
        while not (was_stuck and self.delivery.limiter.stuck):
            was_stuck = self.delivery.limiter.stuck
            await asyncio.sleep(30)
        raise SetupError(f"all calls of the {self.plan.name} handler hang and ignore cancellation")

    def _monitor(self, dependency: Dependency) -> HealthMonitor:
        timeout = self.plan.settings.monitoring.health_timeout
        self.monitors.append(HealthMonitor(dependency, self.plan.name, timeout))
        return self.monitors[-1]

    def _add_bridge(self, bridge: Bridge, journal: CrashJournal) -> BridgeRunner:
        producer = InputProducer(self.plan, self._app.kafka, journal)
        ends = [self.kafka_monitor, self._monitor(bridge)]
        runner = BridgeRunner(self.plan, bridge, producer, ends)
        task = LeaderTask(runner.run, self._app.grace, everywhere=not bridge.exclusive)
        self.leader_tasks.append(task)
        return runner

    def _open_table(self, partition: int) -> ProcessedTable:
        app, lifetime = self._app, self.layout.marker_lifetime
        return ProcessedTable(self.plan, partition, app.kafka, app.data_dir, lifetime)
