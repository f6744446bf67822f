"""The inbox in PostgreSQL."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, cast

import asyncpg

from streamapp.connections.postgres import faults, joining
from streamapp.connections.postgres.connection import INTERRUPTIONS, Connection
from streamapp.connections.postgres.leases import lease
from streamapp.errors import TransientError, as_exception, causes
from streamapp.inbox import InboxRow

MIGRATIONS = Path(__file__).with_name("migrations")
OWNER = "the inbox"

_Kind = Literal["conflict", "aborted"]
_KINDS: dict[str, _Kind] = {"40001": "conflict", "40P01": "conflict", "25P02": "aborted"}
_OURS = "prefix = $1 AND pipeline = $2"
_FOUND = f"""
SELECT key, origin, redrive, applied_at, replace(call::text, '-', ''), result, duplicate
FROM streamapp.inbox WHERE {_OURS} AND key = ANY($3)
"""
# In one order, so that two workers with the same batch do not deadlock.
_CLAIM = """
INSERT INTO streamapp.inbox (prefix, pipeline, partition, applied_at, call, key, origin, redrive)
SELECT $1, $2, $3, $4, $5, * FROM unnest($6::bytea[], $7::bytea[], $8::bigint[]) ORDER BY 6
ON CONFLICT DO NOTHING RETURNING key
"""
_CLAIM_ONE = """
INSERT INTO streamapp.inbox (prefix, pipeline, partition, applied_at, call, key, origin, redrive)
VALUES ({}, {}, {:d}, {:d}, {}, {}, {}, {:d}) ON CONFLICT DO NOTHING
"""
_RESULTS = f"""
UPDATE streamapp.inbox SET result = new.result, duplicate = new.duplicate
FROM unnest($3::bytea[], $4::bytea[], $5::boolean[]) new (key, result, duplicate)
WHERE {_OURS} AND inbox.key = new.key
"""
_OLD = f"""
SELECT applied_at, key, origin FROM streamapp.inbox
WHERE {_OURS} AND partition = $3 AND applied_at < $4
  AND applied_at >= $5 AND (applied_at, key) > ($5, $6)
