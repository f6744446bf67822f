"""Calls a pipeline's code within its limits: timeout, concurrency and rate."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from streamapp import metrics
from streamapp.errors import TransientError, as_exception
from streamapp.settings.plans import Plan

_T = TypeVar("_T")

_UNWIND = 1.0
"""How long a cancelled call may take to clean up before it is left to itself."""


class HandlerTimeout(TransientError):
    pass


class Rate:
    """Spaces out messages so that no more than a given number start each second."""

    __slots__ = ("_next", "_per_second")

    def __init__(self, per_second: float | None) -> None:
        self._per_second = per_second
        self._next = 0.0

    def delay(self) -> float:
        """How long until the next may start."""
        return self._next and max(self._next - asyncio.get_running_loop().time(), 0.0)

    def reserve(self, count: int) -> float:
        """Take the next turn for this many messages, and return how long until it comes."""
        if not self._per_second:
            return 0.0
        now = asyncio.get_running_loop().time()
        turn = max(self._next, now)
        self._next = turn + count / self._per_second
        return turn - now


class CallLimiter:
    """One pipeline's limits in one worker. It times calls out, and counts those that hang on."""

    def __init__(self, plan: Plan) -> None:
        self.rate = Rate(plan.options.rate_limit)
        self.on_free: Callable[[], None] = lambda: None
        """Called when an abandoned call ends after all."""
        self._options = plan.options
        self._concurrency = plan.concurrency
        self._abandoned: set[asyncio.Task[Any]] = set()
        self._seconds = metrics.HANDLER_SECONDS.labels(plan.name)

    @property
    def slots(self) -> int:
        """The most calls that may run at once. One that ignores cancellation keeps its slot."""
        return self._concurrency - len(self._abandoned)

    @property
    def stuck(self) -> bool:
        return self.slots <= 0

    async def call(self, work: Callable[[], Awaitable[_T]]) -> _T | Exception:
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[_T | Exception] = loop.create_future()

        async def run() -> None:
            result: _T | Exception
            try:
                result = await work()
            except BaseException as raised:
                result = as_exception(raised)
            if not answer.done():
                answer.set_result(result)

        def expire() -> None:
            if not answer.done():
                reason = f"the handler took more than {self._options.timeout:g}s"
                answer.set_result(HandlerTimeout(reason))

        # A task of its own, so that code which swallows cancellation cannot outstay its timeout.
        task, started = loop.create_task(run()), loop.time()
        timer = loop.call_later(self._options.timeout, expire)
        try:
            return await answer
        finally:
            timer.cancel()
            self._seconds.observe(loop.time() - started)
            if task.cancel():
                await self._let_go(task)

    async def _let_go(self, task: asyncio.Task[Any]) -> None:
        await asyncio.wait([task], timeout=_UNWIND)
        if not task.done():
            self._abandoned.add(task)
            task.add_done_callback(self._abandoned.discard)
            task.add_done_callback(lambda _: self.on_free())
