"""What stands in the way of one pipeline's own statements: a lock, a missing right, a full disk.

Only its statements show which tables and rights a pipeline needs. So the check learns from those
that fail a call, and fails until the obstacle has gone. What one row can cause is no obstacle.
"""

import asyncio
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import asyncpg

from streamapp.connections.postgres import faults
from streamapp.connections.postgres.blame import Blame, Obstacle
from streamapp.connections.postgres.connection import INTERRUPTIONS, Connection
from streamapp.connections.postgres.leases import end_expired
from streamapp.connections.postgres.pool import Pool
from streamapp.connections.postgres.server import Server
from streamapp.delivery.limits import HandlerTimeout
from streamapp.errors import (
    DependencyDown,
    Doubtful,
    StreamappError,
    TransientError,
    Unavailable,
    as_exception,
    causes,
)
from streamapp.message import Message
from streamapp.review import Review, reviews

STALL_SECONDS = 0.5
"""The server is asked what a connection is waiting for once it has been in use for this long."""
_MOST_MISHAPS = 1000
_MOST_STATEMENTS = 10_000

_WAITED = ("55P03", "57014", "40P01")  # lock_timeout or NOWAIT, statement_timeout, deadlock
_VANISHED = ("42P01", "42703", "42883", "3F000")  # table, column, function, schema

_UNNAMED_LOCK = "a table in use is locked, as by a migration: pg_locks shows which, and by whom"

# The table locks that these backends are waiting for. A pooler hides which backends are ours
# ($1 is NULL), and then all of this role's count. pg_locks is costly, so it is read last.
_AWAITED = """
WITH waiting AS MATERIALIZED (
    SELECT pid FROM pg_catalog.pg_stat_activity
    WHERE wait_event = 'relation' AND datname = current_database() AND usename = session_user
      AND coalesce(pid = ANY($1::integer[]), true))
SELECT pid, relation, relation::regclass::text, mode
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


class _Mishap(NamedTuple):
    """A statement's error, which the call may yet catch."""

    cause: BaseException
    statement: str
    obstacle: Obstacle
    """Without a reason it is a mere suspicion, for its probe to confirm."""


class Obstacles:
    """Follows one pool's work, and tells its check what is in the way."""

    def __init__(
        self,
        name: str,
        server: Server,
        pool: Pool,
        own_tables: Callable[[], list[str]],
        *,
        pooler: bool,
    ) -> None:
        self.name = name
        self.blame = Blame()
        self._server = server
        self._pool = pool
        self._own_tables = own_tables
        self._pooler = pooler
        self._worked: set[int] = set()
        self._awaited: WeakKeyDictionary[Connection, Obstacle] = WeakKeyDictionary()
        self._watcher: asyncio.Task[None] | None = None

    def join_call(self) -> list[_Mishap]:
        """Have the call that this task works for reviewed. Outside one, nothing counts."""
        if (call := reviews.get()) is None:
            return []
        review = call.get(self) or call.setdefault(self, _Call(self))
        assert isinstance(review, _Call)
        return review.mishaps

    def watch(self) -> None:
        """Look into connections that stall, until none is in use."""
        if not self._watcher or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())

    @contextmanager
    def following(self, connection: Connection, mishaps: list[_Mishap]) -> Iterator[None]:
        """Learn from one use of a connection. An error that is caught within it does not count."""
        self.watch()
        try:
            yield
        except BaseException as error:
            if mishap := self._learn(connection, error):
                mishaps.append(mishap)
            raise
        else:
            if self._awaited and connection in self._awaited:
                # The lock has gone, but may have left the call too little time.
                mishaps.append(_Mishap(TimeoutError(), "", self._awaited[connection]))
        finally:
            del mishaps[:-_MOST_MISHAPS]
            if self._awaited:
                self._awaited.pop(connection, None)
            if len(self._worked) > _MOST_STATEMENTS:
                self._worked.clear()
            self._worked |= connection.worked

    def is_familiar(self, statement: str, reason: str) -> bool:
        """A new worker has seen nothing work, but it knows which tables are the pipeline's own."""
        if hash(statement) in self._worked or not statement:  # a COPY leaves no text to go by
            return True
        # They can be two tables, since a foreign key or a trigger leads from one to another.
        own = [table.replace('"', "").removeprefix("public.") for table in self._own_tables()]
        met_there = reason == _UNNAMED_LOCK or any(_names(reason, table) for table in own)
        return met_there and any(_uses(statement, table) for table in own)

    def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            self._watcher = None

    def _learn(self, connection: Connection, error: BaseException) -> _Mishap | None:
        statement, cause = connection.failure or ("", error)
        state, worked = faults.sqlstate(cause), hash(statement) in self._worked
        waited = isinstance(cause, INTERRUPTIONS) or state in _WAITED
        # A text that has never worked may have been put together from the message.
        if faults.lacks_a_right(cause) or (state in _VANISHED and worked):
            obstacle = Obstacle(faults.describe(cause), partial(self._rehearse, statement, state))
        elif isinstance(cause, asyncpg.ReadOnlySQLTransactionError):
            self._server.release()  # a new session sees what this one saw
            return None
        elif faults.is_nobodys_fault(cause):
            obstacle = Obstacle(faults.describe(cause))
        elif isinstance(cause, INTERRUPTIONS) and connection.host != self._server.dialer.current:
            self.blame.is_outage(Obstacle(f"{connection.host} did not answer"), 0)
            return None
        elif waited and connection in self._awaited:
            obstacle = self._awaited[connection]
        elif waited and statement:
            obstacle = Obstacle("", partial(self._rehearse, statement, None))
        else:
            return None
        return _Mishap(cause, statement, obstacle)

    async def _watch(self) -> None:
        """Sees the locks that no rehearsal meets: those of triggers, foreign keys and COPY."""
        await asyncio.sleep(STALL_SECONDS)
        while busy := self._pool.busy:
            age = time.monotonic() - min(busy.values())
            if age >= STALL_SECONDS:
                with suppress(StreamappError, *faults.DRIVER_ERRORS):  # the check will say why
                    await self._look_at_locks()
            await asyncio.sleep(STALL_SECONDS - (age if age < STALL_SECONDS else 0))

    async def _look_at_locks(self) -> None:
        async with self._server.connection(self.name) as connection:
            await end_expired(connection)
            pids = {busy: busy.get_server_pid() for busy in self._pool.busy if not busy.is_closed()}
            awaited = await connection.peek(_AWAITED, None if self._pooler else [*pids.values()])
        for pid, relation, table, mode in awaited:
            if conflicts := _CONFLICTS.get(mode):
                reason = f"{table} is locked, as by a migration: pg_locks shows by whom"
                lock = Obstacle(reason, partial(self._still_locked, relation, conflicts, reason))
                for busy in pids.keys() & self._pool.busy.keys():
                    if self._pooler or pids[busy] == pid:
                        self._awaited[busy] = lock

    async def _still_locked(self, relation: int, conflicts: list[str], reason: str) -> str | None:
        async with self._server.connection(self.name) as connection:
            locked = await connection.peek(_LOCKED, relation, conflicts)
        return reason if locked == [(True,)] else None

    async def _rehearse(self, statement: str, refusal: str | None) -> str | None:
        async with self._server.connection(self.name) as connection:
            await end_expired(connection)  # a short timeout ends a wait before the watcher sees it
            return await _rehearse(statement, refusal, connection)