ORDER BY applied_at, key LIMIT $7
"""
# A call's sends go with the last of its rows, which all have one time.
_PRUNE = f"""
WITH noted AS (
    INSERT INTO streamapp.inbox_pruned AS pruned VALUES ($1, $2, $4)
    ON CONFLICT (prefix, pipeline) DO UPDATE SET before = greatest(pruned.before, $4)
), gone AS (
    DELETE FROM streamapp.inbox WHERE {_OURS} AND key = ANY($3) AND applied_at < $4
    RETURNING call, applied_at
), kept AS (
    SELECT call FROM streamapp.inbox
    WHERE applied_at IN (SELECT applied_at FROM gone) AND NOT ({_OURS} AND key = ANY($3))
)
DELETE FROM streamapp.inbox_sends WHERE call IN (SELECT call FROM gone EXCEPT TABLE kept)
"""


class Database(Protocol):
    name: str

    def connection(self) -> AbstractAsyncContextManager[asyncpg.Connection]: ...


class OldRow(NamedTuple):
    at: int
    key: bytes
    origin: bytes


class PostgresInbox:
    """One pipeline's rows, in the database that its handler writes to."""

    def __init__(self, database: Database, prefix: str, pipeline: str, timeout: float) -> None:
        self._database = database
        self._ours = prefix, pipeline
        # A worker that freezes must not keep its rows locked against the partition's next owner.
        self._begin = f"BEGIN; {lease(timeout + 1)}"

    @asynccontextmanager
    async def begin(
        self, partition: int, rows: Mapping[bytes, InboxRow]
    ) -> AsyncIterator["_Transaction"]:
        async with self._database.connection() as lent:
            connection = cast(Connection, lent)
            level = joining.Level(self._database, self._database.name, connection)
            token = joining.current.set(level)
            try:
                found = await self._claim(connection, partition, rows)
                yield _Transaction(level, self._ours, next(iter(rows.values())).call, found)
            except BaseException as error:
                if isinstance(error, INTERRUPTIONS):
                    connection.terminate()  # a rollback would wait for the statement to end
                raise
            finally:
                level.ended = True
                joining.current.reset(token)
                if (
                    not (level.turn.locked() or connection.is_closed())
                    and connection.is_in_transaction()
                ):
                    failure = connection.failure
                    with suppress(*faults.DRIVER_ERRORS):  # the pool closes what is left open
                        await connection.end("ROLLBACK")
                    connection.failure = failure

    def classify(self, error: BaseException) -> _Kind | None:
        states = map(faults.sqlstate, causes(as_exception(error)))
        return next((_KINDS[state] for state in states if state in _KINDS), None)

    async def sends_of(self, call: str) -> bytes | None:
        query = "SELECT sends FROM streamapp.inbox_sends WHERE call = $1"
        return next((bytes(sends) for (sends,) in await self._fetch(query, call)), None)

    async def present(self, keys: Collection[bytes]) -> set[bytes]:
        query = f"SELECT key FROM streamapp.inbox WHERE {_OURS} AND key = ANY($3)"
        return {key for (key,) in await self._fetch(query, *self._ours, list(keys))}

    async def pruned_before(self) -> int:
        query = f"SELECT before FROM streamapp.inbox_pruned WHERE {_OURS}"
        return next((int(before) for (before,) in await self._fetch(query, *self._ours)), 0)

    async def older_than(
        self, before: int, partition: int, after: OldRow | None, limit: int
    ) -> list[OldRow]:
        at, key, _ = after or (0, b"", b"")
        rows = await self._fetch(_OLD, *self._ours, partition, before, at, key, limit)
        return [OldRow(*row) for row in rows]

    async def prune(self, keys: Collection[bytes], before: int) -> None:
        await self._fetch(_PRUNE, *self._ours, list(keys), before)

    async def _fetch(self, query: str, *arguments: object) -> list[asyncpg.Record]:
        async with self._database.connection() as connection:
            return await connection.fetch(query, *arguments)

    async def _claim(
        self, connection: Connection, partition: int, rows: Mapping[bytes, InboxRow]
    ) -> dict[bytes, InboxRow]:
        """Waits for any other transaction that has claimed one of them."""
        key, first = next(iter(rows.items()))
        if len(rows) == 1:
            # Literals save a round trip, since only a text without parameters can follow BEGIN.
            claim = _CLAIM_ONE.format(
                *map(_name, self._ours),
                partition,
                first.at,
                _name(first.call),
                _bytes(key),
                _bytes(first.origin.encode()),
                first.redrive,
            )
            taken = (
                [] if await connection.begin(f"{self._begin}; {claim}") == "INSERT 0 1" else [key]
            )
        else:
            await connection.begin(self._begin)
            origins = [row.origin.encode() for row in rows.values()]
            redrives = [row.redrive for row in rows.values()]
            claimed = await connection.fetch(
                _CLAIM, *self._ours, partition, first.at, first.call, list(rows), origins, redrives
            )
            taken = list(rows.keys() - {key for (key,) in claimed})
        found = await connection.fetch(_FOUND, *self._ours, taken) if taken else []
        if len(found) < len(taken):
            raise TransientError("an inbox row was pruned while it was being read")
        return {
            key: InboxRow(
                origin.decode(),
                redrive,
                at,
                call,
                None if result is None else result.decode(),
                duplicate,
            )
            for key, origin, redrive, at, call, result, duplicate in found
        }


class _Transaction:
    def __init__(
        self, level: joining.Level, ours: tuple[str, str], call: str, found: dict[bytes, InboxRow]
    ) -> None:
        self.found = found
        self._level = level
        self._ours = ours
        self._call = call

    def witness(self) -> Callable[[], bool]:
        return self._level.connection.witness()

    async def commit(self, changed: Mapping[bytes, InboxRow], sends: bytes | None) -> None:
        level, connection = self._level, self._level.connection
        async with level.turn:
            level.ended = True
            failure = connection.failure
            try:
                if changed:
                    results = [
                        None if row.result is None else row.result.encode()
                        for row in changed.values()
                    ]
                    duplicates = [row.duplicate for row in changed.values()]
                    await connection.execute(
                        _RESULTS, *self._ours, list(changed), results, duplicates
                    )
                if sends:
                    await connection.execute(
                        "INSERT INTO streamapp.inbox_sends VALUES ($1, $2)", self._call, sends
                    )
                # After an error PostgreSQL answers COMMIT by rolling back, and calls that success.
                committed = await connection.end("COMMIT") == "COMMIT"
            except asyncpg.InFailedSQLTransactionError:
                committed = False
        if not committed:
            connection.failure = failure
            raise TransientError(
                "the handler caught a database error, which had aborted its transaction: "
                "put that statement in `async with db.transaction()`"
            ) from failure.error if failure else None


def _name(text: str) -> str:
    """The settings allow only letters, digits and punctuation that needs no escaping."""
    assert "'" not in text and "\\" not in text
    return f"'{text}'"


def _bytes(value: bytes) -> str:
    return f"decode('{value.hex()}', 'hex')"
