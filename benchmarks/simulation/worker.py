"""One worker process: the real delivery and tables, joined as the runtime joins them."""

import asyncio
import contextlib
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from benchmarks.simulation.ledger import Tenure
from benchmarks.simulation.loop import Process
from benchmarks.simulation.stores import Disk, Reader, Table
from streamapp.delivery.batch import PartitionDelivery
from streamapp.delivery.breaker import CircuitBreaker
from streamapp.delivery.context import Delivery
from streamapp.delivery.crashes import CrashJournal
from streamapp.delivery.dispatch import Dispatcher
from streamapp.delivery.health import HealthMonitor
from streamapp.delivery.intake import Intake
from streamapp.delivery.rebalance import RevocationScope
from streamapp.delivery.retry import when_due
from streamapp.delivery.unfinished import Position
from streamapp.errors import DependencyDown
from streamapp.records import Outgoing
from tables.owned import OwnedTables

if TYPE_CHECKING:
    from benchmarks.simulation.world import World


class Worker:
    """It is also its own Kafka client, since that is where it can crash or freeze."""

    def __init__(self, world: "World", name: str, disk: Disk) -> None:
        self.name, self.disk = name, disk
        self.process = Process(world.machine)
        self.tenure = Tenure()
        self.intakes: dict[int, Intake] = {}
        self._world, self._random = world, world.random
        self._positions: dict[tuple[str, int], int] = {}
        self._fetching: asyncio.Task | None = None
        self._plan = plan = world.scenario.plan(world.ledger.ordering, [world.service])
        self._register_steps()
        monitor = HealthMonitor(world.service, plan.name, 1.0)
        self.delivery = Delivery(plan, self, CircuitBreaker(plan, [monitor]), CrashJournal())
        opened = partial(Table, plan, kafka=self, disk=disk, parks=world.parks)
        self._tables = OwnedTables(plan.name, opened)
        self.process.create_task(monitor.run())
        self.process.create_task(self._take_part())

    def __str__(self) -> str:
        return self.name

    @property
    def evicted(self) -> bool:
        """Its partitions may be another's by now."""
        return self not in self._world.group.shares

    def commit(self) -> None:
        if not self.evicted:
            for source, offset in self._positions.items():
                self._world.broker.logs[source].committed = offset

    async def write(self, topic: str, partition: int, records: Sequence[Outgoing]) -> int:
        world, random = self._world, self._random
        await asyncio.sleep(random.random() * random.choice([0.005, 0.005, 0.2]))
        fault = world.write_fault()
        if fault in ("crash", "unconfirmed"):
            records = records[: random.randint(0, len(records))]
        elif fault == "freeze":
            world.freeze(self)
            await asyncio.sleep(0)
        elif fault == "rebalance":
            world.rebalance()
        offset = world.append(self, topic, partition, records)
        if fault == "crash":
            world.crash(self)
        await asyncio.sleep(random.random() * 0.005)
        if fault == "unconfirmed":
            world.note(self, "gets no confirmation")
            raise DependencyDown("kafka", "no confirmation")
        return offset

    def consumer(self) -> contextlib.nullcontext[Reader]:
        def pace() -> tuple[float, int]:
            return self._random.random() * 0.02, self._random.choice([2, 100])

        return contextlib.nullcontext(Reader(self._world.broker, pace))

    def announce(self, entries: object) -> None:
        pass

    async def pause(self, lane: str, reason: str) -> None:
        self._world.brake(lane)

    def _register_steps(self) -> None:
        world, steps = self._world, self._plan.steps

        async def handle(message) -> None:
            if error := (await world.service.call(self, [message]))[0]:
                raise error

        async def restore(messages) -> None:
            await asyncio.sleep(0.01)

        if world.scenario.batches:
            steps.batch_handler = partial(world.service.call, self)
        else:
            steps.handler = handle
        steps.restore = restore if world.scenario.restores else None

    async def _take_part(self) -> None:
        group = self._world.group
        while True:
            owned = await group.join(self)
            self._world.note(self, "owns", owned)
            scope = self._begin(owned)
            while not (group.rebalancing or self.evicted):
                await group.changed.wait()
            await asyncio.sleep(self._random.random() * (1.0 if self.evicted else 0.05))
            scope.revoke(self._random.choice([0.0, 0.1, 2.0]))
            self.intakes = {}
            await scope.drained()
            self.commit()

    def _begin(self, owned: list[int]) -> RevocationScope:
        scope = RevocationScope(self._on_error)
        self.tenure, self._positions = Tenure(), {}
        self._tables.own(set(owned))
        self.delivery.lanes.forget_holds()
        dispatcher = Dispatcher(self.delivery, scope)
        for number in owned:
            scope.spawn(partial(self._serve, number, dispatcher))
        return scope

    def _on_error(self, error: Exception) -> None:
        self.process.call_exception_handler({"exception": error})

    async def _serve(self, number: int, dispatcher: Dispatcher) -> None:
        """Start reading each of the partition's topics when it first has a record."""
        scope, plan, broker = dispatcher.scope, self._plan, self._world.broker

        def acknowledge(topic: str, position: Position) -> None:
            self._positions[topic, number] = position.offset
            if self._random.random() < 0.3:
                self.commit()

        stays = dict(zip(plan.topics.retries, plan.schedule.stays, strict=True))
        unread = {plan.topics.input: None, **stays}
        async with scope.waiting():
            table = await self._tables.ready(number)
            partition = PartitionDelivery(
                dispatcher, table, table.parked, acknowledge, all_members_park=plan.parks
            )
            intake = self.intakes[number] = Intake(partition)
            while True:
                for topic in [topic for topic in unread if (topic, number) in broker.logs]:
                    scope.spawn(partial(self._consume, intake, topic, unread.pop(topic)))
                await broker.appended[None].wait()

    async def _consume(self, intake: Intake, topic: str, stay: float | None) -> None:
        broker, scope = self._world.broker, intake.partition.dispatcher.scope
        log = broker.logs[source := (topic, intake.partition.table.partition)]
        position = log.committed
        while True:
            async with scope.waiting():
                while position >= log.end or self.evicted:
                    await broker.appended[source].wait()
                await self._fetch()
            records = log.read(position)[: self._random.choice([1, 3, 100])]
            position = records[-1].offset + 1
            if stay is None:
                await intake.deliver(records)
            else:
                async for due in when_due(records, stay, scope):
                    await intake.deliver_retries(due)

    async def _fetch(self) -> None:
        """A batch handler's partitions get their records together, so that calls can merge."""
        scenario = self._world.scenario
        delay = self._random.random() * self._random.choice([0.01, 0.01, 0.5])
        if not (scenario.batches and scenario.partitions > 1):
            return await asyncio.sleep(delay)
        if not self._fetching or self._fetching.done():
            self._fetching = self.process.create_task(asyncio.sleep(delay))
        return await asyncio.shield(self._fetching)
