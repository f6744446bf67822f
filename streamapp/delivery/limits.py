"""Calls a pipeline's code within its limits: timeout, concurrency and rate."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from streamapp import metrics
from streamapp.delivery.rebalance import RevocationScope
from streamapp.errors import TransientError, as_exception
from streamapp.settings.plans import Plan

_T = TypeVar("_T")

_UNWIND = 1.0
"""How long a cancelled call may take to clean up before it is left to itself."""


class HandlerTimeout(TransientError):
    pass


class CallLimiter:
    """Admits calls up to the pipeline's concurrency and rate, and times each out."""

    def __init__(self, plan: Plan, sleep: Callable[[float], Awaitable[None]]) -> None:
        self._options = plan.options
        self._sleep = sleep
        self._slots = asyncio.Semaphore(plan.options.concurrency)
        self._abandoned: set[asyncio.Task[Any]] = set()
        self._next_turn = 0.0
        self._seconds = metrics.HANDLER_SECONDS.labels(plan.name)

    @property
    def stuck(self) -> bool:
        """Every slot is taken by a call that ignores cancellation."""
        return len(self._abandoned) >= self._options.concurrency

    async def admit(self, count: int, scope: RevocationScope) -> None:
        """Wait until a call with this many messages may start. `call` or `forgo` must follow."""
        async with scope.waiting():
            if rate := self._options.rate_limit:
                now = time.monotonic()
                turn = max(self._next_turn, now)
                self._next_turn = turn + count / rate
                await self._sleep(turn - now)
            await self._slots.acquire()

    def forgo(self) -> None:
        self._slots.release()

    async def call(self, work: Callable[[], Awaitable[_T]]) -> _T | Exception:
        # A task of its own, so that code which swallows cancellation cannot outstay its timeout.
        task = asyncio.create_task(_contained(work))
        task.add_done_callback(lambda _: self._slots.release())
        started = time.monotonic()
        try:
            in_time, _ = await asyncio.wait([task], timeout=self._options.timeout)
        finally:
            self._seconds.observe(time.monotonic() - started)
            if task.cancel():
                await self._let_go(task)
        if in_time:
            return task.result()
        return HandlerTimeout(f"the handler took more than {self._options.timeout:g}s")

    async def _let_go(self, task: asyncio.Task[Any]) -> None:
        await asyncio.wait([task], timeout=_UNWIND)
        if not task.done():
            self._abandoned.add(task)
            task.add_done_callback(self._abandoned.discard)


async def _contained(work: Callable[[], Awaitable[_T]]) -> _T | Exception:
    try:
        return await work()
    except BaseException as raised:
        return as_exception(raised)
