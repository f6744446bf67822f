"""Cancels work on partitions when a rebalance or a shutdown revokes them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any


class Revoked(Exception):
    """The partitions are gone. Their next owner reads again what was not acknowledged."""


class RevocationScope:
    """A cancel scope for all work on one assignment. It fences nothing: effects can land late."""

    def __init__(self, on_error: Callable[[Exception], object]) -> None:
        self.revoked = False
        self.on_revoke: list[Callable[[], object]] = []
        self.on_error = on_error
        self._blocks: dict[asyncio.Timeout, bool] = {}
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._deadline: float | None = None

    def spawn(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run in the background, as a `working` block. An error goes to ``on_error``."""

        async def run() -> None:
            try:
                async with self.working():
                    await work()
            except Revoked:
                pass
            except Exception as error:
                self.on_error(error)

        task = asyncio.create_task(run())
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)

    async def drained(self) -> None:
        """Wait for all that was spawned."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    def waiting(self) -> contextlib.AbstractAsyncContextManager[None]:
        """A block that raises `Revoked` as soon as the partitions are revoked."""
        return self._block(working=False)

    def working(self) -> contextlib.AbstractAsyncContextManager[None]:
        """A block that gets a grace period to finish in."""
        return self._block(working=True)

    def revoke(self, grace: float) -> None:
        if self.revoked:
            return
        self.revoked = True
        now = asyncio.get_running_loop().time()
        self._deadline = now + grace
        for deadline, working in self._blocks.items():
            deadline.reschedule(now + grace if working else now)
        for listener in self.on_revoke:
            listener()

    @contextlib.asynccontextmanager
    async def _block(self, *, working: bool) -> AsyncIterator[None]:
        if self.revoked and not working:
            raise Revoked
        deadline = asyncio.timeout_at(self._deadline)
        try:
            async with deadline:
                self._blocks[deadline] = working
                try:
                    yield
                finally:
                    del self._blocks[deadline]
        except TimeoutError:
            if deadline.expired():
                raise Revoked from None
            raise
