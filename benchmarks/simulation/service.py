"""The simulated pipeline's handler, and the service behind it, which fails in many ways."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from benchmarks.simulation.scenario import TIMEOUT
from streamapp.dependency import Dependency
from streamapp.errors import DependencyDown, PermanentError, TransientError
from streamapp.message import Message

if TYPE_CHECKING:
    from benchmarks.simulation.worker import Worker
    from benchmarks.simulation.world import World

_ERRORS = {
    "transient": lambda: TransientError("500"),
    "permanent": lambda: PermanentError("400"),
    "down": lambda: DependencyDown("service", "502"),
    "later": lambda: TransientError("429", retry_after=0.7),
}


class Service(Dependency):
    """A call's fate is drawn anew each time, so a repeated call may end another way."""

    name = "service"

    def __init__(self, world: "World") -> None:
        self.down_until: dict[str, float] = {}
        """By lane. The whole service is under ``""``."""
        self._world = world
        self._faults_left = world.random.randint(1, 8)

    async def check(self) -> None:
        if self._is_down(""):
            raise DependencyDown(self.name, "an outage")

    async def call(self, worker: "Worker", messages: Sequence[Message]) -> list[Exception | None]:
        world, tenure = self._world, worker.tenure
        fates = [self._fate(message) for message in messages]
        for message, fate in zip(messages, fates, strict=True):
            world.note(worker, "calls", world.ledger.of(message), f"#{message.attempt}", fate)
        world.check(world.ledger.calling, messages, tenure, evicted=worker.evicted)
        if "deaf" in fates:  # it outlasts its cancellation
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(2 * TIMEOUT)
        if "hang" in fates or "deaf" in fates:
            await asyncio.sleep(2 * TIMEOUT)
            raise TransientError("no answer")
        await asyncio.sleep(world.random.random() * (0.8 if "slow" in fates else 0.01))
        errors = [_ERRORS[fate]() if fate in _ERRORS else None for fate in fates]
        if any(errors) and world.random.random() < 0.3:
            raise next(filter(None, errors))
        for message, error in zip(messages, errors, strict=True):
            if not error:
                world.ledger.succeeded(message, tenure)
        return errors

    def _fate(self, message: Message) -> str:
        random = self._world.random
        if self._is_down("") or self._is_down(message.json["lane"]):
            return "down"
        if self._faults_left and random.random() < 0.4:
            self._faults_left -= 1
            return random.choice(self._world.scenario.call_faults)
        return "ok"

    def _is_down(self, lane: str) -> bool:
        return self._world.machine.now < self.down_until.get(lane, 0.0)
