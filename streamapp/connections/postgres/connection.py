"""asyncpg's connection, with all the use that is made of its internals."""

import asyncio
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import asyncpg
from asyncpg.transaction import Transaction

from streamapp.connections.postgres.url import Host

_T = TypeVar("_T")

INTERRUPTIONS = (asyncio.CancelledError, TimeoutError)


class Failure(NamedTuple):
    statement: str
    error: BaseException


class _Transaction(Transaction):
    async def __aexit__(self, kind: Any, error: Any, traceback: Any) -> None:
        # A rollback would first wait for the interrupted query to end.
        if isinstance(error, INTERRUPTIONS):
            self._connection.terminate()  # type: ignore[attr-defined]
        elif error is None or not self._connection.is_closed():  # type: ignore[attr-defined]
            await super().__aexit__(kind, error, traceback)


class Connection(asyncpg.Connection):
    """Notes what becomes of its statements, for the check to learn from."""

    host: Host
    worked: set[int]
    """Hashes of the statements that have succeeded since it was lent."""
    failure: Failure | None
    """The last statement that did not."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.forget()

    def forget(self) -> None:
        self.worked, self.failure = set(), None

    def transaction(
        self, *, isolation: Any = None, readonly: bool = False, deferrable: bool = False
    ) -> Transaction:
        return _Transaction(self, isolation, readonly, deferrable)

    async def begin(self, statements: str) -> str:
        """Open a transaction with a text of our own. `transaction` then makes savepoints in it."""
        self._top_xact: object = self.transaction()
        return await self._noting(statements.rpartition(";")[2], super().execute(statements))

    async def end(self, statement: str) -> str:
        self._top_xact = None
        return await self.execute(statement)

    def set_socket_options(self, options: Iterable[tuple[int, int, int]]) -> None:
        socket = self._transport.get_extra_info("socket")  # type: ignore[attr-defined]
        for option in options:
            with suppress(OSError):  # a Unix socket has none of TCP's
                socket.setsockopt(*option)

    async def execute(self, query: str, *args: object, timeout: float | None = None) -> str:
        return await self._noting(query, super().execute(query, *args, timeout=timeout))

    async def _do_execute(self, query: str, *args: Any, **options: Any) -> Any:
        """Every other way to run a text ends here."""
        call = super()._do_execute(query, *args, **options)  # type: ignore[misc]
        return await self._noting(query, call)

    async def _noting(self, statement: str, call: Awaitable[_T]) -> _T:
        try:
            result = await call
        except BaseException as error:
            self.failure = Failure(statement, error)
            raise
        self.worked.add(hash(statement))
        return result
