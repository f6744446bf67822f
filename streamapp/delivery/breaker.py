"""Decides when a pipeline may call its handler: not in a hold, a pause or a run of failures."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence

from streamapp import clock, metrics
from streamapp.delivery.health import HealthMonitor, outage
from streamapp.delivery.item import Item
from streamapp.errors import PermanentError
from streamapp.redaction import explain
from streamapp.settings.plans import Plan

log = logging.getLogger(__name__)

STREAK = 10
"""Failures in a row from which the fault is taken to be the pipeline's, not some messages'."""
OUTAGE_PAUSE = 1.0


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
        """Why messages are being held."""
        self.on_change: Callable[[], None] = lambda: None
        """Called when a pause or a resume takes effect."""
        self._work = 0
        self._name = plan.name
        self._holds = plan.options.hold_on_outage
        self._needs = needs
        self._held = 0
        self._held_since = 0.0
        self._refusals = 0
        self._successes = 0
        self._victims: set[str] = set()
        self._unseen_outage: str | None = None
        self._streak = 0
        self._asleep_until = {"input": 0.0, "retries": 0.0}
        self._paused = False
        self._braking = False
        self._resumed = asyncio.Event()
        self._resumed.set()
        metrics.HOLD_SECONDS.labels(self._name).set_function(lambda: self.hold_age)

    @property
    def allows_calls(self) -> bool:
        return self._resumed.is_set() and not (
            self._unseen_outage or any(map(self._blocks, self._needs))
        )

    async def until_calls_are_allowed(self) -> None:
        """The wait for a dependency's first check is not a hold."""
        while not self.allows_calls:
            await self.until_resumed()
            await asyncio.gather(*(monitor.checked.wait() for monitor in self._needs))
            if blocking := list(filter(self._blocks, self._needs)):
                with self.holding(outage(blocking) or ""):
                    while blocking := list(filter(self._blocks, self._needs)):
                        self.hold = outage(blocking)
                        await blocking[0].until_up()
            elif self._unseen_outage:
                # Every check passes, so there is no recovery to wait for: try again in a while.
                with self.holding(self._unseen_outage):
                    await self.sleep(OUTAGE_PAUSE)
            self._unseen_outage = None

    # Pauses

    @property
    def paused(self) -> bool:
        return not self._resumed.is_set()

    @paused.setter
    def paused(self, paused: bool) -> None:
        self._paused = paused
        self._apply_pause()

    def set_braking(self, braking: bool) -> None:
        """Paused from now, although the control topic does not say so yet."""
        self._braking = braking
        self._apply_pause()

    def _apply_pause(self) -> None:
        paused = self._paused or self._braking
        if paused != self.paused:
            log.info("%s is %s", self._name, "paused" if paused else "resumed")
            self.on_change()
        self._resumed.clear() if paused else self._resumed.set()
        metrics.PAUSED.labels(self._name).set(paused)

    async def until_resumed(self) -> None:
        while self.paused:
            await self._resumed.wait()

    @property
    def busy(self) -> bool:
        """A call is running, or its outcome is not durable yet. A pause waits for both."""
        return bool(self._work)

    def begin_work(self) -> None:
        self._work += 1

    def end_work(self) -> None:
        self._work -= 1
        if not self._work and self.paused:
            self.on_change()

    # Holds

    @property
    def hold_age(self) -> float:
        return time.monotonic() - self._held_since if self.hold else 0.0

    async def finds_an_outage(self) -> bool:
        """Any failure may be an outage in disguise, even a 404.

        So it counts against a message only if a check that starts after it passes.
        """
        if not (self._holds and self._needs):
            return False
        await asyncio.gather(*(monitor.recheck() for monitor in self._needs))
        return bool(outage(self._needs))

    def hold_for(self, error: Exception) -> None:
        """For an outage that the checks do not show."""
        self._unseen_outage = explain(error)

    def note_refusal(self, error: Exception, first_time: int) -> None:
        """A call met an outage that the checks do not show. Only many in a row hold the pipeline.

        Messages that have failed before prove nothing, so they are not counted.
        """
        self._refusals += first_time
        if self._refusals >= STREAK:
            self.hold_for(error)

    def fails_like_all_others(self, item: Item) -> bool:
        """For an item that met an outage: others did too, and none has succeeded since it last did.

        Then nothing singles it out, however often the checks pass in between.
        """
        before, item.successes_seen = item.successes_seen, self._successes
        if len(self._victims) < 2:
            self._victims.add(item.envelope.origin)
        return len(self._victims) > 1 and before == self._successes

    def note_success(self) -> None:
        self._refusals = 0
        self._successes += 1
        self._victims.clear()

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

    def _blocks(self, monitor: HealthMonitor) -> bool:
        return bool(monitor.problem) and (self._holds or not monitor.checked.is_set())

    # Runs of transient failures

    def count(self, items: Sequence[Item]) -> None:
        """Failing retries slow only the retries, so that they cannot starve new messages."""
        slowed: set[str] = set()
        for item in items:
            if item.status == "done":
                self._streak = 0
                slowed.clear()
            elif item.status in ("retry", "dead") and not (
                item.message.lane or isinstance(item.error, PermanentError)
            ):
                self._streak += 1
                slowed |= {"retries", "input"} if item.envelope.attempt == 1 else {"retries"}
        if self._streak < STREAK:
            self._asleep_until = dict.fromkeys(self._asleep_until, 0.0)
        elif slowed:
            pause = min(self._streak * 0.1, 5.0)
            self._asleep_until |= dict.fromkeys(slowed, clock.now() + pause)
            log.warning(
                "%s has had %d transient failures in a row: sleeping %.1fs",
                self._name,
                self._streak,
                pause,
            )

    async def back_off(self, source: str) -> None:
        """Before a batch of ``input`` or ``retries``: sleep out what the failures have earned."""
        if (left := self._asleep_until[source] - clock.now()) > 0:
            await self.sleep(min(left, 5.0))
