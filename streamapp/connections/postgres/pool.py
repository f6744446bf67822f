"""Connections that are kept between uses, and closed when they are not needed.

asyncpg's own pool waits for a cancelled query to be acknowledged, which a silent server never
does. This one terminates the connection instead.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from streamapp.connections.postgres import faults
from streamapp.connections.postgres.connection import INTERRUPTIONS, Connection
from streamapp.connections.postgres.dialer import Dialer
from streamapp.errors import DependencyDown

IDLE_SECONDS = 30.0


class Pool:
    """Lends connections, and sorts the driver's errors into ours. Its user limits how many."""

    def __init__(self, dialer: Dialer) -> None:
        self.idle: deque[tuple[Connection, float]] = deque()
        """Each with the time since when, oldest first."""
        self.busy: dict[Connection, float] = {}
        self._dialer = dialer
        self._expiry: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def borrow(self, name: str) -> AsyncIterator[Connection]:
        """``name`` is the dependency's, for errors."""
        connection = self._reuse() or await self._dialer.connect(name)
        connection.forget()
        self.busy[connection] = time.monotonic()
        try:
            with faults.translating(name, connection):
                yield connection
        except BaseException as error:
            down = isinstance(error, DependencyDown) and error.dependency == name
            if isinstance(error, INTERRUPTIONS) or (down and not isinstance(error, faults.Denied)):
                # The idle ones lead to the same silent or demoted server.
                connection.terminate()
                self.drop_idle()
            raise
        finally:
            del self.busy[connection]
            if connection.is_closed() or connection.is_in_transaction():
                connection.terminate()
            else:
                self.idle.append((connection, time.monotonic()))
                if not self._expiry:
                    self._expire()

    def drop_idle(self) -> None:
        while self.idle:
            self.idle.pop()[0].terminate()
        if self._expiry:
            self._expiry.cancel()
            self._expiry = None

    def close(self) -> None:
        self.drop_idle()
        for connection in self.busy:
            connection.terminate()

    def _reuse(self) -> Connection | None:
        """The one used last, so that light traffic lets the others expire."""
        while self.idle:
            connection, _ = self.idle.pop()
            if not connection.is_closed() and connection.host == self._dialer.current:
                return connection
            connection.terminate()
        return None

    def _expire(self) -> None:
        self._expiry = None
        while self.idle:
            if (left := self.idle[0][1] + IDLE_SECONDS - time.monotonic()) > 0:
                self._expiry = asyncio.get_running_loop().call_later(left, self._expire)
                return
            self.idle.popleft()[0].terminate()
