"""Collects garbage by the clock.

Python collects after every 700 new objects. A batch is thousands of them, all alive until it is
done, so a busy worker would spend a seventh of its time searching them in vain.
"""

import asyncio
import gc
import time

_INTERVAL = 2.0
"""Short, since a failed message's traceback is a cycle that holds its whole batch."""
_WORK = 0.5
"""The CPU seconds after which there can be garbage worth a search. An idle worker makes little."""
_THRESHOLD = 200_000


async def collect() -> None:
    gc.freeze()  # modules and settings stay for good
    gc.set_threshold(_THRESHOLD)
    while True:
        due = time.process_time() + _WORK
        while time.process_time() < due:
            await asyncio.sleep(_INTERVAL)
        gc.collect()
