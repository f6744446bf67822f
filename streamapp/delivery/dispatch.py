"""Shares a pipeline's slots among its partitions and lanes, which take turns."""

import asyncio
import contextlib
import math
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

from streamapp import clock
from streamapp.delivery.breaker import OUTAGE_PAUSE
from streamapp.delivery.context import Delivery
from streamapp.delivery.handler import STRIKES, Call
from streamapp.delivery.item import Item
from streamapp.delivery.queues import Backlog, KeyQueues
from streamapp.delivery.rebalance import RevocationScope

_SLOW_BATCH = 1.0
"""A partition has one call of a batch handler at a time, unless that takes longer than this."""
_KEPT_WHEN_CROWDED = 100


class Source:
    """One partition, as the dispatcher sees it."""

    def __init__(self, settle: Callable[[Sequence[Item]], None], queues: KeyQueues | None) -> None:
        self.settle = settle
        """Takes back the items of a call, finished or not."""
        self.queues = queues
        """Given where a batch handler's call may have several messages of one key."""
        self.backlogs: dict[str, Backlog] = {}
        self.calls = 0


class _Turn(NamedTuple):
    source: Source
    backlog: Backlog


class Dispatcher:
    """Starts one pipeline's calls for as long as one assignment lasts."""

    def __init__(self, delivery: Delivery, scope: RevocationScope) -> None:
        self.delivery = delivery
        self.scope = scope
        self._batches = delivery.plan.steps.batch_handler is not None
        self._turns: deque[_Turn] = deque()
        self._stalled: dict[Hashable, list[_Turn]] = {}
        """By what they wait for: a lane's name, or their own backlog's running call."""
        self._workers = 0
        self._starting = False
        self._awaiting_breaker = False
        delivery.limiter.on_free = self._start_soon

    def add(self, source: Source, item: Item) -> None:
        """The item is the head of its queue, and may run."""
        lane = "" if item.restoring else item.message.lane
        if (backlog := source.backlogs.get(lane)) is None:
            backlog = source.backlogs[lane] = Backlog(lane, self._largest_call(lane))
        backlog.add(item)
        if not backlog.waiting:
            backlog.waiting = True
            self._turns.append(_Turn(source, backlog))
            self._start_soon()

    def is_behind(self, source: Source) -> bool:
        """Whether the partition has work that waits for a slot, so that more would not help."""
        return (
            not self.delivery.breaker.allows_calls
            or bool(source.backlogs.get(""))
            or any(turn.source is source and turn.backlog for turn in self._turns)
        )

    def make_room(self, source: Source) -> None:
        """Park the backlog of lanes that have more than they can run soon."""
        released = self.delivery.plan.topics.parked  # these would come straight back
        for lane, backlog in list(source.backlogs.items()):
            if lane and len(backlog) > _KEPT_WHEN_CROWDED:
                self._park(source, backlog.shed(_KEPT_WHEN_CROWDED, spared=released))

    def _largest_call(self, lane: str) -> int:
        """Under a rate limit a call is at most one second's worth."""
        plan = self.delivery.plan
        lane_rate = plan.isolation.lanes.rate_limit if lane else None
        rate = min(plan.options.rate_limit or math.inf, lane_rate or math.inf)
        return max(int(min(plan.options.batch_size, rate)), 1)

    def _start_soon(self) -> None:
        """Not at once, so that all the items of a batch are there when its calls are cut."""
        if not self._starting and self._workers < self.delivery.limiter.slots:
            self._starting = True
            asyncio.get_running_loop().call_soon(self._start)

    def _start(self) -> None:
        self._starting = False
        while self._workers < self.delivery.limiter.slots and (job := self._next_call()):
            self._workers += 1
            self.scope.spawn(partial(self._work, job))

    async def _work(self, job: tuple[_Turn, Call] | None) -> None:
        try:
            while job:
                await self._run(*job)
                job = self._next_call() if self._workers <= self.delivery.limiter.slots else None
                if job and self._turns:
                    self._start_soon()
        finally:
            self._workers -= 1

    def _next_call(self) -> tuple[_Turn, Call] | None:
        if self.scope.revoked or not self._turns:
            return None
        if not self.delivery.breaker.allows_calls:
            if not self._awaiting_breaker:
                self._awaiting_breaker = True
                self.scope.spawn(self._await_breaker)
            return None
        while self._turns:
            source, backlog = turn = self._turns.popleft()
            admits = self.delivery.lanes.admits(backlog.lane) if backlog.lane else "all"
            if admits == "none":
                self._park(source, backlog.shed(0))
            if not backlog:
                self._retire(turn)
            elif admits == "none":
                self._turns.append(turn)
            elif not self._stalls(turn):
                self._turns.append(turn)
                return turn, self._cut(turn, probe=admits == "probe")
        return None

    def _retire(self, turn: _Turn) -> None:
        turn.backlog.waiting = False
        if not turn.backlog.calls:
            del turn.source.backlogs[turn.backlog.lane]

    def _stalls(self, turn: _Turn) -> bool:
        """Set the backlog aside if its lane's limits, or its own running batch, make it wait."""
        backlog, loop = turn.backlog, asyncio.get_running_loop()
        cause: Hashable = backlog.lane
        delay = self.delivery.lanes.delay(backlog.lane) if backlog.lane else 0.0
        if delay == 0 and backlog.calls and (self._batches or backlog.peek().restoring):
            cause, delay = backlog, backlog.calls[-1] + _SLOW_BATCH - loop.time()
        if delay is not None and delay <= 0:
            return False
        self._stalled.setdefault(cause, []).append(turn)
        if delay is not None:
            loop.call_later(delay, self._unstall, cause)
        return True

    def _unstall(self, cause: Hashable) -> None:
        if turns := self._stalled.pop(cause, None):
            self._turns += turns
            self._start_soon()

    def _cut(self, turn: _Turn, *, probe: bool) -> Call:
        source, backlog = turn
        first = backlog.peek()

        def fits(item: Item) -> bool:
            same_step = item.restoring == first.restoring
            return same_step and not (item.repeats or item.error or _runs_alone(item))

        batched = (self._batches or first.restoring) and not (probe or _runs_alone(first))
        items = backlog.take(
            backlog.bisector.size if batched else 1, fits, source.queues if batched else None
        )
        backlog.calls.append(asyncio.get_running_loop().time())
        source.calls += 1
        if backlog.lane:
            self.delivery.lanes.begin_call(backlog.lane, len(items), probe=probe)
        return Call(items, backlog.lane, backlog.bisector, probe, began=backlog.calls[-1])

    async def _run(self, turn: _Turn, call: Call) -> None:
        (source, backlog), delivery = turn, self.delivery
        try:
            if delay := delivery.limiter.rate.reserve(len(call.items)):
                async with self.scope.waiting():
                    await delivery.breaker.sleep(delay)
            if not delay or delivery.breaker.allows_calls:
                await self._call(source, call)
        finally:
            source.calls -= 1
            backlog.calls.remove(call.began)
            if call.lane:
                delivery.lanes.end_call(call.lane, probe=call.probe)
            if call.rests:
                self.scope.spawn(partial(self._rest, source, call.items))
            else:
                source.settle(call.items)
            if not backlog.waiting:
                self._retire(turn)
            if self._stalled:
                self._unstall(call.lane)
                self._unstall(backlog)

    async def _call(self, source: Source, call: Call) -> None:
        delivery, items = self.delivery, call.items
        delivery.breaker.begin_work()
        try:
            async with contextlib.AsyncExitStack() as watched:
                for watch in {item.watch: None for item in items if item.watch}:
                    await watched.enter_async_context(watch)
                await delivery.handler.run(call)
            for item in items:
                if item.status == "parked":
                    self._note_hold(item)
                elif not item.restoring:
                    delivery.brake.count(item, self.scope)
        finally:
            asyncio.get_running_loop().call_soon(delivery.breaker.end_work)

    async def _rest(self, source: Source, items: Sequence[Item]) -> None:
        async with self.scope.waiting():
            await self.delivery.breaker.sleep(OUTAGE_PAUSE)
        source.settle(items)

    async def _await_breaker(self) -> None:
        async with self.scope.waiting():
            await self.delivery.breaker.until_calls_are_allowed()
        self._awaiting_breaker = False
        self._start_soon()

    def _park(self, source: Source, items: Sequence[Item]) -> None:
        for item in items:
            item.status = "parked"
            self._note_hold(item)
        source.settle(items)

    def _note_hold(self, item: Item) -> None:
        if hold := self.delivery.lanes.hold_of(item.message.lane):
            item.held_by, item.wait = hold.cause, hold.next_probe - clock.now()
            item.envelope.held = hold.since


def _runs_alone(item: Item) -> bool:
    return item.strikes >= STRIKES or bool(item.watch and item.watch.suspect)
