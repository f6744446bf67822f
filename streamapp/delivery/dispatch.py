"""Shares a pipeline's slots among its partitions and lanes, which take turns."""

import asyncio
import contextvars
import math
from collections import deque
from collections.abc import Hashable, Sequence
from functools import partial

from streamapp import clock
from streamapp.delivery.breaker import OUTAGE_PAUSE
from streamapp.delivery.calls import Calls
from streamapp.delivery.context import Delivery
from streamapp.delivery.handler import Call
from streamapp.delivery.item import Item
from streamapp.delivery.merging import Merger
from streamapp.delivery.queues import Backlog, Feed
from streamapp.delivery.rebalance import RevocationScope

_SLOW_BATCH = 1.0
"""A partition has one call of a batch handler at a time, unless that takes longer than this."""
_KEPT_WHEN_CROWDED = 2**17
"""The bytes of one lane's backlog: about a hundred small messages."""


class Dispatcher:
    """Chooses one pipeline's next calls for as long as one assignment lasts."""

    def __init__(self, delivery: Delivery, scope: RevocationScope) -> None:
        self.delivery = delivery
        self.scope = scope
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        """Calls start from this, so that none inherits the context variables of the one before."""
        self._batches = delivery.plan.steps.batch_handler is not None
        # A transaction's inbox rows belong to one partition.
        self._merger = Merger() if self._batches and not delivery.plan.inbox else None
        self._calls = Calls(delivery, scope, self._on_merged_end if self._merger else self._on_end)
        self._turns: deque[Backlog] = deque()
        self._stalled: dict[Hashable, list[Backlog]] = {}
        """By what they wait for: a lane's name, or their own running call."""
        self._starting = False
        self._awaiting_breaker = False
        delivery.limiter.on_free = self._start_soon

    def add(self, feed: Feed, item: Item) -> None:
        """The item is the head of its queue, and may run."""
        lane = "" if item.restoring else item.message.lane
        if (backlog := feed.backlogs.get(lane)) is None:
            backlog = feed.backlogs[lane] = Backlog(feed, lane, self._largest_call(lane))
        backlog.add(item)
        if not backlog.waiting:
            backlog.waiting = True
            self._turns.append(backlog)
            self._start_soon()

    def is_behind(self, feed: Feed) -> bool:
        """Whether the partition has work that waits for a slot, so that more would not help."""
        return (
            not self.delivery.breaker.allows_calls
            or bool("" in feed.backlogs and feed.backlogs[""].heads)
            or any(backlog.feed is feed and backlog.heads for backlog in self._turns)
        )

    def make_room(self, feed: Feed) -> None:
        for backlog in list(feed.backlogs.values()):
            if backlog.lane:
                self._shed(backlog)

    def _shed(self, backlog: Backlog) -> None:
        """Park what a lane cannot run soon: because its calls hang, or it crowds out others."""
        stuck = self.delivery.lanes.is_stuck(backlog.lane)
        if stuck or backlog.feed.crowded:
            keep = 0 if stuck else _KEPT_WHEN_CROWDED
            self._park(backlog.feed, backlog.shed(keep, self.delivery.plan.topics.parked))

    def _largest_call(self, lane: str) -> int:
        """Under a rate limit a call is at most one second's worth."""
        plan = self.delivery.plan
        lane_rate = plan.isolation.lanes.rate_limit if lane else None
        rate = min(plan.options.rate_limit or math.inf, lane_rate or math.inf)
        return max(int(min(plan.options.batch_size, rate)), 1)

    def _start_soon(self) -> None:
        """Not at once, so that all the items of a batch are there when its calls are cut."""
        if not self._starting:
            self._starting = True
            self._loop.call_soon(self._start, context=self._context)

    def _start(self) -> None:
        self._starting = False
        if self.scope.revoked or not self._turns:
            return
        if not self.delivery.breaker.allows_calls:
            if not self._awaiting_breaker:
                self._awaiting_breaker = True
                self.scope.spawn(self._await_breaker)
            return
        turns, calls, slots = self._turns, self._calls, self.delivery.limiter.slots
        merger = self._merger
        while turns and calls.count + bool(merger and merger.parts) < slots:
            backlog = turns.popleft()
            admits = self.delivery.lanes.admits(backlog.lane) if backlog.lane else "all"
            if admits == "none":
                self._park(backlog.feed, backlog.take_all())
            if not backlog.heads:
                self._retire(backlog)
            elif admits == "none":
                turns.append(backlog)
            elif not self._stalls(backlog):
                turns.append(backlog)
                call = self._cut(backlog, admits == "probe")
                if not (merger and merger.takes(call)):
                    calls.make(call)
        if merger and merger.parts:
            calls.make(merger.merged())

    def _retire(self, backlog: Backlog) -> None:
        backlog.waiting = False
        if not backlog.calls:
            del backlog.feed.backlogs[backlog.lane]

    def _stalls(self, backlog: Backlog) -> bool:
        """Set the backlog aside if its lane's limits, or its own running batch, make it wait."""
        cause: Hashable = backlog.lane
        delay = self.delivery.lanes.delay(backlog.lane) if backlog.lane else 0.0
        if delay == 0 and backlog.calls and (self._batches or backlog.heads[0].restoring):
            cause, delay = backlog, backlog.calls[-1] + _SLOW_BATCH - self._loop.time()
        if delay is not None and delay <= 0:
            return False
        self._stalled.setdefault(cause, []).append(backlog)
        if delay is not None:
            self._loop.call_later(delay, self._unstall, cause)
        return True

    def _unstall(self, cause: Hashable) -> None:
        if backlogs := self._stalled.pop(cause, None):
            self._turns += backlogs
            self._start_soon()

    def _cut(self, backlog: Backlog, probe: bool) -> Call:
        if (self._batches or backlog.heads[0].restoring) and not probe:
            items = backlog.take_batch()
            watches = list({item.watch: None for item in items})
        else:
            items = [backlog.heads.pop(0)]
            watches = [items[0].watch]
        backlog.calls.append(now := self._loop.time())
        backlog.feed.calls += 1
        if backlog.lane:
            self.delivery.lanes.begin_call(backlog.lane, len(items), probe=probe)
        return Call(items, backlog, watches, now, probe)

    def _on_merged_end(self, call: Call) -> None:
        assert self._merger
        self._merger.learn(call, self._loop.time() - call.began)
        for part in call.parts or [call]:
            part.rests, part.yields = call.rests, call.yields
            self._on_end(part)

    def _on_end(self, call: Call) -> None:
        backlog, feed, delivery = call.backlog, call.backlog.feed, self.delivery
        feed.calls -= 1
        backlog.calls.remove(call.began)
        if backlog.lane:
            self._note_holds(call.items)
            delivery.lanes.end_call(backlog.lane, probe=call.probe)
        if delivery.brake.limit and not call.items[0].restoring:
            delivery.brake.count(call.items, self.scope)
        if call.rests and (resting := [item for item in call.items if not item.status]):
            feed.settle([item for item in call.items if item.status], resting)
            self.scope.spawn(partial(self._rest, call, resting))
        else:
            feed.settle(call.items)
        if feed.crowded and backlog.lane:
            self._shed(backlog)  # only between its calls can a key's queue be parked
        if not backlog.waiting:
            self._retire(backlog)
        if self._stalled:
            self._unstall(backlog.lane)
            self._unstall(backlog)
        if self._turns and not self._starting:
            self._start_soon()

    async def _rest(self, call: Call, items: Sequence[Item]) -> None:
        async with self.scope.waiting():
            if call.yields:
                await self.delivery.breaker.until_calls_are_allowed()
            await self.delivery.breaker.sleep(OUTAGE_PAUSE)
        call.backlog.feed.settle(items)

    async def _await_breaker(self) -> None:
        async with self.scope.waiting():
            await self.delivery.breaker.until_calls_are_allowed()
        self._awaiting_breaker = False
        self._start_soon()

    def _park(self, feed: Feed, items: Sequence[Item]) -> None:
        for item in items:
            item.status = "parked"
        if items:
            self._note_holds(items)
            feed.settle(items)

    def _note_holds(self, items: Sequence[Item]) -> None:
        for item in items:
            if item.status == "parked" and (hold := self.delivery.lanes.hold_of(item.message.lane)):
                item.held_by, item.wait = hold.cause, hold.next_probe - clock.now()
                item.envelope.held = hold.since
