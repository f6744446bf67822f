"""Calls a pipeline's code within its limits: timeout, concurrency and rate."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

from streamapp import metrics
from streamapp.errors import TransientError, as_exception
from streamapp.settings.plans import Plan

_T = TypeVar("_T")
_R = TypeVar("_R")
OnAnswer: TypeAlias = Callable[[Any], None]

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
    """One pipeline's limits in one worker. It times calls out, and counts those that hang on.

    Every message passes here, so a call costs one task and nothing more: its answer goes to a
    callback, and one timer serves all calls, since the oldest is always the next to time out.
    """

    def __init__(self, plan: Plan) -> None:
        self.rate = Rate(plan.options.rate_limit)
        self.slots = plan.concurrency
        """The most calls that may run at once. One that ignores cancellation keeps its slot."""
        self.on_free: Callable[[], None] = lambda: None
        """Called when an abandoned call ends after all."""
        self._timeout = plan.options.timeout
        self._running: dict[OnAnswer, tuple[float, asyncio.Task[None]]] = {}
        self._stopping: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._seconds = metrics.HANDLER_SECONDS.labels(plan.name)

    @property
    def stuck(self) -> bool:
        return self.slots <= 0

    def start(self, work: Callable[[_T], Awaitable[Any]], argument: _T, then: OnAnswer) -> None:
        """``then`` is called once, with the result or the error, and stands for the call."""
        loop = asyncio.get_running_loop()
        # A task of its own, so that code which swallows cancellation cannot outstay its timeout.
        self._running[then] = loop.time(), loop.create_task(self._run(work, argument, then, loop))
        self._timer = self._timer or loop.call_later(self._timeout, self._time_out)

    def stop(self, then: OnAnswer, answer: Exception) -> None:
        """Cancel a call that is still running, and give this answer in its place."""
        if task := self._end(then, asyncio.get_running_loop()):
            task.cancel()
            self._keep(asyncio.create_task(self._let_go(task, then, answer)))

    async def call(self, work: Callable[[_T], Awaitable[_R]], argument: _T) -> _R | Exception:
        answer: asyncio.Future[_R | Exception] = asyncio.Future()
        self.start(work, argument, answer.set_result)
        try:
            return await asyncio.shield(answer)
        finally:
            self.stop(answer.set_result, TransientError("it was cancelled"))

    async def _run(
        self,
        work: Callable[[_T], Awaitable[Any]],
        argument: _T,
        then: OnAnswer,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        try:
            answer = await work(argument)
        except BaseException as raised:
            answer = as_exception(raised)
        if self._end(then, loop):
            then(answer)

    def _end(self, then: OnAnswer, loop: asyncio.AbstractEventLoop) -> asyncio.Task[None] | None:
        if not (running := self._running.pop(then, None)):
            return None
        self._seconds.add(loop.time() - running[0])
        if self._timer and not self._running:
            self._timer.cancel()
            self._timer = None
        return running[1]

    def _time_out(self) -> None:
        loop, self._timer = asyncio.get_running_loop(), None
        for then, (began, _) in list(self._running.items()):
            if (left := began + self._timeout - loop.time()) > 0:
                self._timer = loop.call_later(left, self._time_out)
                return
            self.stop(then, HandlerTimeout(f"the handler took more than {self._timeout:g}s"))

    async def _let_go(self, task: asyncio.Task[None], then: OnAnswer, answer: Exception) -> None:
        await asyncio.wait([task], timeout=_UNWIND)
        if not task.done():
            self.slots -= 1
            self._keep(task)
            task.add_done_callback(self._free_slot)
        then(answer)

    def _free_slot(self, _: object) -> None:
        self.slots += 1
        self.on_free()

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._stopping.add(task)
        task.add_done_callback(self._stopping.discard)