class _Call(Review):
    """What one call of the handler met in one pool."""

    def __init__(self, obstacles: Obstacles) -> None:
        self.mishaps: list[_Mishap] = []
        self._name = obstacles.name
        self._blame = obstacles.blame
        self._is_familiar = obstacles.is_familiar

    def succeeded(self) -> None:
        self._blame.note_success()

    async def failed(self, error: Exception, messages: Sequence[Message]) -> Exception:
        if not (obstacle := await self._behind(error)):
            # It may have waited for a connection or a row, behind calls that met one.
            cases = self._blame.standing() if isinstance(error, HandlerTimeout) else []
            locks = (case.obstacle for case in cases if "is locked" in case.obstacle.reason)
            return self._outage(lock, error) if (lock := next(locks, None)) else error
        # A batch is halved first, since one of its messages may have failed the others.
        if len(messages) == 1 or self._blame.is_certain(obstacle):
            new = sum(message.attempt == 1 for message in messages)
            if self._blame.is_outage(obstacle, new):
                return self._outage(obstacle, error)
        if isinstance(error, DependencyDown):
            own = TransientError(f"{self._name}: {error.reason}")
            own.__cause__ = error
            return own
        return error

    async def _behind(self, error: Exception) -> Obstacle | None:
        chain = list(causes(as_exception(error)))
        for cause, statement, obstacle in reversed(self.mishaps):
            timed_out = isinstance(error, HandlerTimeout) and isinstance(cause, INTERRUPTIONS)
            if cause in chain or timed_out:
                reason: str | None = obstacle.reason
                if obstacle.probe and not reason:
                    with suppress(StreamappError, *faults.DRIVER_ERRORS):  # the check will say why
                        reason = await obstacle.probe()
                if not reason:
                    return None
                # Asked only now, since the calls that succeed as an outage ends make it so.
                return Obstacle(reason, obstacle.probe, self._is_familiar(statement, reason))
        return None

    def _outage(self, obstacle: Obstacle, error: Exception) -> Exception:
        kind = Unavailable if self._blame.is_certain(obstacle) else Doubtful
        outage = kind(self._name, obstacle.reason)
        outage.__cause__ = error
        return outage


def _uses(statement: str, table: str) -> bool:
    mention = rf"(?<![\w.])(public\.)?{re.escape(table)}(?![\w.])"
    return bool(re.search(mention, statement.replace('"', ""), re.I))


def _names(reason: str, table: str) -> bool:
    """A denial names the table without its schema, or else the schema, or the table's sequence."""
    if " is locked" in reason:
        locked = reason.partition(" is locked")[0].replace('"', "").removeprefix("public.")
        return locked.lower() in (table.lower(), table.lower().rpartition(".")[2])
    mention = rf"\b({'|'.join(map(re.escape, table.split('.')))})(_\w+_seq)?\b"
    return bool(re.search(mention, reason.removesuffix(faults.GRANT_IT), re.I))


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
            return _UNNAMED_LOCK
        if faults.sqlstate(error) == refusal:
            return faults.describe(error)
    return None
