"""Publishes a pipeline's messages at a steady rate, and records each answer."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import Protocol, TypeAlias

from benchmarks.chaos.history import Ack, History, Sent

Publish: TypeAlias = Callable[[Sequence[bytes], list[Ack]], Awaitable[None]]
"""Sends the bodies, and changes the answer of each that it learns more about."""

_TICK = 0.2
_OVERTIME = 60.0
_CATCH_UP = 5
"""After its broker's outage, a source sends at up to this many times its rate."""


class Feed(Protocol):
    sent: Sent
    rate: float

    def next(self) -> int:
        """The number of the message to publish now: a new one, or an earlier one again."""

    def body(self, number: int) -> bytes: ...

    def connect(self) -> AbstractAsyncContextManager[Publish]:
        """Any trouble with the connection is an `OSError`."""


async def flow(feed: Feed, history: History) -> None:
    """Send all that is due from the run's start to its end.

    A publish without an answer is not repeated: the checker allows it either fate.
    """

    def owed() -> int:
        return int(((history.end or time.time()) - history.start) * feed.rate) - len(feed.sent)

    def going() -> bool:
        return not history.end or (owed() > 0 and time.time() < history.end + _OVERTIME)

    most = max(int(feed.rate * _TICK * _CATCH_UP), 1)
    while going():
        with suppress(OSError):
            async with feed.connect() as publish:
                while going():
                    numbers = [feed.next() for _ in range(min(owed(), most))]
                    acks = [Ack.UNKNOWN] * len(numbers)
                    try:
                        await publish([feed.body(number) for number in numbers], acks)
                    finally:
                        for number, ack in zip(numbers, acks, strict=True):
                            feed.sent.answer(number, ack)
                    await asyncio.sleep(_TICK)
        await asyncio.sleep(_TICK)
