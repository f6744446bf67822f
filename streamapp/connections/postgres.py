"""PostgreSQL: a pool that outlives outages, with the driver's errors sorted into ours.

asyncpg's own pool waits for a cancelled query to be acknowledged, which a silent server never
does. This one terminates the connection instead.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit
from weakref import WeakSet

import asyncpg
from asyncpg.transaction import Transaction
from pydantic import SecretStr

from streamapp import metrics, redaction
from streamapp.connections.causes import why_not_connected
from streamapp.connections.migrations import Schema
from streamapp.dependency import Dependency, Finding
from streamapp.errors import DependencyDown, PermanentError, SetupError, TransientError, Unavailable
from streamapp.settings.model import PostgresSettings, Settings

CONNECT_SECONDS = 5.0
CHECK_SECONDS = 10.0
POOL_SECONDS = 60.0
QUERY_SECONDS = 120.0
"""The deadline of a query that gives no ``timeout`` of its own."""

# By SQLSTATE: connection, read-only, login, no such database, resources, shutdown, disk.
_OUTAGES = ("08", "25006", "28", "3D", "53", "57P", "58")
# Of those: read-only, disk full, too many connections.
_NOBODYS_FAULT = ("25006", "53100", "53300")
# Data that a column cannot hold, and values too large to index.
_BAD_DATA = ("22", "54000")
_DRIVER_ERRORS = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError)
_SESSION = (
    # Otherwise a terminated connection's query runs on, with its locks, until it has a result.
    "client_connection_check_interval = '2s'",
    # A plan kept from when a table was small would go on scanning it as it grows.
    "plan_cache_mode = force_custom_plan",
    # Compiling costs more than a short statement can gain.
    "jit = off",
)


_pools: WeakSet["Postgres"] = WeakSet()


class _Transaction(Transaction):
    async def __aexit__(self, kind: Any, error: Any, traceback: Any) -> None:
        # A rollback would first wait for the interrupted query to end.
        if isinstance(error, asyncio.CancelledError | TimeoutError):
            self._connection.terminate()  # type: ignore[attr-defined]
        elif error is None or not self._connection.is_closed():  # type: ignore[attr-defined]
            await super().__aexit__(kind, error, traceback)


class _Connection(asyncpg.Connection):
    def transaction(
        self, *, isolation: Any = None, readonly: bool = False, deferrable: bool = False
    ) -> Transaction:
        return _Transaction(self, isolation, readonly, deferrable)


class Postgres(Dependency):
    """A PostgreSQL database: the one in ``[postgres]``, unless ``url`` names another.

    ``migrations`` is a folder of files such as ``0001_orders.sql``, applied in order at start.
    """

    def __init__(
        self,
        url: str | SecretStr | None = None,
        *,
        migrations: Path | None = None,
        name: str = "postgres",
    ) -> None:
        self.name = name
        self._url = SecretStr(url) if isinstance(url, str) else url
        self._migrations = Path(migrations) if migrations else None
        self._pipeline = ""
        self._schema: Schema | None = None
        self._settings: PostgresSettings | None = None
        self._idle: list[asyncpg.Connection] = []
        self._busy: set[asyncpg.Connection] = set()
        self._for_checks: list[asyncpg.Connection] = []
        self._in_use = 0
        if self._url:
            redaction.remember(self._url.get_secret_value())
            self._adopt(PostgresSettings.model_construct(url=self._url))

    def configure(self, settings: Settings, pipeline: str) -> None:
        self._pipeline = pipeline
        if not self._url:
            if settings.postgres is None:
                raise SetupError(f"pipeline {pipeline} needs PostgreSQL: set postgres.url")
            self._adopt(settings.postgres)
        if self._migrations:
            self._schema = Schema(self._migrations, pipeline, self.name)
        self._export_metrics()

    def _adopt(self, settings: PostgresSettings) -> None:
        self._settings = settings
        self._slots = asyncio.Semaphore(settings.max_conns)

    @property
    def _options(self) -> PostgresSettings:
        if self._settings is None:
            raise SetupError(f"{self.name} has no URL: list it in the pipeline's `needs`")
        return self._settings

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[asyncpg.Connection]:
        """An asyncpg connection from the pool."""
        await self._wait_for_slot()
        started = time.monotonic()
        self._in_use += 1
        try:
            async with self._borrow(self._idle) as connection:
                yield connection
        except BaseException:
            metrics.DATABASE_ERRORS.labels(*self._labels).inc()
            raise
        finally:
            self._slots.release()
            self._in_use -= 1
            metrics.DATABASE_SECONDS.labels(*self._labels).observe(time.monotonic() - started)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[asyncpg.Connection]:
        """A connection whose work is committed if the block ends without an error."""
        async with self.connection() as connection, connection.transaction():
            yield connection

    async def execute(self, query: str, *args: object) -> str:
        async with self.connection() as connection:
            return await connection.execute(query, *args)

    async def fetch(self, query: str, *args: object) -> list[asyncpg.Record]:
        async with self.connection() as connection:
            return await connection.fetch(query, *args)

    async def fetchrow(self, query: str, *args: object) -> asyncpg.Record | None:
        async with self.connection() as connection:
            return await connection.fetchrow(query, *args)

    async def fetchval(self, query: str, *args: object) -> Any:
        async with self.connection() as connection:
            return await connection.fetchval(query, *args)

    async def check(self) -> None:
        for finding in await self.survey():
            if finding.state in ("missing", "wrong"):
                raise DependencyDown(self.name, f"{finding.resource}: {finding.detail}")

    async def survey(self) -> list[Finding]:
        # On a connection outside the pool, so that busy handlers do not look like an outage.
        try:
            async with asyncio.timeout(CHECK_SECONDS), self._borrow(self._for_checks) as connection:
                if await connection.fetchval("SHOW transaction_read_only") == "on":
                    raise DependencyDown(self.name, "the database is read-only")
                return (
                    [await self._schema.survey(connection, self._migrate)] if self._schema else []
                )
        except TimeoutError:
            raise DependencyDown(self.name, f"no answer in {CHECK_SECONDS:g} s") from None

    async def close(self) -> None:
        self._drop_idle()
        for connection in self._busy:
            connection.terminate()

    async def _migrate(self) -> None:
        assert self._schema
        try:
            async with self.connection() as connection:
                await self._schema.migrate(connection, self._is_outage)
        except TimeoutError:
            raise DependencyDown(self.name, "no answer while migrating") from None

    async def _wait_for_slot(self) -> None:
        size = self._options.max_conns
        try:
            async with asyncio.timeout(POOL_SECONDS):
                await self._slots.acquire()
        except TimeoutError:
            raise TransientError(
                f"all {size} connections to {self.name} stayed busy for {POOL_SECONDS:g} s: "
                "raise postgres.max_conns or lower the pipeline's concurrency"
            ) from None

    @asynccontextmanager
    async def _borrow(self, idle: list[asyncpg.Connection]) -> AsyncIterator[asyncpg.Connection]:
        while idle and idle[-1].is_closed():
            idle.pop()
        connection = idle.pop() if idle else await self._connect()
        self._busy.add(connection)
        try:
            with self._sorting_errors(connection):
                yield connection
        except BaseException as error:
            ours = isinstance(error, DependencyDown) and error.dependency == self.name
            if ours or isinstance(error, asyncio.CancelledError | TimeoutError):
                # The idle ones lead to the same silent or demoted server.
                connection.terminate()
                self._drop_idle()
            raise
        finally:
            self._busy.discard(connection)
            if connection.is_closed() or connection.is_in_transaction():
                connection.terminate()
            else:
                idle.append(connection)

    @contextmanager
    def _sorting_errors(self, connection: asyncpg.Connection) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise
        except (*_DRIVER_ERRORS, asyncpg.InternalClientError) as error:
            if _state(error).startswith(_NOBODYS_FAULT):
                raise Unavailable(self.name, redaction.explain(error)) from error
            if connection.is_closed() or self._is_outage(error):
                raise DependencyDown(self.name, redaction.explain(error)) from error
            if _state(error).startswith(_BAD_DATA):
                reason = f"{self.name} refuses the data: {redaction.explain(error)}"
                raise PermanentError(reason) from error
            raise

    @staticmethod
    def _is_outage(error: Exception) -> bool:
        return _state(error).startswith(_OUTAGES)

    async def _connect(self) -> asyncpg.Connection:
        options = self._options
        try:
            place, tls = _route(options.url.get_secret_value())
            async with asyncio.timeout(CONNECT_SECONDS):
                connection = await asyncpg.connect(
                    options.url.get_secret_value(),
                    password=options.password.get_secret_value() if options.password else None,
                    ssl=tls,
                    command_timeout=QUERY_SECONDS,
                    statement_cache_size=0 if options.pgbouncer else 100,
                    connection_class=_Connection,
                )
                if not options.pgbouncer:
                    await _tune(connection)
                return connection
        except TimeoutError:
            raise Unavailable(self.name, f"no connection in {CONNECT_SECONDS:g} s") from None
        except (OSError, asyncpg.ConnectionDoesNotExistError) as error:
            reason = why_not_connected(error, if_closed="it may not trust the client certificate")
            raise Unavailable(self.name, f"cannot connect to {place}: {reason}") from error
        except _DRIVER_ERRORS as error:
            raise Unavailable(self.name, redaction.explain(error)) from error
        except (ValueError, IndexError, OverflowError):
            # The driver's text may quote a piece of the password.
            raise SetupError(
                f"the URL of {self.name} is malformed: write postgresql://USER:PASSWORD@HOST:PORT/"
                "DATABASE, with characters such as / # ? @ in the password percent-encoded"
            ) from None

    def _drop_idle(self) -> None:
        for idle in (self._idle, self._for_checks):
            while idle:
                idle.pop().terminate()

    @property
    def _labels(self) -> tuple[str, str]:
        return self._pipeline, self.name

    def _export_metrics(self) -> None:
        _pools.add(self)
        metrics.DATABASE_ERRORS.labels(*self._labels)
        metrics.DATABASE_SECONDS.labels(*self._labels)
        for state in self._connections():
            gauge = metrics.DATABASE_CONNECTIONS.labels(*self._labels, state)
            gauge.set_function(partial(self._count_connections, state))

    def _count_connections(self, state: str) -> int:
        """Pools can share their labels, as the dead-letter indexes' do."""
        return sum(pool._connections()[state] for pool in _pools if pool._labels == self._labels)

    def _connections(self) -> dict[str, int]:
        return {"in_use": self._in_use, "idle": len(self._idle), "max": self._options.max_conns}


def _route(url: str) -> tuple[str, Any]:
    """The server's address, and the TLS mode if the URL only implies it."""
    parts = urlsplit(url)
    # Otherwise part of a password would be taken for a host or a database, and shown.
    if parts.netloc.count("@") > 1 or "@" in parts.path + parts.fragment:
        raise ValueError
    query = parse_qs(parts.query, strict_parsing=True)
    if any("@" in key for key in query):
        raise ValueError
    for key in ("sslrootcert", "sslcert", "sslkey"):
        for path in query.get(key, ()):
            if not os.access(path, os.R_OK):
                raise SetupError(f"cannot read {path}, which PostgreSQL's URL has as {key}")
    # The default mode would ignore the authority, and even go without TLS.
    implied = "verify-full" if "sslrootcert" in query and "sslmode" not in query else None
    return parts.netloc.rpartition("@")[2] or "the server", implied


def _state(error: Exception) -> str:
    return getattr(error, "sqlstate", None) or ""


async def _tune(connection: asyncpg.Connection) -> None:
    try:
        for setting in _SESSION:
            with suppress(asyncpg.UndefinedObjectError, asyncpg.InvalidParameterValueError):
                await connection.execute(f"SET {setting}")
    except BaseException:
        connection.terminate()
        raise
