"""Decides when a pipeline may call its handler: not in a hold, a pause or a run of failures."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence

from streamapp import metrics
from streamapp.delivery.health import HealthMonitor, outage
from streamapp.errors import DependencyDown
from streamapp.settings.plans import Plan

log = logging.getLogger(__name__)

STREAK = 10
"""Transient failures in a row from which the pipeline sleeps between batches."""


class CircuitBreaker:
    """Stops one pipeline's calls while it is paused or a dependency is down."""

    def __init__(
        self,
        plan: Plan,
        needs: Sequence[HealthMonitor],
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self.sleep = sleep
        self.hold: str | None = None
        """Why batches are being held."""
        self.on_change: Callable[[], None] = lambda: None
        """Called when a pause or a resume takes effect."""
        self._rounds = 0
        self._name = plan.name
        self._holds = plan.options.hold_on_outage
        self._needs = needs
        self._held = 0
        self._held_since = 0.0
        self._streak = 0
        self._asleep_until = 0.0
        self._resumed = asyncio.Event()
        self._resumed.set()
        metrics.HOLD_SECONDS.labels(self._name).set_function(lambda: self.hold_age)

    @property
    def hold_age(self) -> float:
        return time.monotonic() - self._held_since if self.hold else 0.0

    @property
    def paused(self) -> bool:
        return not self._resumed.is_set()

    @paused.setter
    def paused(self, paused: bool) -> None:
        if paused != self.paused:
            log.info("%s is %s", self._name, "paused" if paused else "resumed")
            self.on_change()
        self._resumed.clear() if paused else self._resumed.set()
        metrics.PAUSED.labels(self._name).set(paused)

    @property
    def allows_calls(self) -> bool:
        return not (self.paused or any(map(self._blocks, self._needs)))

    async def back_off(self) -> None:
        """Sleep out what a run of transient failures has earned."""
        if (left := self._asleep_until - time.monotonic()) > 0:
            await self.sleep(left)

    async def until_resumed(self) -> None:
        while self.paused:
            await self._resumed.wait()

    @property
    def busy(self) -> bool:
        return bool(self._rounds)

    @contextlib.asynccontextmanager
    async def round(self) -> AsyncIterator[None]:
        """Marks a round in progress. A pause is confirmed only once all rounds have ended."""
        self._rounds += 1
        try:
            yield
        finally:
            self._rounds -= 1
            if self.paused and not self._rounds:
                self.on_change()

    async def until_healthy(self) -> None:
        """Wait until every dependency is up. The wait for a first check is not a hold."""
        await asyncio.gather(*(monitor.checked.wait() for monitor in self._needs))
        if blocking := list(filter(self._blocks, self._needs)):
            with self.holding(outage(blocking) or ""):
                while blocking := list(filter(self._blocks, self._needs)):
                    self.hold = outage(blocking)
                    await blocking[0].until_up()

    async def is_outage(self, errors: Sequence[Exception]) -> bool:
        """Whether to hold for these failures, rather than blame the messages.

        Any failure may be an outage in disguise, even a 404. So it counts against a message only
        if a check that starts after it passes.
        """
        if not self._holds:
            return False
        await asyncio.gather(*(monitor.recheck() for monitor in self._needs))
        return bool(outage(self._needs)) or any(
            isinstance(error, DependencyDown) for error in errors
        )

    @contextlib.contextmanager
    def holding(self, cause: str) -> Iterator[None]:
        if not self._held:
            self._held_since = time.monotonic()
            metrics.HOLDS.labels(self._name).inc()
            log.warning("Holding %s, and spending no attempts: %s", self._name, cause)
        self._held, self.hold = self._held + 1, cause
        try:
            yield
        finally:
            self._held -= 1
            if not self._held:
                log.info("The hold on %s ended after %.1fs", self._name, self.hold_age)
                self.hold = None

    def count(self, failures: int, *, after_success: bool) -> None:
        """Note the transient failures that a batch ended with."""
        self._streak = failures if after_success else self._streak + failures
        if failures and self._streak >= STREAK:
            pause = min(self._streak * 0.1, 5.0)
            self._asleep_until = time.monotonic() + pause
            log.warning(
                "%s has had %d transient failures in a row: sleeping %.1fs",
                self._name,
                self._streak,
                pause,
            )

    def _blocks(self, monitor: HealthMonitor) -> bool:
        return bool(monitor.problem) and (self._holds or not monitor.checked.is_set())
