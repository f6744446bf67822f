"""Collects garbage by the clock.

Python collects after every 700 new objects. A batch is thousands of them, all alive until it is
done, so a busy worker would spend a seventh of its time searching them in vain.
"""

import asyncio
import gc
import resource
import time

_INTERVAL = 2.0
"""Short, since a failed message's traceback is a cycle that holds its whole batch."""
_WORK = 0.5
"""The CPU seconds after which there can be garbage worth a search. An idle worker makes little."""
_RATIO = 200
"""Of work to searching, for as long as the process does not grow."""
_GROWTH = 1.1
_THRESHOLD = 200_000


async def collect() -> None:
    gc.freeze()  # modules and settings stay for good
    gc.set_threshold(_THRESHOLD)
    cost = 0.0
    while True:
        due, most = time.process_time() + max(_WORK, _RATIO * cost), _peak_memory() * _GROWTH
        while time.process_time() < due and _peak_memory() < most:
            await asyncio.sleep(_INTERVAL)
        began = time.thread_time()
        gc.collect()
        cost = time.thread_time() - began


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
