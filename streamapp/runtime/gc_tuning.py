"""Collects garbage by the clock.

Python collects after every 700 new objects. A batch is thousands of them, all alive until it is
done, so a busy worker would spend a seventh of its time searching them in vain.
"""

import asyncio
import gc

_INTERVAL = 2.0
"""Short, since a failed message's traceback is a cycle that holds its whole batch."""
_THRESHOLD = 200_000


async def collect() -> None:
    gc.freeze()  # modules and settings stay for good
    gc.set_threshold(_THRESHOLD)
    while True:
        await asyncio.sleep(_INTERVAL)
        gc.collect()
