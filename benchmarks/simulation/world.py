"""One schedule: workers, Kafka and people, the faults that befall them, and the end."""

import asyncio
import random as global_random
from collections.abc import Callable, Coroutine, Sequence
from random import Random

from benchmarks.simulation import memory
from benchmarks.simulation.kafka import Broker, Group
from benchmarks.simulation.ledger import Ledger
from benchmarks.simulation.loop import Machine, Process, Violation, patched
from benchmarks.simulation.people import LANES, People
from benchmarks.simulation.scenario import Scenario
from benchmarks.simulation.service import Service
from benchmarks.simulation.stores import Disk
from benchmarks.simulation.worker import Worker
from streamapp.delivery.batch import PartitionDelivery
from streamapp.records import Outgoing

_PATIENCE = 200.0
"""Virtual seconds in which everything must end. A retry counts as lost only after a minute."""


class World:
    def __init__(self, seed: int) -> None:
        global_random.seed(seed)
        self.random = random = Random(seed)
        self.scenario = scenario = Scenario.drawn(random)
        self.history: list[tuple] = []
        self.plan = scenario.plan(scenario.ordering, [])
        self.parks = self.plan.parks
        self.machine = Machine()
        self.broker = Broker()
        self.group = Group(scenario.partitions, random)
        self.ledger = Ledger(scenario.ordering)
        self.service = Service(self)
        self.workers: list[Worker] = []
        self._topics = self.plan.topics
        self._outside = Process(self.machine)
        self._people = People(self)
        self._pending: list[asyncio.Task] = []
        self._paused: set[str] = set()
        self._write_faults_left = random.randint(1, 4) if scenario.write_faults else 0
        self._write_fault_rate = random.choice([0.05, 0.2])

    def run(self) -> None:
        """Raises `Violation`, or whatever error has escaped from delivery."""
        with patched(self.scenario.constants()):
            self.machine.run(self._outside.create_task(self._main()))

    def note(self, *words: object) -> None:
        self.history.append((self.machine.now, *words))

    def check(self, check: Callable, *arguments: object, **options: object):
        """Delivery would take an exception in a handler for the message's failure."""
        try:
            return check(*arguments, **options)
        except Violation as violation:
            self.machine.fail(violation)

    def append(self, writer: object, topic: str, partition: int, records: Sequence[Outgoing]):
        evicted = isinstance(writer, Worker) and writer.evicted
        self.note(writer, "writes late" if evicted else "writes", topic, partition, records)
        if topic == self._topics.changelog:
            self.ledger.wrote_markers(partition, records, evicted=evicted)
        elif topic == self._topics.parked:
            self.ledger.wrote_entries(records)
        elif topic == self._topics.dead_letters:
            for dead in self.ledger.wrote_letters(records, evicted=evicted):
                self._begin(self._people.act_on(dead))
        for owned in self._partitions():
            memory.check_bounds(owned)
            # Under loose ordering retries can be parked too, and no limit stops them.
            if owned.parking and self.ledger.ordering != "loose" and not evicted:
                memory.check_parked(owned)
        return self.broker.append(topic, partition, records)

    def write_fault(self) -> str | None:
        if self._write_faults_left and self.random.random() < self._write_fault_rate:
            self._write_faults_left -= 1
            return self.random.choice(self.scenario.write_faults)
        return None

    def brake(self, lane: str) -> None:
        async def resume() -> None:
            await asyncio.sleep(self.random.random())
            self._set_paused(self._paused - {lane})

        self._set_paused(self._paused | {lane})
        self._begin(resume())

    # The faults. A scenario's events name these methods.

    def crash(self, worker: Worker | None = None) -> None:
        """Each of its local stores may be lost with it."""
        if worker := worker or self._any_worker():
            self.note(worker, "crashes")
            self.workers.remove(worker)
            worker.process.alive = False
            self.group.evict(worker)
            kept = {
                name: store for name, store in worker.disk.items() if self.random.random() < 0.7
            }
            self._begin(self._start(worker.name, kept, after=self.random.random() * 0.5))

    def freeze(self, worker: Worker | None = None) -> None:
        if worker := worker or self._any_worker():
            self.note(worker, "freezes")
            seconds = self.random.random() * 3
            worker.process.frozen_until = self.machine.now + seconds
            self.group.evict(worker)
            self._begin(asyncio.sleep(seconds + 1))

    def rebalance(self) -> None:
        self.note("a rebalance begins")
        self.group.rebalance()

    def compact(self) -> None:
        self.note("compaction")
        for (topic, _), log in self.broker.logs.items():
            if topic in (self._topics.changelog, self._topics.parked):
                log.compact(self.random.randint(log.end // 2, log.end))

    def reset_offsets(self) -> None:
        self._stop_all()
        self.note("offsets are reset")
        for log in self.broker.logs.values():
            log.committed = self.random.choice([0, self.random.randint(0, log.committed)])

    def recreate_input(self) -> None:
        """Only once it has been read, since Kafka would lose the rest."""
        self._commit()
        inputs = [source for source in self.broker.logs if source[0] == self._topics.input]
        if all(self.broker.logs[name].committed == self.broker.logs[name].end for name in inputs):
            self._stop_all()
            self.note("the input topic is recreated")
            for source in inputs:
                del self.broker.logs[source]

    def go_loose(self) -> None:
        self._stop_all()
        self.note("ordering is loose from now")
        self.ledger.ordering = "loose"

    def outage(self, lane: str = "") -> None:
        self.note("an outage begins", lane)
        self.service.down_until[lane] = self.machine.now + self.random.random() * 4

    def fail_lane(self) -> None:
        self.outage(self.random.choice(LANES))

    def hurry(self) -> None:
        self._people.hurry(give_up=False)

    def give_up(self) -> None:
        self._people.hurry(give_up=True)

    # The run

    async def _main(self) -> None:
        for name in "AB"[: self.scenario.workers]:
            self._begin(self._start(name, {}, after=0))
        self._begin(self._people.produce())
        for _ in range(self.random.randint(0, 5) if self.scenario.events else 0):
            await asyncio.sleep(self.random.random() * self.random.choice([0.2, 1.0]))
            getattr(self, self.random.choice(self.scenario.events))()
        await self._until_quiet()
        if self._is_parked_in_kafka():
            # An owner reads what an evicted worker wrote only with its next write or assignment.
            self.compact()
            self.rebalance()
            await self._until_quiet()
        if self._is_parked_in_kafka():
            raise Violation("the parked topic has an entry that no local store has")
        self.ledger.check_endings()
        for partition in self._partitions():
            memory.check_nothing_is_left(partition)

    async def _until_quiet(self) -> None:
        deadline = self.machine.now + _PATIENCE
        while waiting := self._what_waits():
            if self.machine.now > deadline:
                raise Violation(f"stuck: {waiting}, long after the last fault")
            await asyncio.sleep(0.5)

    def _what_waits(self) -> str | None:
        self._commit()
        partitions = self._partitions()
        if not all(task.done() for task in self._pending):
            return "somebody is still acting"
        if self.group.rebalancing or len(partitions) != self.scenario.partitions:
            return "a partition has no owner"
        if any(owned.parking and owned.parking.store.messages for owned in partitions):
            return "a message is parked"
        consumed = (self._topics.input, *self._topics.retries)
        for (topic, _), log in self.broker.logs.items():
            if topic in consumed and log.committed < log.end:
                return f"{topic} is not committed"
        if any(worker.delivery.limiter.stuck for worker in self.workers):
            return "a call that was given up has the only slot"
        if any(owned.unfinished.weight or not owned.at_rest for owned in partitions):
            return "a message is unfinished"
        return None

    def _is_parked_in_kafka(self) -> bool:
        return any(
            record.value is not None
            for (topic, _), log in self.broker.logs.items()
            if topic == self._topics.parked
            for record in log.latest().values()
        )

    def _partitions(self) -> list[PartitionDelivery]:
        return [intake.partition for worker in self.workers for intake in worker.intakes.values()]

    def _begin(self, work: Coroutine) -> None:
        self._pending.append(self._outside.create_task(work))

    async def _start(self, name: str, disk: Disk, after: float) -> None:
        await asyncio.sleep(after)
        self.workers.append(Worker(self, name, disk))
        self._set_paused(self._paused)

    def _any_worker(self) -> Worker | None:
        return self.random.choice(self.workers) if self.workers else None

    def _stop_all(self) -> None:
        for worker in list(self.workers):
            self.crash(worker)

    def _commit(self) -> None:
        for worker in self.workers:
            worker.commit()

    def _set_paused(self, paused: set[str]) -> None:
        self._paused = paused
        for worker in self.workers:
            worker.delivery.breaker.paused = "" in paused
            worker.delivery.lanes.paused = paused - {""}
