"""Those outside the workers: a producer, and an operator who acts on what waits or is dead."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from benchmarks.simulation.ledger import Sent
from benchmarks.simulation.scenario import MOST_PARTS
from streamapp import clock
from streamapp.delivery.decode import partition_key
from streamapp.errors import PermanentError
from streamapp.records import VERSION, Envelope, Outgoing, encode, partition_for, read_envelope

if TYPE_CHECKING:
    from benchmarks.simulation.world import World

LANES = ("x", "y")
_KEYS = ("a", "d", "b")
"""With two partitions, two of them share one."""
_MOST_REDRIVES = 2


class People:
    def __init__(self, world: "World") -> None:
        self._world, self._random = world, world.random
        self._topics = world.plan.topics
        self._keys = _KEYS[: world.scenario.keys]

    async def produce(self) -> None:
        world, random = self._world, self._random
        plain: list[dict] = []
        for number in range(world.scenario.messages):
            kind = random.choice([*world.scenario.bodies, *["plain"] * 6])
            origin, key = f"m{number}", random.choice(self._keys)
            body = {"id": origin, "key": key, "lane": random.choice(LANES), "kind": kind}
            parts = {origin: body}
            if kind == "repeat" and plain:
                body |= random.choice(plain)
            elif kind == "twin" and plain:  # the same identity, perhaps under another key
                body["id"] = random.choice(plain)["id"]
            elif kind == "keyless":
                del body["key"]
            elif kind == "split":
                names = [f"{origin}#{part + 1}" for part in range(random.randint(2, MOST_PARTS))]
                parts = {name: body | {"id": name} for name in names}
            elif kind == "plain":
                plain.append(body)
            partition, record = self._record(Envelope(VERSION, origin, clock.now()), parts.values())
            for name, part in parts.items():
                world.ledger.add(Sent(name, 0, part, partition))
            world.append("producer", self._topics.input, partition, [record])
            if random.random() < 0.4:
                await asyncio.sleep(random.random() * random.choice([0.05, 1.0]))

    async def act_on(self, dead: Sent) -> None:
        """Redrive, edit or discard a dead letter, perhaps before its marker has been written."""
        world, random, letter = self._world, self._random, dead.letter
        await self._hesitate()
        writes: list[tuple[str, int, Outgoing]] = []
        record = None
        dead.acted_on = True
        if dead.redrive < _MOST_REDRIVES and random.random() < 0.7:
            body = dead.body
            if random.random() < 0.5:
                key = random.choice([body.get("key", "a"), *self._keys])
                body = body | {"kind": "edited", "key": key}
            partition, record = self._record(letter.redriven(), [body])
            redrive = Sent(dead.origin, dead.redrive + 1, body, partition, letter.id)
            world.ledger.add(redrive, replaces=dead if letter.blocks else None)
            writes.append((self._topics.input, partition, record))
        if letter.blocks:
            writes.append((self._topics.retries[-1], letter.partition, letter.unblocking(record)))
        for topic, partition, record in writes * random.choice([1, 1, 2]):
            world.append("operator", topic, partition, [record])
            await self._hesitate()

    def hurry(self, *, give_up: bool) -> None:
        """Run a parked message or a retry now, or make it a dead letter."""
        world = self._world
        waiting = [
            (worker, intake, record)
            for worker in world.workers
            for intake in worker.intakes.values()
            for record in self._waiting(intake.partition)
        ]
        if not waiting:
            return
        worker, intake, record = self._random.choice(waiting)
        envelope = read_envelope(record)
        sent = world.ledger.sent[envelope.origin, envelope.redrive]
        sent.given_up |= give_up
        world.note("operator", "gives up" if give_up else "hurries", sent)
        work = partial(intake.hurry, [record], PermanentError("given up") if give_up else None)
        worker.process.call_soon(intake.partition.dispatcher.scope.spawn, work)

    def _waiting(self, partition):
        for topic in self._topics.retries:
            if log := self._world.broker.logs.get((topic, partition.table.partition)):
                yield from (rec for rec in log.read(log.committed) if read_envelope(rec).history)
        for key in self._keys if partition.releaser else ():
            for stored in partition.parking.store.line(key.encode()):
                if stored.entry.state != "dead":
                    yield partition.releaser.as_record(stored)

    def _record(self, envelope: Envelope, parts) -> tuple[int, Outgoing]:
        bodies = list(map(encode, parts))
        key = partition_key(self._world.plan.pipeline, envelope, bodies[0])
        partition = partition_for(key, self._world.scenario.partitions)
        return partition, (key, b"\n".join(bodies), envelope.as_headers())

    async def _hesitate(self) -> None:
        await asyncio.sleep(self._random.random() * self._random.choice([0.01, 0.3, 1.5]))
