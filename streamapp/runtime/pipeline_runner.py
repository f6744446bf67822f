"""One pipeline within one worker."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Set
from functools import partial

from streamapp.bridges.base import Bridge, InputProducer
from streamapp.bridges.keys import survey_keys
from streamapp.bridges.sources import bridge_for
from streamapp.connections.kafka import TopicPartition
from streamapp.connections.kafka.control import ControlState
from streamapp.connections.kafka.layout import TopicLayout
from streamapp.delivery.batch import PartitionDelivery
from streamapp.delivery.breaker import CircuitBreaker
from streamapp.delivery.context import Delivery
from streamapp.delivery.crashes import CrashJournal
from streamapp.delivery.dispatch import Dispatcher
from streamapp.delivery.health import HealthMonitor
from streamapp.delivery.intake import Intake
from streamapp.delivery.unfinished import Position
from streamapp.dependency import Dependency
from streamapp.errors import SetupError
from streamapp.records import ParkedReport
from streamapp.runtime.application import Application
from streamapp.runtime.assignment import Assignment
from streamapp.runtime.bridge_runner import BridgeRunner
from streamapp.runtime.control import ControlFollower
from streamapp.runtime.expiry import Expiry
from streamapp.runtime.leader_task import LeaderTask
from streamapp.runtime.producer import DeliveryProducer
from streamapp.settings.plans import Plan
from tables.owned import OwnedTables
from tables.parked import ParkedTopic
from tables.processed import ProcessedTable

log = logging.getLogger(__name__)

_NAMED_LANES = 100


class PipelineRunner:
    """Holds one pipeline's parts, and tells them which partitions this worker owns.

    It starts nothing: `streamapp.lifecycle` does that.
    """

    def __init__(
        self, app: Application, plan: Plan, journal: CrashJournal, control: ControlFollower
    ) -> None:
        self.plan = plan
        self.partitions: Set[int] = set()
        self.positions: Mapping[TopicPartition, int] = {}
        """The first record of each partition that is not dealt with."""
        self.on_opened: Callable[[], None] = lambda: None
        self.layout = TopicLayout(plan, app.kafka)
        self.tables = OwnedTables(plan.name, self._open_table)
        self.intakes: dict[int, Intake] = {}
        """Of the partitions whose tables have been recovered."""
        self.leader_tasks: list[LeaderTask] = []
        self.monitors: list[HealthMonitor] = []
        self.kafka_monitor = self._monitor(self.layout)
        self.breaker = CircuitBreaker(plan, [self._monitor(need) for need in plan.pipeline.needs])
        self._app = app
        self._opened: dict[int, asyncio.Event] = {}
        bridge = bridge_for(plan)
        self.bridge = bridge and self._add_bridge(bridge, journal)
        producer = DeliveryProducer(app.kafka, plan.topics, bridge, control)
        self.delivery = Delivery(plan, producer, self.breaker, journal)

    def on_assigned(self, assignment: Assignment) -> None:
        input_topic = self.plan.topics.input
        owned = {number for topic, number in assignment.partitions if topic == input_topic}
        if owned != self.partitions:
            log.info("Handling %s, partitions %s", self.plan.name, sorted(owned))
        self.partitions, self.positions = owned, assignment.offsets.positions
        self.tables.own(owned)
        self.delivery.lanes.forget_holds()  # the parked entries say which lanes are held here now
        self.intakes, self._opened = {}, {number: asyncio.Event() for number in owned}
        all_park = self.plan.name in self._app.share.parking
        if self.plan.parks and owned and not all_park:
            log.warning(
                "Ordering and lanes of %s begin only once every worker has them. Until then its "
                "messages are handled as with loose ordering",
                self.plan.name,
            )
        dispatcher = Dispatcher(self.delivery, assignment.scope)
        for number in owned:
            assignment.scope.spawn(partial(self._open, number, assignment, dispatcher, all_park))
        for task in self.leader_tasks:
            task.set_leader(0 in owned)

    def on_control(self, state: ControlState) -> None:
        self.breaker.paused = bool(state.pause_of(self.plan.name))
        if self.plan.pipeline.lane:
            lanes, before = self.delivery.lanes, self.delivery.lanes.paused
            lanes.paused = state.paused_lanes(self.plan.name).keys()
            if lanes.paused != before:
                self.breaker.on_change()

    def parked(self) -> ParkedReport:
        stores = [
            intake.partition.parking.store
            for intake in self.intakes.values()
            if intake.partition.parking
        ]
        blocked = sum(store.blocked_keys() for store in stores)
        held = sorted(self.delivery.lanes.held())
        return ParkedReport(
            partitions=sorted(self.intakes),
            messages=sum(store.messages for store in stores) - blocked,
            bytes=sum(store.size for store in stores),
            blocked_keys=blocked,
            held_lanes=len(held),
            held=held[:_NAMED_LANES],
            full=any(intake.full for intake in self.intakes.values()),
        )

    async def intake(self, partition: int) -> Intake:
        """Waits while the partition's tables recover."""
        await self._opened[partition].wait()
        return self.intakes[partition]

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

    async def _open(
        self, number: int, assignment: Assignment, dispatcher: Dispatcher, all_park: bool
    ) -> None:
        def acknowledge(topic: str, position: Position) -> None:
            assignment.offsets.acknowledge(TopicPartition(topic, number), position)

        async with assignment.scope.waiting():
            table = await self.tables.ready(number)
        partition = PartitionDelivery(
            dispatcher, table, table.parked, acknowledge, all_members_park=all_park
        )
        self.intakes[number] = Intake(partition)
        self._opened[number].set()
        self.on_opened()

    def _open_table(self, partition: int) -> ProcessedTable:
        where = self.plan, partition, self._app.kafka, self._app.data_dir
        topic = self.layout.found.get(self.plan.topics.parked)
        parked = ParkedTopic(*where, topic.seconds("delete.retention.ms")) if topic else None
        return ProcessedTable(*where, self.layout.marker_lifetime, parked)
