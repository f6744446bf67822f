"""What stands in the way of one pipeline's own statements: a lock, a missing right, a full disk.

Only its statements show which tables and rights a pipeline needs. So the check learns from those
that fail or stall, and fails until the obstacle has gone. What one row can cause is no obstacle.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, TypeAlias

import asyncpg

from streamapp.connections.postgres import faults
from streamapp.connections.postgres.connection import INTERRUPTIONS, Connection
from streamapp.connections.postgres.pool import Pool
from streamapp.connections.postgres.server import Server
from streamapp.errors import StreamappError

STALL_SECONDS = 0.5
"""The server is asked what a connection is waiting for once it has been in use for this long."""
CERTAIN_SECONDS = 3.0
"""An obstacle that was met stands this long unasked. For some, only the work can find out more."""
_RETRY_SECONDS = 900.0
"""A refused statement is then tried again regardless: after a SET ROLE, say, it may fare better."""
_MOST_OBSTACLES = 8
_MOST_STATEMENTS = 10_000

_WAITED = ("55P03", "57014", "40P01")  # lock_timeout or NOWAIT, statement_timeout, deadlock
_VANISHED = ("42P01", "42703", "42883", "3F000")  # table, column, function, schema

# The table locks that these backends are waiting for. A pooler hides which backends are ours
# ($1 is NULL), and then all of this role's count. pg_locks is costly, so it is read last.
_AWAITED = """
WITH waiting AS MATERIALIZED (
    SELECT pid FROM pg_catalog.pg_stat_activity
    WHERE wait_event = 'relation' AND datname = current_database() AND usename = session_user
      AND coalesce(pid = ANY($1::integer[]), true))
SELECT DISTINCT relation, relation::regclass::text, mode
FROM pg_catalog.pg_locks JOIN waiting USING (pid)
WHERE EXISTS (TABLE waiting) AND NOT granted AND relation IS NOT NULL
  AND NOT pg_blocking_pids(pid) <@ coalesce($1, '{}')
"""
# One that is only asked for counts too, since later requests queue behind it.
_LOCKED = """
SELECT EXISTS (
    SELECT FROM pg_catalog.pg_locks WHERE relation = $1 AND mode = ANY($2)
    AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database()))
