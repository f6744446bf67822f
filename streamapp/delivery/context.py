"""What one pipeline's delivery keeps for as long as the worker lives."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from streamapp.delivery.brake import Brake
from streamapp.delivery.breaker import OUTAGE_PAUSE, CircuitBreaker
from streamapp.delivery.crashes import CrashJournal
from streamapp.delivery.decode import Reader
from streamapp.delivery.handler import HandlerRunner
from streamapp.delivery.lanes import FIRST_PROBE, Lanes
from streamapp.delivery.limits import CallLimiter
from streamapp.delivery.ports import Producer, until_confirmed
from streamapp.errors import DependencyDown
from streamapp.settings.plans import Plan

_T = TypeVar("_T")


@dataclass(frozen=True)
class Timing:
    linger: float = 0.05
    """How long finished messages wait for unfinished ones, so that they share their writes."""
    first_probe: float = FIRST_PROBE


class Delivery:
    """One pipeline's limits, breakers and way to Kafka, shared by its partitions in one worker."""

    def __init__(
        self,
        plan: Plan,
        producer: Producer,
        breaker: CircuitBreaker,
        journal: CrashJournal,
        timing: Timing = Timing(),
    ) -> None:
        self.plan = plan
        self.producer = producer
        self.breaker = breaker
        self.journal = journal
        self.timing = timing
        self.reader = Reader(plan)
        self.limiter = CallLimiter(plan)
        self.lanes = Lanes(plan, timing.first_probe)
        self.brake = Brake(plan, producer, breaker, self.lanes)
        self.handler = HandlerRunner(plan, breaker, self.lanes)
        self.finished = 0
        """Deliveries that have reached an outcome."""

    async def confirmed(self, write: Callable[[], Awaitable[_T]]) -> _T:
        """Repeat until Kafka confirms. The handler has run, so the work cannot be given back."""
        with contextlib.ExitStack() as hold:

            async def wait(down: DependencyDown) -> None:
                if not self.breaker.hold:
                    hold.enter_context(self.breaker.holding(f"kafka: {down.reason}"))
                await self.breaker.sleep(OUTAGE_PAUSE)

            return await until_confirmed(write, wait)
