"""asyncpg's connection, with all the use that is made of its internals."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import asyncpg
from asyncpg.transaction import Transaction

from streamapp.connections.postgres.url import Host

_T = TypeVar("_T")

INTERRUPTIONS = (asyncio.CancelledError, TimeoutError)
SESSION_ENDED = "the server ended the session"
_LATE_WRITE = (RuntimeError, AttributeError)
"""From uvloop if the socket has closed, and from asyncpg if the connection was terminated."""


def is_wedged(error: BaseException | None) -> bool:
    """The server ended the session between two statements, and the socket has yet to close.

    asyncpg then refuses the next statement, and closes the connection unless that is a COPY.
    """
    return isinstance(error, asyncpg.InternalClientError) and "cannot switch to state" in str(error)


class Failure(NamedTuple):
    statement: str
    error: BaseException


class _Transaction(Transaction):
    _connection: "Connection"
    _nested: bool
    rolled_back = False

    async def __aenter__(self) -> None:
        await super().__aenter__()
        self._around = _open.get()
        _open.set((*self._around, self))

    async def __aexit__(self, kind: Any, error: Any, traceback: Any) -> None:
        _open.set(self._around)
        self.rolled_back = error is not None
        connection, failure = self._connection, self._connection.failure
        # A savepoint must not cost its transaction for a timeout that no statement met.
        idle = (
            self._nested
            and isinstance(error, TimeoutError)
            and not (failure and isinstance(failure.error, INTERRUPTIONS))
        )
        if isinstance(error, INTERRUPTIONS) and not idle:
            connection.terminate()  # a rollback would first wait for the interrupted query to end
        elif error is None or not connection.is_closed():
            await super().__aexit__(kind, error, traceback)


_open: ContextVar[tuple[_Transaction, ...]] = ContextVar("savepoints", default=())


class Connection(asyncpg.Connection):
    """Notes what becomes of its statements, for the check to learn from."""

    host: Host
    worked: set[int]
    """Hashes of the statements that have succeeded since it was lent."""
    failure: Failure | None
    """The last statement that did not."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._unseen: set[str] = set()
        self.forget()

    def forget(self) -> None:
        self.worked, self.failure = set(), None

    def transaction(
        self, *, isolation: Any = None, readonly: bool = False, deferrable: bool = False
    ) -> Transaction:
        return _Transaction(self, isolation, readonly, deferrable)

    def witness(self) -> Callable[[], bool]:
        """Tells later whether a savepoint that this task is within now was rolled back."""
        around = [savepoint for savepoint in _open.get() if savepoint._connection is self]
        return lambda: any(savepoint.rolled_back for savepoint in around)

    async def begin(self, statements: str) -> str:
        """Open a transaction with a text of our own. `transaction` then makes savepoints in it."""
        self._top_xact: object = self.transaction()
        last = statements.rpartition(";")[2]
        try:
            return await self._noting(last, super().execute(statements))
        finally:
            self.worked.clear()  # it has literals, and would crowd out the texts that recur

    async def end(self, statement: str) -> str:
        self._top_xact = None
        return await self.execute(statement)

    def has_left_transaction(self) -> bool:
        """False after `terminate`, when asyncpg no longer knows."""
        return self._protocol is not None and not self.is_in_transaction()  # type: ignore[attr-defined]

    async def peek(self, query: str, *args: object) -> list[tuple[Any, ...]]:
        """Rows from the server's own views, or none if this role may not see them.

        The server logs each refusal, so a query that was refused is not made again.
        """
        if query not in self._unseen:
            try:
                async with self.transaction():
                    # A login's default role would not see that login's own sessions.
                    await self.execute("SET LOCAL ROLE NONE")
                    return list(map(tuple, await self.fetch(query, *args)))
            except asyncpg.InsufficientPrivilegeError:
                self._unseen.add(query)
        return []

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

    async def copy_records_to_table(self, table_name: str, **options: Any) -> str:
        copy = super().copy_records_to_table(table_name, **options)
        return await self._copying(copy, options.get("timeout"))

    async def _copy_in(self, statement: str, source: object, timeout: float | None) -> str:
        return await self._copying(super()._copy_in(statement, source, timeout), timeout)  # type: ignore[misc]

    async def _copy_out(self, statement: str, output: object, timeout: float | None) -> str:
        return await self._copying(super()._copy_out(statement, output, timeout), timeout)  # type: ignore[misc]

    async def _copying(self, copy: Awaitable[str], timeout: float | None) -> str:
        """Make a COPY end as other statements do: at its deadline, or when its session ends.

        Left alone, asyncpg goes on waiting for the socket or the source, or writes after the close.
        """
        deadline = asyncio.timeout(timeout or self._config.command_timeout)  # type: ignore[attr-defined]

        def expire(_: object) -> None:
            with suppress(RuntimeError):  # it is over already
                deadline.reschedule(0)

        self.add_termination_listener(expire)
        try:
            async with deadline:
                return await _keeping_cancellation(copy)
        except (TimeoutError, *_LATE_WRITE, asyncpg.InternalClientError) as error:
            if not (self.is_closed() or is_wedged(error)):
                raise
            self.terminate()
            raise asyncpg.ConnectionDoesNotExistError(SESSION_ENDED) from error
        finally:
            self.remove_termination_listener(expire)

    async def _noting(self, statement: str, call: Awaitable[_T]) -> _T:
        try:
            result = await call
        except BaseException as error:
            self.failure = Failure(statement, error)
            raise
        self.worked.add(hash(statement))
        return result


async def _keeping_cancellation(copy: Awaitable[str]) -> str:
    """asyncpg tells the server that a COPY was cancelled, and that write can fail in its turn."""
    try:
        return await copy
    except _LATE_WRITE as error:
        if isinstance(error.__context__, asyncio.CancelledError):
            raise error.__context__ from None
        raise
