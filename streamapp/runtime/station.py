"""One pipeline within one worker: its dependencies, its bridge and its delivery."""

import asyncio
import logging
from collections.abc import Callable, Sequence, Set

from aiokafka import TopicPartition

from streamapp import clock, metrics
from streamapp.bridges.base import Inlet
from streamapp.bridges.sources import bridge_for
from streamapp.connections import overflow
from streamapp.connections.layout import TopicLayout
from streamapp.delivery.batch import Delivery
from streamapp.delivery.crashes import CrashJournal
from streamapp.delivery.gate import Gate
from streamapp.delivery.health import Watch
from streamapp.dependency import Dependency
from streamapp.errors import SetupError
from streamapp.records import DeadLetter, Outgoing, Overflow, encode
from streamapp.runtime.application import Application
from streamapp.runtime.duty import Duty
from streamapp.runtime.tenure import Tenure
from streamapp.settings.plans import Plan

log = logging.getLogger(__name__)


class Station:
    def __init__(self, app: Application, plan: Plan, journal: CrashJournal) -> None:
        self.plan = plan
        self.partitions: Set[int] = set()
        self.recovering: Callable[[], bool] = lambda: False
        self.layout = TopicLayout(plan, app.kafka)
        self.bridge = bridge_for(plan)
        self.bridging = False
        self._app = app
        self._inlet = Inlet(plan, app.kafka, journal)
        self._topics = plan.topics
        self._duties: list[Duty] = []
        self.watches: list[Watch] = []
        self._kafka_watch = self._watch(self.layout)
        self.gate = Gate(plan, [self._watch(need) for need in plan.pipeline.needs])
        self.delivery = Delivery(plan, self, self.gate, journal)
        app.jobs.append(self._give_up_when_stuck)
        app.before_joining.append(self._kafka_watch.provisioned.wait)
        app.batches.on_assigned.append(self._assigned)
        app.batches.on_expired.append(self._expired)
        app.blocking_limit = max(app.blocking_limit, plan.options.timeout + 5)
        if self.bridge:
            self._source_watch = self._watch(self.bridge)
            self.add_duty(Duty(self._run_bridge, app.grace), everywhere=not self.bridge.exclusive)
        self._export_metrics()

    def add_duty(self, duty: Duty, *, everywhere: bool = False) -> None:
        """A duty falls to the owner of the pipeline's partition 0."""
        if everywhere:
            duty.set(True)
        else:
            self._duties.append(duty)
        self._app.jobs.append(duty.run)
        self._app.before_leaving.append(duty.finish)

    def lag(self, topics: Sequence[str]) -> int:
        tenure = self._app.batches.tenure
        return (
            sum(tenure.lag(it) for it in tenure.partitions if it.topic in topics) if tenure else 0
        )

    def oldest_age(self) -> float:
        """Of the input records in hand, which are older than all that wait behind them."""
        tenure = self._app.batches.tenure
        batches = tenure.in_hand.values() if tenure else ()
        heads = [it.records[0] for it in batches if it.partition.topic == self._topics.input]
        return max([0.0, *(clock.now() - record.timestamp / 1000 for record in heads)])

    # Delivery's outbox

    async def write(self, topic: str, partition: int, records: Sequence[Outgoing]) -> int:
        return await self._app.kafka.write(topic, partition, records)

    async def keep(self, body: bytes) -> Overflow:
        return await overflow.keep(self._app.kafka, self._topics.overflow, body)

    def announce(self, entries: Sequence[DeadLetter]) -> None:
        if self.bridge and entries:
            self.bridge.copy_dead_letters([encode(entry) for entry in entries])

    def _watch(self, dependency: Dependency) -> Watch:
        watch = Watch(dependency, self.plan.name, self.plan.settings.monitoring.health_timeout)
        self.watches.append(watch)
        # The bridge and a handler may each have a connection to one server.
        metrics.DEPENDENCY_UP.labels(self.plan.name, dependency.name).set_function(
            lambda: (
                not any(it.problem for it in self.watches if it.dependency.name == dependency.name)
            )
        )
        self._app.jobs.append(watch.run)
        self._app.after_leaving.append(dependency.close)
        return watch

    async def _run_bridge(self, stop: asyncio.Event) -> None:
        assert self.bridge
        active = metrics.BRIDGE_ACTIVE.labels(self.plan.name)
        with active.track_inprogress():
            watches = (self._kafka_watch, self._source_watch)
            while not (stop.is_set() or all(watch.provisioned.is_set() for watch in watches)):
                await asyncio.sleep(0.05)
            if not stop.is_set():
                log.info("Running the %s bridge from %s", self.plan.name, self.plan.source)
                self.bridging = True
                try:
                    await self.bridge.run(self._inlet, stop)
                finally:
                    self.bridging = False

    async def _give_up_when_stuck(self) -> None:
        """Liveness fails at once. This is for a worker that nothing probes."""
        was_stuck = False
        while not (was_stuck and self.delivery.caller.stuck):
            was_stuck = self.delivery.caller.stuck
            await asyncio.sleep(30)
        raise SetupError(f"all calls of the {self.plan.name} handler hang and ignore cancellation")

    def _assigned(self, tenure: Tenure) -> None:
        owned = {it.partition for it in tenure.partitions if it.topic == self._topics.input}
        if owned != self.partitions:
            log.info("Handling %s, partitions %s", self.plan.name, sorted(owned))
        self.partitions = owned
        for duty in self._duties:
            duty.set(0 in owned)

    def _expired(self, partition: TopicPartition, count: int) -> None:
        if partition.topic in (self._topics.input, *self._topics.retries):
            metrics.EXPIRED.labels(self.plan.name).inc(count)
            log.critical(
                "LOST: Kafka deleted %d records of %s [%d] before they were read. Going on from "
                "the oldest that is left: send the others again from their source",
                count,
                *partition,
            )

    def _retention(self) -> float:
        topic = self.layout.found.get(self._topics.input)
        return (
            (topic.seconds("retention.ms") or float("inf"))
            if topic
            else self.plan.options.retention
        )

    def _export_metrics(self) -> None:
        name, topics = self.plan.name, self._topics
        metrics.start_at_zero(name)
        metrics.PIPELINE.labels(name, self.plan.source).set(1)
        metrics.PARTITIONS.labels(name).set_function(lambda: len(self.partitions))
        metrics.LAG.labels(name).set_function(lambda: self.lag([topics.input]))
        metrics.RETRIES_WAITING.labels(name).set_function(lambda: self.lag(topics.retries))
        metrics.OLDEST_SECONDS.labels(name).set_function(self.oldest_age)
        metrics.RETENTION_SECONDS.labels(name).set_function(self._retention)
