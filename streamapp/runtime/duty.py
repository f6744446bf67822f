"""Work that one worker does for all, such as running a bridge."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any


class Duty:
    """Runs ``work`` while it is this worker's turn, and through rebalances that leave it so.

    The work is given an event that asks it to finish. After ``grace`` it is cancelled.
    """

    def __init__(self, work: Callable[[asyncio.Event], Coroutine[Any, Any, None]], grace: float):
        self._work = work
        self._grace = grace
        self._on = asyncio.Event()
        self._off = asyncio.Event()
        self._idle = asyncio.Event()
        self._idle.set()

    def set(self, ours: bool) -> None:
        if ours:
            self._on.set()
        else:
            self._on.clear()
            self._off.set()

    async def run(self) -> None:
        """Raises whatever the work raises."""
        while True:
            while not self._on.is_set():
                await self._on.wait()
            self._off = asyncio.Event()
            self._idle.clear()
            work = asyncio.create_task(self._work(self._off))
            off = asyncio.create_task(self._off.wait())
            try:
                await asyncio.wait([work, off], return_when=asyncio.FIRST_COMPLETED)
                await asyncio.wait([work], timeout=self._grace)
                if work.cancel():
                    await asyncio.wait([work], timeout=1)
                elif not work.cancelled():
                    work.result()
                await off
            finally:
                work.cancel()
                off.cancel()
                self._idle.set()

    async def finish(self) -> None:
        self.set(False)
        await self._idle.wait()
