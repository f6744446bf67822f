"""The dependency that a pipeline names, and runs its statements on."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from weakref import WeakSet

import asyncpg
from pydantic import SecretStr

from streamapp import metrics, redaction
from streamapp.connections.postgres import faults, inbox, joining
from streamapp.connections.postgres.leases import LEASE_SECONDS, lease
from streamapp.connections.postgres.obstacles import Obstacles
from streamapp.connections.postgres.pool import Pool
from streamapp.connections.postgres.schema import Owner, Schema
from streamapp.connections.postgres.server import Server, server_for
from streamapp.dependency import Dependency, Finding, refuse_in_a_replay
from streamapp.errors import DependencyDown, SetupError, TransientError
from streamapp.settings.model import PostgresSettings, Settings

_T = TypeVar("_T")

POOL_SECONDS = 60.0

_pools: WeakSet["Postgres"] = WeakSet()


class _Link(NamedTuple):
    """The parts that belong to an event loop, which a `Postgres` in a module can outlive."""

    server: Server
    pool: Pool
    obstacles: Obstacles


class Postgres(Dependency):
    """A PostgreSQL database: the one in ``[postgres]``, unless ``url`` names another.

    ``migrations`` is a folder of files such as ``0001_orders.sql``, applied in order at start.
    """

    def __init__(
        self,
        url: str | SecretStr | None = None,
        *,
        migrations: Path | str | None = None,
        name: str = "postgres",
    ) -> None:
        self.name = name
        self._url = SecretStr(url) if isinstance(url, str) else url
        self._migrations = _locate(Path(migrations)) if migrations else None
        self._pipeline = ""
        self._sharers: set[str] = set()
        self._schemas: dict[Path, Schema] = {}
        self._settings: PostgresSettings | None = None
        self._linked: _Link | None = None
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
            self._sharers.add(pipeline)
            self._schemas[self._migrations] = Schema(self._migrations, pipeline, self.name)
        self._export_metrics()

    def _inbox(self, prefix: str, pipeline: str, timeout: float) -> inbox.PostgresInbox:
        """For a pipeline whose ``transaction`` this is. Its tables are provisioned from now on."""
        self._schemas[inbox.MIGRATIONS] = Schema(inbox.MIGRATIONS, inbox.OWNER, "postgres")
        return inbox.PostgresInbox(self, prefix, pipeline, timeout)

    @property
    def _pool_size(self) -> int:
        return (
            self._settings.max_conns
            if self._settings
            else PostgresSettings.model_fields["max_conns"].default
        )

    def _adopt(self, settings: PostgresSettings) -> None:
        self._settings, self._linked = settings, None
        self._slots = asyncio.Semaphore(settings.max_conns)

    @property
    def _options(self) -> PostgresSettings:
        if self._settings is None:
            raise SetupError(
                f"{self.name} has no URL: list it in the pipeline's `needs`, "
                "and in a test give Harness a `database`"
            )
        return self._settings

    @property
    def _link(self) -> _Link:
        if not self._linked or self._linked.server.loop is not asyncio.get_running_loop():
            server = server_for(self._options, self.name)
            pool = Pool(server.dialer)
            pooler = self._options.pgbouncer
            obstacles = Obstacles(self.name, server, pool, self._own_tables, pooler=pooler)
            self._linked = _Link(server, pool, obstacles)
        return self._linked

    def connection(self) -> AbstractAsyncContextManager[asyncpg.Connection]:
        """An asyncpg connection from the pool, or that of the message's transaction."""
        level = joining.current.get()
        if level and level.database is self:
            return level.join(savepoint=False)
        if level:
            refuse_in_a_replay(self.name)
        return self._borrow()

    @asynccontextmanager
    async def _borrow(self) -> AsyncIterator[asyncpg.Connection]:
        _, pool, obstacles = self._link
        mishaps = obstacles.join_call()
        await self._wait_for_slot()
        started = time.monotonic()
        self._in_use += 1
        try:
            async with pool.borrow(self.name) as connection:
                with obstacles.following(connection, mishaps):
                    yield connection
        except BaseException:
            metrics.DATABASE_ERRORS.labels(*self._labels).inc()
            raise
        finally:
            self._slots.release()
            self._in_use -= 1
            metrics.DATABASE_SECONDS.labels(*self._labels).add(time.monotonic() - started)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[asyncpg.Connection]:
        """Committed if the block ends without an error. In a message's transaction, a savepoint."""
        if (level := joining.current.get()) and level.database is self:
            async with level.join(savepoint=True) as joined:
                yield joined
        else:
            async with self.connection() as connection, connection.transaction():
                yield connection

    async def execute(self, query: str, *args: object) -> str:
        return await self._run_statement(lambda connection: connection.execute(query, *args))

    async def fetch(self, query: str, *args: object) -> list[asyncpg.Record]:
        return await self._run_statement(lambda connection: connection.fetch(query, *args))

    async def fetchrow(self, query: str, *args: object) -> asyncpg.Record | None:
        return await self._run_statement(lambda connection: connection.fetchrow(query, *args))

    async def fetchval(self, query: str, *args: object) -> Any:
        return await self._run_statement(lambda connection: connection.fetchval(query, *args))

    async def _run_statement(self, statement: Callable[[asyncpg.Connection], Awaitable[_T]]) -> _T:
        if (level := joining.current.get()) and level.database is self:
            return await level.run(statement)
        async with self.connection() as connection:
            return await statement(connection)

    async def check(self) -> None:
        for finding in await self.survey():
            if finding.state in ("missing", "wrong"):
                raise DependencyDown(self.name, f"{finding.resource}: {finding.detail}")
        if obstacle := await self._link.obstacles.blame.find():
            raise DependencyDown(self.name, obstacle)

    async def survey(self) -> list[Finding]:
        server, pool, _ = self._link
        schemas = list(self._schemas.values())
        try:
            owners: list[Owner | None] = [schema.owner for schema in schemas]
            looks = await asyncio.gather(
                *(server.look(self.name, owner) for owner in owners or [None])
            )
        except BaseException:
            pool.drop_idle()  # they lead to the same silent or demoted server
            raise
        findings = [
            schema.survey(applied, partial(self._migrate, schema))
            for schema, applied in zip(schemas, looks, strict=False)
            if applied is not None
        ]
        if len(self._sharers) > 1:
            detail = (
                f"{', '.join(sorted(self._sharers))} share one Postgres. Its migrations are "
                f"recorded for the last, {self._pipeline}, and run again if another comes last: "
                "give the other pipelines a Postgres() of their own, without migrations"
            )
            findings.append(Finding(f"{self.name} migrations", "warning", detail))
        return findings

    async def close(self) -> None:
        if self._linked:
            self._linked.obstacles.close()
            self._linked.pool.close()
            self._linked.server.release()

    def _catalogue(self) -> AbstractAsyncContextManager[asyncpg.Connection]:
        """The checks' connection, for a subclass's survey: busy handlers cannot delay it."""
        return self._link.server.connection(self.name)

    @asynccontextmanager
    async def _exclusive_transaction(self, name: str) -> AsyncIterator[asyncpg.Connection]:
        """For a subclass: one at a time has this name, and a frozen worker's is ended."""
        async with self.transaction() as connection:
            await connection.execute(lease(LEASE_SECONDS))
            await connection.execute("SELECT pg_advisory_xact_lock(hashtext($1))", name)
            yield connection

    def _own_tables(self) -> list[str]:
        """Those that no message has chosen, as statements spell them."""
        return [table for schema in self._schemas.values() for table in schema.tables]

    async def _migrate(self, schema: Schema) -> None:
        _, pool, obstacles = self._link
        try:
            async with pool.borrow(self.name) as connection:
                obstacles.watch()
                await schema.migrate(connection, faults.is_outage)
        except TimeoutError:
            raise DependencyDown(self.name, "no answer while migrating") from None
        finally:
            pool.drop_idle()  # with whatever the files have SET

    async def _wait_for_slot(self) -> None:
        size = self._options.max_conns
        try:
            async with asyncio.timeout(POOL_SECONDS) if self._slots.locked() else nullcontext():
                await self._slots.acquire()
        except TimeoutError:
            raise TransientError(
                f"all {size} connections to {self.name} stayed busy for {POOL_SECONDS:g} s: "
                "raise postgres.max_conns or lower the pipeline's concurrency"
            ) from None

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
        idle = len(self._linked.pool.idle) if self._linked else 0
        return {"in_use": self._in_use, "idle": idle, "max": self._options.max_conns}


def _locate(folder: Path) -> Path:
    """A relative path that is not in the working directory is beside the module that names it."""
    module = Path(inspect.stack(0)[2].filename).parent
    return folder if folder.exists() or not (module / folder).exists() else module / folder
