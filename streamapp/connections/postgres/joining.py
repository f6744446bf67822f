"""Lets a handler's calls join the transaction that is open around it, from any of its tasks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

from streamapp.connections.postgres import faults
from streamapp.connections.postgres.connection import Connection
from streamapp.errors import StreamappError

current: ContextVar["Level | None"] = ContextVar("transaction", default=None)


class Level:
    """A transaction, or a block within it that has the connection to itself.

    A connection runs one statement at a time, so the tasks within a level take turns.
    """

    def __init__(
        self, database: object, name: str, connection: Connection, outer: "Level | None" = None
    ) -> None:
        self.database = database
        self.connection = connection
        self.turn = asyncio.Lock()
        self.ended = False
        self.rolled_back = False
        self._name = name
        self._outer = outer

    def was_rolled_back(self) -> bool:
        return self.rolled_back or bool(self._outer and self._outer.was_rolled_back())

    @asynccontextmanager
    async def join(self, *, savepoint: bool) -> AsyncIterator[Connection]:
        async with self._innermost_turn() as level:
            inner = Level(self.database, self._name, self.connection, level)
            token = current.set(inner)
            try:
                with faults.translating(self._name, self.connection):
                    if savepoint:
                        async with self.connection.transaction():
                            yield self.connection
                    else:
                        yield self.connection
            except BaseException:
                inner.rolled_back = savepoint
                raise
            finally:
                inner.ended = True
                current.reset(token)

    @asynccontextmanager
    async def _innermost_turn(self) -> AsyncIterator["Level"]:
        """A task can outlive the block that started it, and then belongs to the one around that."""
        level: Level | None = self
        while level:
            async with level.turn:
                if not level.ended:
                    yield level
                    return
            level = level._outer
        raise StreamappError(
            f"{self._name} was used after its message's transaction had ended: "
            "await every task that the handler starts"
        )
