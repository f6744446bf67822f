"""Sends at a steady rate, and ranks the delays."""

import asyncio
import gc
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from benchmarks.bench.lab import Figures

_T = TypeVar("_T")
_TICK = 0.001


async def steadily(
    messages: Sequence[_T], send: Callable[[Sequence[_T]], Awaitable[None]], rate: float
) -> float:
    """Send each at its time, without waiting for confirmations. Return the first one's time."""
    gc.collect()
    gc.freeze()  # a collection in the sender would be counted against the worker
    began, sent = time.time(), 0
    async with asyncio.TaskGroup() as sending:
        while sent < len(messages):
            if (due := int((time.time() - began) * rate) + 1) > sent:
                sending.create_task(send(messages[sent:due]))
                sent = due
            await asyncio.sleep(max(began + sent / rate - time.time(), _TICK))
    gc.unfreeze()
    return began


def percentiles(seconds: Sequence[float]) -> Figures:
    ranked = sorted(seconds)
    return {f"p{n}_ms": ranked[math.ceil(len(ranked) * n / 100) - 1] * 1000 for n in (50, 99, 100)}
