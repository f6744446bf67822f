"""Work that one worker does for all, such as running a bridge."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any


class LeaderTask:
    """Runs ``work`` on the owner of a pipeline's partition 0, or on all with ``everywhere``.

    It goes on through a rebalance that leaves the owner in place. The work is given an event that
    asks it to finish, and is cancelled ``grace`` seconds after that.
    """

    def __init__(
        self,
        work: Callable[[asyncio.Event], Coroutine[Any, Any, None]],
        grace: float,
        *,
        everywhere: bool = False,
    ) -> None:
        self._work = work
        self._grace = grace
        self._everywhere = everywhere
        self._on = asyncio.Event()
        self._off = asyncio.Event()
        self._idle = asyncio.Event()
        self._idle.set()
        self.set_leader(False)

    def set_leader(self, leader: bool) -> None:
        self._on.set() if leader or self._everywhere else self._switch_off()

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
        self._switch_off()
        await self._idle.wait()

    def _switch_off(self) -> None:
        self._on.clear()
        self._off.set()
