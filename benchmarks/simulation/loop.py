"""Event loops on one virtual clock. Each stands for a process, which can be frozen or killed."""

import asyncio
import contextlib
import heapq
import math
from collections import deque
from collections.abc import Iterator
from types import SimpleNamespace

from streamapp import clock
from streamapp.delivery import breaker, decode, health

EPOCH = 1_800_000_000.0
_TICK = 1e-6
"""What a turn of a loop takes, so that a wait which rounds to nothing still ends."""
_MOST_TURNS = 200_000


class Violation(Exception):
    """Delivery has broken a promise."""


class Machine:
    """Runs the processes, and moves the clock to the next timer whenever all of them wait."""

    def __init__(self) -> None:
        self.now = 0.0
        self.processes: list[Process] = []
        self.failure: BaseException | None = None

    def fail(self, error: BaseException) -> None:
        self.failure = self.failure or error

    def run(self, main: asyncio.Task) -> None:
        outer = asyncio._get_running_loop()
        try:
            with self._as_the_clock():
                self._run(main)
        finally:
            for process in self.processes:
                process.unwind()
            asyncio._set_running_loop(outer)
        if self.failure:
            raise self.failure
        main.result()

    def _run(self, main: asyncio.Task) -> None:
        for _ in range(_MOST_TURNS):
            process = min(self.processes, key=Process.next_turn)
            self.now = max(self.now, process.next_turn()) + _TICK
            process.turn()
            if not process.alive:
                self.processes.remove(process)
                process.unwind()
            if self.failure or main.done():
                return
        raise Violation("a worker spins")

    @contextlib.contextmanager
    def _as_the_clock(self) -> Iterator[None]:
        time = SimpleNamespace(monotonic=lambda: self.now)
        with contextlib.ExitStack() as undo:
            for owner, name, value in [
                (clock, "now", lambda: EPOCH + self.now),
                *((module, "time", time) for module in (breaker, decode, health)),
            ]:
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
            yield


class Process(asyncio.AbstractEventLoop):
    """As much of an event loop as tasks, futures and timers need."""

    def __init__(self, machine: Machine) -> None:
        self.alive = True
        self.frozen_until = 0.0
        self._machine = machine
        self._ready: deque[asyncio.Handle] = deque()
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []
        self._timers_made = 0
        self._tasks: dict[asyncio.Task, None] = {}
        machine.processes.append(self)

    def next_turn(self) -> float:
        if not self.alive:
            return 0.0
        if self._ready:
            return self.frozen_until
        timers = self._timers
        while timers and timers[0][2]._cancelled:
            heapq.heappop(timers)
        return max(timers[0][0], self.frozen_until) if timers else math.inf

    def turn(self) -> None:
        asyncio._set_running_loop(self)
        ready, timers, now = self._ready, self._timers, self._machine.now
        while timers and timers[0][0] <= now:
            ready.append(heapq.heappop(timers)[2])
        for _ in range(len(ready)):
            if not self.alive or self.frozen_until > now:
                return
            if not (handle := ready.popleft())._cancelled:
                handle._run()

    def unwind(self) -> None:
        """Left to the garbage collector, its `finally` blocks would run in another process."""
        self.alive = False
        asyncio._set_running_loop(self)
        while self._tasks:
            for task in list(self._tasks):
                task.cancel()
            for _ in range(len(self._ready)):
                if not (handle := self._ready.popleft())._cancelled:
                    handle._run()

    def time(self) -> float:
        return self._machine.now

    def call_soon(self, callback, *args, context=None):
        self._ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self._machine.now + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        self._timers_made += 1
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        heapq.heappush(self._timers, (when, self._timers_made, handle))
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        task = asyncio.Task(coro, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._forget)
        return task

    def call_exception_handler(self, context) -> None:
        if self.alive:
            self._machine.fail(context.get("exception") or Violation(context["message"]))

    def get_debug(self) -> bool:
        return False

    def _timer_handle_cancelled(self, handle) -> None:
        pass

    def _forget(self, task: asyncio.Task) -> None:
        del self._tasks[task]
        if not task.cancelled() and (error := task.exception()):
            self.call_exception_handler({"exception": error})
