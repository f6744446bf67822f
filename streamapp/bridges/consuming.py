"""A bridge that has one consumer at a time, and makes another whenever that is lost."""

import asyncio
import contextlib
import logging

from streamapp import metrics
from streamapp.bridges.base import Bridge, InputProducer
from streamapp.errors import DependencyDown, StreamappError
from streamapp.redaction import explain
from streamapp.settings.plans import Plan

_RECONNECT_DELAY = 1.0


class ConsumingBridge(Bridge):
    """The reconnect loop, and the bridge's health. ``broker`` is what the log calls the source."""

    def __init__(self, plan: Plan, broker: str, log: logging.Logger) -> None:
        self._plan = plan
        self._source = broker
        self._log = log
        self._running = False
        self._problem = ""
        """Why the running bridge has no consumer."""
        self._up = metrics.BRIDGE_UP.labels(plan.name)
        self._errors = metrics.BRIDGE_ERRORS.labels(plan.name)
        self._pending = metrics.SOURCE_PENDING.labels(plan.name)

    async def run(self, producer: InputProducer, stop: asyncio.Event) -> None:
        self._running = True
        try:
            while not stop.is_set():
                try:
                    await self._consume(producer, stop)
                except StreamappError as error:
                    self._fail(
                        error.reason if isinstance(error, DependencyDown) else explain(error)
                    )
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), _RECONNECT_DELAY)
        finally:
            self._running, self._problem = False, ""
            self._up.set(0)
            self._pending.set(0)

    async def _consume(self, producer: InputProducer, stop: asyncio.Event) -> None:
        """One consumer's life: until it is lost, or told to stop and through with what it has."""
        raise NotImplementedError

    def _require_consumer(self) -> None:
        if self._problem:
            raise DependencyDown(self.name, f"the bridge has no consumer: {self._problem}")

    def _working(self) -> None:
        if self._problem:
            self._log.info(
                "The %s bridge is consuming from %s again", self._plan.name, self._source
            )
        self._problem = ""
        self._up.set(1)

    def _fail(self, problem: str) -> None:
        if problem != self._problem:
            self._log.warning(
                "The %s bridge has no %s consumer: %s", self._plan.name, self._source, problem
            )
        self._problem = problem
        self._up.set(0)
        self._errors.inc()
