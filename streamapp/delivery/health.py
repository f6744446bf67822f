"""Keeps each dependency provisioned and its state known."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Sequence

from streamapp.dependency import Dependency, ensure
from streamapp.errors import DependencyDown, SetupError, containing_panics
from streamapp.redaction import explain

log = logging.getLogger(__name__)

_MOST_REASONS = 5
_INTERVAL_UP = 5.0
_INTERVAL_DOWN = 1.0
_PROVISION_TIMEOUT = 600.0  # a migration may have a large table to work through


class HealthMonitor:
    """Provisions one dependency of one pipeline, and then checks it every few seconds."""

    def __init__(self, dependency: Dependency, pipeline: str, timeout: float) -> None:
        self.dependency = dependency
        self.problem: str | None = "not checked yet"
        self.since = time.monotonic()
        """When it last went up or down."""
        self.latency = 0.0
        self.checked = asyncio.Event()
        self.provisioned = asyncio.Event()
        self._pipeline = pipeline
        self._timeout = timeout
        self._fatal: SetupError | None = None
        self._told: set[str] = set()
        """This outage's logged reasons. A server that returns may refuse us for a new one."""
        self._changed = asyncio.Event()
        self._checking: asyncio.Task[None] | None = None

    async def run(self) -> None:
        """Check for ever. Raises the `SetupError` of a check or of the first provisioning."""
        while True:
            if not self.problem or await self._provision():
                await self.refresh()
            if self._fatal:
                raise self._fatal
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_INTERVAL_DOWN if self.problem else _INTERVAL_UP):
                    await self._changed.wait()

    async def refresh(self) -> None:
        """Check now. Callers share a check that is under way."""
        if self.provisioned.is_set():
            if self._checking is None or self._checking.done():
                self._checking = asyncio.create_task(self._check())
            await asyncio.shield(self._checking)

    async def recheck(self) -> None:
        """Like `refresh`, but a check that is under way is too old to share."""
        if self._checking and not self._checking.done():
            await asyncio.shield(self._checking)
            if self.problem:
                return
        await self.refresh()

    async def until_up(self) -> None:
        while self.problem:
            await self._changed.wait()

    async def _provision(self) -> bool:
        """Return whether a check is worth making."""
        try:
            async with asyncio.timeout(_PROVISION_TIMEOUT):
                with containing_panics():
                    findings = await ensure(self.dependency.name, self.dependency.survey)
        except SetupError as error:
            if not self.provisioned.is_set():
                raise
            log.debug("Cannot provision %s again: %s", self.dependency.name, error)
        except Exception as error:
            if not self.provisioned.is_set():
                self._note(_reason(error))
        else:
            if not self.provisioned.is_set():
                for finding in findings:
                    if finding.state == "warning":
                        log.warning("%s: %s", finding.resource, finding.detail)
            self.provisioned.set()
        return self.provisioned.is_set()

    async def _check(self) -> None:
        started = time.monotonic()
        try:
            async with asyncio.timeout(self._timeout):
                with containing_panics():
                    await self.dependency.check()
        except TimeoutError:
            self._note(f"no answer within {self._timeout:g} s")
        except Exception as error:
            self._fatal = error if isinstance(error, SetupError) else self._fatal
            self._note(_reason(error))
        else:
            self.latency = time.monotonic() - started
            self._note(None)

    def _note(self, problem: str | None) -> None:
        before, self.problem = self.problem, problem
        starting = not self.checked.is_set()
        self.checked.set()
        if problem and (starting or not before):
            log.warning("%s is down for %s: %s", self.dependency.name, self._pipeline, problem)
        elif problem and _gist(problem) not in self._told and len(self._told) < _MOST_REASONS:
            log.warning(
                "%s is still down for %s: %s", self.dependency.name, self._pipeline, problem
            )
        elif before and not (problem or starting):
            log.info("%s is back for %s", self.dependency.name, self._pipeline)
        if not problem:
            self._told.clear()
        elif len(self._told) < _MOST_REASONS:
            self._told.add(_gist(problem))
        if bool(problem) != bool(before):
            self.since = time.monotonic()
            self._changed.set()
            self._changed = asyncio.Event()


def _gist(problem: str) -> str:
    return "".join(filter(str.isalpha, problem))


def _reason(error: Exception) -> str:
    return explain(Exception(error.reason) if isinstance(error, DependencyDown) else error)


def outage(monitors: Sequence[HealthMonitor]) -> str | None:
    """The first known problem, in words."""
    for monitor in monitors:
        if monitor.problem:
            return f"{monitor.dependency.name}: {monitor.problem}"
    return None
