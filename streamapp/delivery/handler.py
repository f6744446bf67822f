"""Runs the handler over a batch, so that a failure costs only the messages that caused it."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

from streamapp import metrics
from streamapp.delivery.bisect import Bisector
from streamapp.delivery.breaker import CircuitBreaker
from streamapp.delivery.decode import Item
from streamapp.delivery.dedup import Work
from streamapp.delivery.limits import CallLimiter, HandlerTimeout
from streamapp.delivery.rebalance import RevocationScope, Revoked
from streamapp.errors import (
    DependencyDown,
    PermanentError,
    TransientError,
    Unavailable,
    as_exception,
)
from streamapp.message import DUPLICATE, Message
from streamapp.records import MAX_RESULT, VERSION, Done, as_text, encode
from streamapp.settings.plans import Plan

ROUND_SECONDS = 2.0
"""A slow batch records its progress this often, and lets the partition's retries take a turn."""
STRIKES = 3
"""After this many outages while every check passed, the batch is suspected of causing them."""

_Step = Callable[[Sequence[Message]], Awaitable[Sequence[Any]]]


class HandlerRun:
    """One batch's calls, over as many rounds as it takes.

    Each item that is called gets a status, unless an outage leaves it for a later round.
    """

    def __init__(
        self, plan: Plan, limiter: CallLimiter, breaker: CircuitBreaker, scope: RevocationScope
    ) -> None:
        self.outage: Exception | None = None
        """What cut the last round short."""
        self._plan = plan
        self._schedule = plan.schedule
        self._limiter = limiter
        self._breaker = breaker
        self._scope = scope
        self._strikes = 0
        options = plan.options
        # Under a rate limit a batch is at most one second's worth.
        self._bisector = Bisector(
            max(int(min(options.batch_size, options.rate_limit or math.inf)), 1)
        )
        self._round_ends: float | None = None

    async def round(self, work: Work) -> None:
        self.outage = self._round_ends = None
        await self._in_batches(self._restore, work.done_before)
        if self._plan.steps.batch_handler or self._singly:
            await self._in_batches(self._handle, work.fresh)
        else:
            await self._by_key(work.fresh)
        if self.outage and not (self._singly or isinstance(self.outage, Unavailable)):
            progressed = any(item.status for items in work for item in items)
            self._strikes = 1 if progressed else self._strikes + 1

    @property
    def _singly(self) -> bool:
        return self._strikes >= STRIKES

    @property
    def _blames_the_message(self) -> bool:
        return self._singly and not isinstance(self.outage, Unavailable)

    async def _in_batches(self, step: _Step, items: list[Item]) -> None:
        start = 0
        while start < len(items) and not self._round_is_over():
            part = items[start : start + (1 if self._singly else self._bisector.size)]
            if not await self._attempt(step, part):
                return
            start += len(part) if part[0].status else 0

    async def _by_key(self, items: list[Item]) -> None:
        queues: defaultdict[bytes, list[Item]] = defaultdict(list)
        for item in items:
            queues[item.key or item.done_key].append(item)

        async def drain(shared: Iterator[list[Item]]) -> None:
            for queue in shared:
                for item in queue:
                    if self._round_is_over() or not await self._attempt(self._handle, [item]):
                        return

        shared = iter(queues.values())
        async with asyncio.TaskGroup() as group:
            for _ in range(min(self._plan.options.concurrency, len(queues))):
                group.create_task(drain(shared))

    def _round_is_over(self) -> bool:
        return self._round_ends is not None and time.monotonic() > self._round_ends

    async def _attempt(self, step: _Step, items: list[Item]) -> bool:
        """Make one call, and return whether the round may go on."""
        try:
            await self._limiter.admit(len(items), self._scope)
        except Revoked:
            return False
        if self.outage or not self._breaker.allows_calls:
            self._limiter.forgo()
            return False
        self._round_ends = self._round_ends or time.monotonic() + ROUND_SECONDS
        answer = await self._limiter.call(lambda: step([item.message for item in items]))
        results = [answer] if isinstance(answer, Exception) else answer
        errors = [result for result in results if isinstance(result, Exception)]
        held = bool(errors) and await self._breaker.is_outage(errors)
        if held:
            self.outage = next((e for e in errors if isinstance(e, DependencyDown)), errors[0])
        elif isinstance(answer, Exception):
            self._bisector.failed(len(items), costly=isinstance(answer, HandlerTimeout))
        else:
            self._bisector.passed(len(items))
        if len(results) == len(items):
            spend = not held or self._blames_the_message
            self._settle(items, results, step, spend=spend)
        return not held

    def _settle(self, items: list[Item], results: Sequence[Any], step: _Step, spend: bool) -> None:
        restoring = step == self._restore
        for item, result in zip(items, results, strict=True):
            envelope = item.envelope
            if isinstance(result, Exception):
                if spend:
                    self._fail(item, result)
            elif restoring:
                item.status = "duplicate" if item.redundant else "replayed"
            elif result is DUPLICATE:
                # The guard may have found this message's own effect, from a call whose reply was
                # lost. So the marker names it, and a replay restores it like any other.
                marker = Done(VERSION, envelope.origin, envelope.redrive, None, duplicate=True)
                item.status, item.marker = "duplicate", encode(marker)
            else:
                kept = as_text(result)[:MAX_RESULT] if isinstance(result, str | int) else None
                item.status, item.message.result = "done", kept
                item.marker = encode(Done(VERSION, envelope.origin, envelope.redrive, kept))

    def _fail(self, item: Item, error: Exception) -> None:
        item.error = error
        delay = None if _is_permanent(error) else self._schedule.delay_after(item.envelope.attempt)
        if delay is None:
            item.status = "dead"
        else:
            # However long a server asks for, the message is tried again within its retention.
            item.status = "retry"
            item.wait = max(delay, min(_retry_after(error), self._plan.options.retention / 2))

    async def _handle(self, messages: Sequence[Message]) -> Sequence[Any]:
        steps = self._plan.steps
        if steps.handler:
            return [await steps.handler(messages[0])]
        assert steps.batch_handler
        results = await steps.batch_handler(messages)
        if results is None:
            return [None] * len(messages)
        if len(results) != len(messages):
            raise TypeError(
                f"the batch handler returned {len(results)} results for {len(messages)} messages"
            )
        # `gather(..., return_exceptions=True)` also returns what is no `Exception`.
        return [
            as_exception(result) if isinstance(result, BaseException) else result
            for result in results
        ]

    async def _restore(self, messages: Sequence[Message]) -> Sequence[Any]:
        if restore := self._plan.steps.restore:
            metrics.RESTORED.labels(self._plan.name).inc(await restore(messages) or 0)
        return [None] * len(messages)


def _retry_after(error: Exception) -> float:
    """Lenient, because it is often a header's text, or None where there was no header."""
    try:
        return float(error.retry_after) if isinstance(error, TransientError | DependencyDown) else 0
    except (TypeError, ValueError):
        return 0


def _is_permanent(error: Exception) -> bool:
    return isinstance(error, PermanentError)