"""
# The locks that reading and writing rows take, and those that conflict with each.
_CONFLICTS = {
    "AccessShareLock": ["AccessExclusiveLock"],
    "RowShareLock": ["AccessExclusiveLock", "ExclusiveLock"],
    "RowExclusiveLock": [
        "AccessExclusiveLock",
        "ExclusiveLock",
        "ShareRowExclusiveLock",
        "ShareLock",
    ],
}


_Probe: TypeAlias = Callable[[Connection], Awaitable[str | None]]


class _Obstacle(NamedTuple):
    noted: float
    expires: float
    reason: str | None
    """None for a mere suspicion."""
    probe: _Probe | None
    """Gives the reason if it is still there."""


class Obstacles:
    """Follows one pool's work, and tells its check what is in the way."""

    def __init__(self, name: str, server: Server, pool: Pool, *, pooler: bool) -> None:
        self._name = name
        self._server = server
        self._pool = pool
        self._pooler = pooler
        self._known: dict[object, _Obstacle] = {}
        self._worked: set[int] = set()
        self._watcher: asyncio.Task[None] | None = None

    async def find(self) -> str | None:
        """The reason why the work would fail now. Asks nothing while no statement has failed."""
        for obstacle in reversed(self._known.values()):
            if obstacle.reason and time.monotonic() - obstacle.noted < CERTAIN_SECONDS:
                return obstacle.reason
        for key, obstacle in reversed([*self._known.items()]):
            if obstacle.probe and time.monotonic() < obstacle.expires:
                async with self._server.connection(self._name) as connection:
                    if reason := await obstacle.probe(connection):
                        return reason
            if self._known.get(key) is obstacle:
                del self._known[key]
        return None

    @contextmanager
    def following(self, connection: Connection) -> Iterator[None]:
        """Learn from one use of a connection. An error that is caught within it does not count."""
        if not self._watcher or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        try:
            yield
        except BaseException as error:
            self._learn(connection, error)
            raise
        finally:
            if len(self._worked) > _MOST_STATEMENTS:
                self._worked.clear()
            self._worked |= connection.worked

    def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            self._watcher = None

    def _learn(self, connection: Connection, error: BaseException) -> None:
        statement, cause = connection.failure or ("", error)
        state = faults.sqlstate(cause)
        # A text that has never worked may have been put together from the message.
        if faults.lacks_a_right(cause) or (state in _VANISHED and hash(statement) in self._worked):
            probe = partial(_rehearse, statement, state)
            self._note(statement, faults.describe(cause), probe, _RETRY_SECONDS)
        elif isinstance(cause, asyncpg.ReadOnlySQLTransactionError):
            self._server.release()  # a new session sees what this one saw
        elif faults.is_nobodys_fault(cause):
            self._note(statement, faults.describe(cause))
        elif isinstance(cause, INTERRUPTIONS) and connection.host != self._server.dialer.current:
            self._note(connection.host, f"{connection.host} did not answer")
        elif statement and (isinstance(cause, INTERRUPTIONS) or state in _WAITED):
            self._note(statement, None, partial(_rehearse, statement, None))

    def _note(
        self, key: object, reason: str | None, probe: _Probe | None = None, lasts: float = math.inf
    ) -> None:
        now = time.monotonic()
        self._known.pop(key, None)
        self._known[key] = _Obstacle(now, now + lasts, reason, probe)
        if len(self._known) > _MOST_OBSTACLES:
            del self._known[next(iter(self._known))]

    async def _watch(self) -> None:
        """Sees the locks that no rehearsal meets: those of triggers, foreign keys and COPY."""
        await asyncio.sleep(STALL_SECONDS)
        while busy := self._pool.busy:
            age = time.monotonic() - min(busy.values())
            if age >= STALL_SECONDS:
                with suppress(StreamappError, *faults.DRIVER_ERRORS):  # the check will say why
                    await self._note_locks()
            await asyncio.sleep(STALL_SECONDS - (age if age < STALL_SECONDS else 0))

    async def _note_locks(self) -> None:
        async with self._server.connection(self._name) as connection:
            pids = [busy.get_server_pid() for busy in self._pool.busy if not busy.is_closed()]
            awaited = await connection.fetch(_AWAITED, None if self._pooler else pids)
        for relation, table, mode in awaited:
            if conflicts := _CONFLICTS.get(mode):
                reason = f"{table} is locked, as by a migration: pg_locks shows by whom"
                self._note(relation, reason, partial(_still_locked, relation, conflicts, reason))


async def _still_locked(
    relation: int, conflicts: list[str], reason: str, connection: Connection
) -> str | None:
    return reason if await connection.fetchval(_LOCKED, relation, conflicts) else None


async def _rehearse(statement: str, refusal: str | None, connection: Connection) -> str | None:
    """EXPLAIN needs the statement's rights and table locks, but runs nothing and meets no row."""
    explained = f"EXPLAIN (COSTS OFF) {statement}"
    try:
        async with connection.transaction(readonly=True):
            await connection.execute("SET LOCAL lock_timeout = 1")  # in ms; 0 would mean never
            # Preparing refuses a text of several statements, of which the others would be run.
            prepared = await connection.prepare(explained, name="")
            await prepared.fetch(*(None for _ in prepared.get_parameters()))
    except (asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        if connection.is_closed() or faults.is_outage(error):
            raise
        if isinstance(error, asyncpg.LockNotAvailableError):
            return "a table in use is locked, as by a migration: pg_locks shows which, and by whom"
        if faults.sqlstate(error) == refusal:
            return faults.describe(error)
    return None
