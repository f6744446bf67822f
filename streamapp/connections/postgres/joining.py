"""Lets a handler's calls join the transaction that is open around it, from any of its tasks."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

from streamapp.connections.postgres import faults
from streamapp.connections.postgres.connection import Connection
from streamapp.errors import PermanentError, StreamappError

_T = TypeVar("_T")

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
        self._name = name
        self._outer = outer

    @asynccontextmanager
    async def join(self, *, savepoint: bool) -> AsyncIterator[Connection]:
        """For a block, whose own tasks then take turns within it."""
        connection, level = self.connection, await self._take_turn()
        try:
            with faults.translating(self._name, connection):
                async with connection.transaction() if savepoint else nullcontext(), level._inner():
                    yield connection
        finally:
            level.turn.release()
        self._refuse_an_early_end()

    async def run(self, statement: Callable[[Connection], Awaitable[_T]]) -> _T:
        """`join`, by the shortest way, for a single statement."""
        level = await self._take_turn()
        try:
            with faults.translating(self._name, self.connection):
                result = await statement(self.connection)
        finally:
            level.turn.release()
        self._refuse_an_early_end()
        return result

    @asynccontextmanager
    async def _inner(self) -> AsyncIterator[None]:
        inner = Level(self.database, self._name, self.connection, self)
        token = current.set(inner)
        try:
            yield
        finally:
            inner.ended = True
            current.reset(token)
            task = asyncio.current_task()
            if inner.turn.locked() and not (task and task.cancelling()):
                async with inner.turn:  # a task that the block started is still in a statement
                    pass

    async def _take_turn(self) -> "Level":
        """A task can outlive the block that started it, and then belongs to the one around that."""
        level: Level | None = self
        while level:
            await level.turn.acquire()
            if not (level.ended or self.connection.witness()()):
                return level
            level.turn.release()
            if not level.ended:
                raise StreamappError(
                    f"{self._name} was used by a task whose savepoint was rolled back"
                )
            level = level._outer
        raise StreamappError(
            f"{self._name} was used after its message's transaction had ended: "
            "await every task that the handler starts"
        )

    def _refuse_an_early_end(self) -> None:
        if self.connection.has_left_transaction():
            raise PermanentError(
                "the handler ended its message's transaction itself, so its effects may be "
                "incomplete: use `async with db.transaction()` in place of BEGIN and COMMIT"
            )
