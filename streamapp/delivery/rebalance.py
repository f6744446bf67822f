"""Cancels work on partitions when a rebalance or a shutdown revokes them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator


class Revoked(Exception):
    """The partitions are gone. Their next owner reads again what was not acknowledged."""


class RevocationScope:
    """A cancel scope for all work on one assignment. It fences nothing: effects can land late."""

    def __init__(self) -> None:
        self.revoked = False
        self._blocks: dict[asyncio.Timeout, bool] = {}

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
        for deadline, working in self._blocks.items():
            deadline.reschedule(now + grace if working else now)

    @contextlib.asynccontextmanager
    async def _block(self, *, working: bool) -> AsyncIterator[None]:
        if self.revoked:
            raise Revoked
        deadline = asyncio.timeout(None)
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
