"""One call of the handler or the restore step, and what each of its results means."""

from collections.abc import Awaitable, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

import msgspec

from streamapp import metrics
from streamapp.delivery.breaker import CircuitBreaker
from streamapp.delivery.crashes import Watch
from streamapp.delivery.item import STRIKES, Item
from streamapp.delivery.lanes import Lanes
from streamapp.delivery.limits import HandlerTimeout
from streamapp.delivery.queues import Backlog
from streamapp.delivery.transaction import Transactions
from streamapp.errors import (
    DependencyDown,
    Doubtful,
    PermanentError,
    Unavailable,
    as_exception,
    causes,
    retry_after,
)
from streamapp.inbox import InboxRow
from streamapp.message import DUPLICATE
from streamapp.records import VERSION, Done, encode, kept_result
from streamapp.review import Review, reviews, verdict
from streamapp.settings.plans import Plan

Failures: TypeAlias = list[tuple[Item, Exception]]
_message = attrgetter("message")


class Call(msgspec.Struct, eq=False):
    items: list[Item]
    backlog: Backlog
    """Where they come from."""
    watches: Sequence[Watch]
    began: float
    probe: bool
    """It finds out whether a held lane is back."""
    rests: bool = False
    """Its unfinished items should wait a while before they are called again."""
    yields: bool = False
    """That while begins only when calls are allowed, so that other messages get their turn."""
    reviews: dict[object, Review] = {}
    parts: "Sequence[Call]" = ()
    """The calls that were merged into this one, if any. Its backlog is then the first one's."""


class HandlerRunner:
    """Gives each item of a call a status, unless an outage or a bisection leaves it for later."""

    def __init__(self, plan: Plan, breaker: CircuitBreaker, lanes: Lanes) -> None:
        self._plan = plan
        self._steps = plan.steps
        self._breaker = breaker
        self._lanes = lanes
        self._transactions = Transactions(plan.inbox, plan.pipeline.needs) if plan.inbox else None

    def run(self, call: Call) -> Awaitable[Sequence[Any]]:
        """A result for each item. It runs in the call's own task."""
        items = call.items
        reviews.set(call.reviews)
        if items[0].restoring:
            return self._restore(items)
        if self._transactions:
            return self._transactions.run(items[0].partition, items, self._steps.call)
        return self._steps.call(list(map(_message, items)))

    def accept(self, call: Call, answer: Sequence[Any] | Exception) -> Failures:
        """Settle the items that have succeeded. The others are for `judge`."""
        if isinstance(answer, Exception):
            return [(item, answer) for item in call.items]
        failed = []
        for item, result in zip(call.items, answer):  # noqa: B905 - `Steps.call` has checked
            if isinstance(result, BaseException):  # as from `gather(return_exceptions=True)`
                failed.append((item, as_exception(result)))
            else:
                _succeed(item, result)
        if len(failed) < len(answer):
            self._note_answer(call)
            for review in call.reviews.values():
                review.succeeded()
        call.backlog.bisector.passed(len(answer))
        return failed

    async def judge(self, call: Call, failed: Failures, *, whole: bool) -> None:
        """``whole`` if the call itself raised, so that any one of its items may be the cause."""
        if whole:
            error = await verdict(call.reviews, failed[0][1], list(map(_message, call.items)))
            failed = [(item, error) for item in call.items]
        else:
            failed = [(i, await verdict(call.reviews, error, [i.message])) for i, error in failed]
        down = await self._breaker.finds_an_outage()
        shared = whole and len(failed) > 1
        blamed = [pair for pair in failed if not self._is_excused(call, *pair, down, shared)]
        if whole and blamed:
            costly = isinstance(failed[0][1], HandlerTimeout)
            for part in call.parts or [call]:
                part.backlog.bisector.failed(len(part.items), costly=costly)
        if not whole or len(failed) == 1:
            for item, error in blamed:
                self._fail(call, item, error)

    def _note_answer(self, call: Call) -> None:
        self._breaker.note_success()
        if call.backlog.lane:
            self._lanes.succeeded(call.backlog.lane, probe=call.probe)

    def _is_excused(
        self, call: Call, item: Item, error: Exception, down: bool, shared: bool
    ) -> bool:
        """Whether the failure is an outage, of the pipeline or the lane, and costs no attempt."""
        if self._plan.options.hold_on_outage:
            if any(isinstance(cause, Unavailable) for cause in causes(error)):
                self._breaker.hold_for(error)
                if isinstance(error, Doubtful):
                    item.strikes = item.strikes or 1  # which sends it to the back
                    call.rests = call.yields = True
                return True
            if down or (isinstance(error, DependencyDown) and not call.backlog.lane):
                if not down:
                    new = not item.strikes and item.envelope.attempt == 1
                    self._breaker.note_refusal(error, new)
                item.strikes += 1
                call.rests = not down and item.strikes <= STRIKES
                general = down and self._breaker.fails_like_all_others(item)
                return general or item.strikes <= STRIKES
        if not call.backlog.lane or isinstance(error, PermanentError):
            return False
        if shared and not (isinstance(error, DependencyDown) or retry_after(error)):
            return False  # one message may have failed the whole call
        held = self._lanes.holds_for(item, error, probe=call.probe, suspect=item.strikes >= STRIKES)
        if held:
            item.status = "parked"
        return held

    def _fail(self, call: Call, item: Item, error: Exception) -> None:
        item.error = error
        if isinstance(error, PermanentError):
            self._note_answer(call)
            item.status = "dead"
        elif (delay := self._plan.schedule.delay_after(item.envelope.attempt)) is None:
            item.status = "dead"
        else:
            # However long a server asks for, the message is tried again within its retention.
            item.status = "retry"
            item.wait = max(delay, min(retry_after(error), self._plan.options.retention / 2))

    async def _restore(self, items: Sequence[Item]) -> Sequence[Any]:
        assert self._steps.restore
        restored = await self._steps.restore([item.message for item in items])
        metrics.RESTORED.labels(self._plan.name).inc(restored or 0)
        return [None] * len(items)


def _succeed(item: Item, result: object) -> None:
    envelope = item.envelope
    if item.restoring:
        item.status = "duplicate" if item.redundant else "replayed"
        return
    if result is None and not envelope.redrive:  # the usual case, by the shortest way
        item.status, item.marker = "done", encode(Done(VERSION, envelope.origin, 0, None))
        return
    if isinstance(result, InboxRow):
        # An inbox row says whose delivery did the work, and the marker takes that over.
        done = Done(
            VERSION, result.origin, result.redrive, result.result, result.duplicate, result.at
        )
    else:
        # After DUPLICATE too the marker names this message, so that a replay restores it: the
        # handler may have met its own effect, from a call whose reply was lost.
        done = Done(
            VERSION, envelope.origin, envelope.redrive, kept_result(result), result is DUPLICATE
        )
    own = done.origin == envelope.origin
    if own and done.redrive and item.place:
        done.place = int(item.place[:20], 16)
    item.status = "done" if own and not done.duplicate else "duplicate"
    item.message.result, item.marker = done.result, encode(done)
