"""Collects garbage by the clock.

Python collects after every 700 new objects. A batch is thousands of them, all alive until it is
done, so a busy worker would spend a seventh of its time searching them in vain.
"""

import asyncio
import gc
import mmap
import time
from pathlib import Path

_INTERVAL = 2.0
"""Short, since a failed message's traceback is a cycle that holds its whole batch."""
_WORK = 0.5
"""The CPU seconds after which there can be garbage worth a search. An idle worker makes little."""
_RATIO = 200
"""Of work to searching, in a process that is small enough to let its garbage lie."""
_SMALL = 256 * 2**20
_THRESHOLD = 200_000


async def collect() -> None:
    gc.freeze()  # modules and settings stay for good
    gc.set_threshold(_THRESHOLD)
    while True:
        began = time.thread_time()
        gc.collect()
        ended, patience = time.process_time(), _RATIO * (time.thread_time() - began)
        while time.process_time() - ended < max(_WORK, patience if _is_small() else 0):
            await asyncio.sleep(_INTERVAL)


def _is_small() -> bool:
    try:
        resident_pages = Path("/proc/self/statm").read_text().split()[1]
    except OSError:
        return False
    return int(resident_pages) * mmap.PAGESIZE < _SMALL
