"""Sees each call through, from its start to the status of its items."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from streamapp.delivery.context import Delivery
from streamapp.delivery.handler import Call, Failures
from streamapp.delivery.limits import OnAnswer
from streamapp.delivery.rebalance import RevocationScope, Revoked


class Calls:
    """One pipeline's calls under one assignment.

    A call that starts at once and succeeds never waits here, so it needs no task besides its own.
    """

    def __init__(
        self, delivery: Delivery, scope: RevocationScope, on_end: Callable[[Call], None]
    ) -> None:
        self.count = 0
        self._delivery = delivery
        self._scope = scope
        self._on_end = on_end
        self._running: dict[Call, OnAnswer] = {}
        self._none_left: asyncio.Event | None = None
        scope.on_revoke.append(partial(scope.spawn, self._wind_down))

    def make(self, call: Call) -> None:
        """``on_end`` hears of it once, whatever happens."""
        self.count += 1
        delay = self._delivery.limiter.rate.reserve(len(call.items))
        if delay or call.watches[0].suspect:
            self._scope.spawn(partial(self._start_later, call, delay))
        else:
            self._start(call)

    async def _start_later(self, call: Call, delay: float) -> None:
        delivery = self._delivery
        try:
            async with self._scope.waiting():
                if delay:
                    await delivery.breaker.sleep(delay)
                if suspect := call.watches[0].suspect:
                    await delivery.journal.alone.acquire()
                lane = call.backlog.lane
                admitted = not lane or call.probe or delivery.lanes.admits(lane) == "all"
                if admitted and delivery.breaker.allows_calls:
                    self._start(call)
                elif suspect:
                    delivery.journal.alone.release()
        finally:
            if call not in self._running:
                self._end(call)

    def _start(self, call: Call) -> None:
        delivery = self._delivery
        delivery.breaker.begin_work()
        for watch in call.watches:
            watch.enter()
        then = self._running[call] = partial(self._answered, call)
        delivery.limiter.start(delivery.handler.run, call, then)

    def _answered(self, call: Call, answer: Sequence[Any] | Exception) -> None:
        try:
            cancelled = isinstance(answer, Revoked)
            if not cancelled and (failed := self._delivery.handler.accept(call, answer)):
                self._scope.spawn(partial(self._judge, call, failed, isinstance(answer, Exception)))
            else:
                self._conclude(call)
        except Exception as error:  # an engine bug, in a task that nobody awaits
            self._scope.on_error(error)

    async def _judge(self, call: Call, failed: Failures, whole: bool) -> None:
        try:
            await self._delivery.handler.judge(call, failed, whole=whole)
        finally:
            self._conclude(call)

    def _conclude(self, call: Call) -> None:
        del self._running[call]
        for watch in call.watches:
            watch.leave()
        self._end(call)
        self._delivery.breaker.end_work()  # only now, when its commit counts as work

    def _end(self, call: Call) -> None:
        self.count -= 1
        self._on_end(call)
        if self._none_left and not self.count:
            self._none_left.set()

    async def _wind_down(self) -> None:
        """Let the calls finish within the scope's grace period, and cancel the rest."""
        if not self.count:
            return
        self._none_left = asyncio.Event()
        try:
            await self._none_left.wait()
        finally:
            for then in self._running.values():
                self._delivery.limiter.stop(then, Revoked())
            await self._none_left.wait()
