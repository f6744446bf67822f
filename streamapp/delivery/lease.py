"""The right to work on partitions, which a rebalance or a shutdown takes away."""

import asyncio
import contextlib
from collections.abc import AsyncIterator


class Released(Exception):
    """The lease has ended. What is not acknowledged will be read again by the next owner."""


class Lease:
    def __init__(self) -> None:
        self.released = False
        self._scopes: dict[asyncio.Timeout, bool] = {}

    def waiting(self) -> contextlib.AbstractAsyncContextManager[None]:
        """A block that raises `Released` as soon as the lease ends."""
        return self._scope(working=False)

    def working(self) -> contextlib.AbstractAsyncContextManager[None]:
        """A block that gets a grace period to finish in."""
        return self._scope(working=True)

    def release(self, grace: float) -> None:
        if self.released:
            return
        self.released = True
        now = asyncio.get_running_loop().time()
        for scope, working in self._scopes.items():
            scope.reschedule(now + grace if working else now)

    @contextlib.asynccontextmanager
    async def _scope(self, *, working: bool) -> AsyncIterator[None]:
        if self.released:
            raise Released
        scope = asyncio.timeout(None)
        try:
            async with scope:
                self._scopes[scope] = working
                try:
                    yield
                finally:
                    del self._scopes[scope]
        except TimeoutError:
            if scope.expired():
                raise Released from None
            raise
