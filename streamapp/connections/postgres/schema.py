"""A folder of numbered SQL files, and how far a database has followed them.

``streamapp.migrations`` has a row for each applied file, with the tables that existed after it.
When one of those tables vanishes, all the files are applied again, in one transaction.
"""

import re
import shlex
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path
from typing import NamedTuple

import asyncpg

from streamapp.connections.postgres.leases import LEASE_SECONDS, lease
from streamapp.dependency import Finding
from streamapp.errors import SetupError
from streamapp.redaction import explain
from streamapp.text import read_text

MIGRATION_SECONDS = 3600.0

_FILE_NAME = re.compile(r"(\d{1,9})[_-].*")
_COMMENT = re.compile(r"--.*")
_DATA_CHANGE = re.compile(r"(?:^|;)\s*(?:INSERT|UPDATE|DELETE|MERGE|TRUNCATE)\b", re.I | re.M)
_NAME = r'(?:\w+|"[^"]+")'
_CREATE_TABLE = re.compile(
    rf"\bCREATE\s+(?:UNLOGGED\s+)?TABLE\s+(?:IF\s+NOT\s+EXISTS\s+)?+({_NAME}(?:\.{_NAME})?)", re.I
)

# The lock belongs to the transaction, so it holds behind PgBouncer. One lock serves all
# pipelines, since they share the record.
_LOCK = """
SET LOCAL statement_timeout = 0;
SET LOCAL lock_timeout = 0;
SELECT pg_advisory_xact_lock(hashtext('streamapp.migrations'))
"""
# Read from the catalogue itself: to_regclass may answer from a cache that predates the lock.
_HAS_RECORD = """
SELECT EXISTS (SELECT FROM pg_catalog.pg_tables
               WHERE schemaname = 'streamapp' AND tablename = 'migrations')
"""
_CREATE_RECORD = """
DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = 'streamapp') THEN
        CREATE SCHEMA streamapp;
    END IF;
END $$;
CREATE TABLE streamapp.migrations (
    pipeline   text NOT NULL,
    dependency text NOT NULL,
    version    integer NOT NULL,
    file       text NOT NULL,
    tables     text[] NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (pipeline, dependency, version)
)
"""
_LATEST = """
SELECT current_database(), coalesce(versions, '{}'), coalesce(tables, '{}'),
       ARRAY(SELECT name FROM unnest(tables) name WHERE to_regclass(name) IS NULL),
       ARRAY(SELECT name FROM unnest(tables) name
             WHERE NOT has_any_column_privilege(to_regclass(name), 'SELECT, INSERT, UPDATE'))
FROM unnest($1::text[], $2::text[]) WITH ORDINALITY owners (pipeline, dependency, place)
LEFT JOIN LATERAL (
    SELECT array_agg(version) OVER () AS versions, tables FROM streamapp.migrations
    WHERE pipeline = owners.pipeline AND dependency = owners.dependency
    ORDER BY version DESC LIMIT 1
) latest ON true ORDER BY place
"""
_FORGET = "DELETE FROM streamapp.migrations WHERE pipeline = $1 AND dependency = $2"
_RECORD = """
INSERT INTO streamapp.migrations (pipeline, dependency, version, file, tables)
VALUES ($1, $2, $3, $4,
        ARRAY(SELECT name FROM unnest($5::text[]) name WHERE to_regclass(name) IS NOT NULL))
"""


class Migration(NamedTuple):
    version: int
    file: str
    sql: str


class Owner(NamedTuple):
    pipeline: str
    dependency: str


class Applied(NamedTuple):
    database: str
    versions: list[int]
    """Those applied. A later release may have added some that this one lacks."""
    tables: list[str]
    vanished: list[str]
    closed: list[str]
    """Tables on which this role has no right at all."""


async def read_applied(
    connection: asyncpg.Connection, owners: Collection[Owner]
) -> dict[Owner, Applied | Exception]:
    """How far each has got, or the error that says which right is lacking to find out."""
    try:
        return dict(zip(owners, await _applied(connection, owners), strict=True)) if owners else {}
    except asyncpg.InsufficientPrivilegeError as error:
        if len(owners) == 1:
            return dict.fromkeys(owners, error)
    # One owner's closed schema is no concern of the others.
    return {owner: (await read_applied(connection, [owner]))[owner] for owner in owners}


async def _applied(connection: asyncpg.Connection, owners: Collection[Owner]) -> list[Applied]:
    if await connection.fetchval(_HAS_RECORD):
        rows = await connection.fetch(_LATEST, *zip(*owners, strict=True))
        return [Applied(*row) for row in rows]
    database = await connection.fetchval("SELECT current_database()")
    return [Applied(database, [], [], [], []) for _ in owners]


class Schema:
    """One owner's migrations: compares them with a database, and applies them."""

    def __init__(self, folder: Path, pipeline: str, dependency: str) -> None:
        self._migrations = _read(folder)
        self.owner = Owner(pipeline, dependency)
        self._resource = f"{dependency} schema of {pipeline}"
        code = _COMMENT.sub("", "\n".join(migration.sql for migration in self._migrations))
        self.tables = sorted(set(_CREATE_TABLE.findall(code)))
        self._changes_data = bool(_DATA_CHANGE.search(code))

    def survey(
        self, progress: Applied | Exception, create: Callable[[], Awaitable[None]]
    ) -> Finding:
        if isinstance(progress, Exception):
            return Finding(self._resource, "wrong", f"{explain(progress)}: {self._grants()}")
        if vanished := ", ".join(progress.vanished):
            if self._changes_data and progress.vanished != progress.tables:
                remedy = "restore it, since migrating again would change the other tables' data"
                return Finding(self._resource, "wrong", f"{vanished} vanished: {remedy}")
            command = self._command(progress.database, self._migrations, afresh=True)
            return Finding(self._resource, "missing", f"{vanished} vanished", create, command)
        if not (pending := self._pending(progress)):
            if closed := ", ".join(progress.closed):
                detail = f"this role has no right on {closed}: {self._grants()}"
                return Finding(self._resource, "warning", detail)
            return Finding(self._resource, "ok")
        if pending[0].version < (latest := max(progress.versions, default=0)):
            detail = f"{pending[0].file} is not applied, but number {latest} is: renumber it"
            return Finding(self._resource, "wrong", detail)
        files = ", ".join(migration.file for migration in pending)
        command = self._command(progress.database, pending)
        return Finding(self._resource, "missing", f"to apply: {files}", create, command)

    async def migrate(
        self, connection: asyncpg.Connection, is_outage: Callable[[Exception], bool]
    ) -> None:
        more = True
        while more:
            try:
                async with connection.transaction(isolation="read_committed"):
                    more = await self._advance(connection)
            except asyncpg.InsufficientPrivilegeError as error:
                raise SetupError(
                    f"not permitted to create the {self._resource}: {explain(error)}. Run "
                    "`streamapp provision` with the database owner's login in postgres.url, "
                    f"then {self._grants()}"
                ) from None
            except asyncpg.PostgresError as error:
                if connection.is_closed() or is_outage(error):
                    raise
                place = "".join(getattr(error, "__notes__", ()))
                raise SetupError(
                    f"migrating the {self._resource} failed{place} and was rolled back: "
                    f"{explain(error)}. Correct the file or the database, and start again"
                ) from None

    async def _advance(self, connection: asyncpg.Connection) -> bool:
        """Apply the next file, or all of them if a table has vanished. False if none was due."""
        await connection.execute(f"{lease(LEASE_SECONDS)}; {_LOCK}", timeout=MIGRATION_SECONDS)
        if not await connection.fetchval(_HAS_RECORD):
            await connection.execute(_CREATE_RECORD)
        (progress,) = await _applied(connection, [self.owner])
        due = self._pending(progress)[:1]
        if progress.vanished:
            await connection.execute(_FORGET, *self.owner)
            due = self._migrations
        for version, file, sql in due:
            # A file may be slow to send its rows, which looks like a frozen reader. After it only
            # the idle timeout is short again, so the record is a text that needs no preparing.
            leased = f"{lease(MIGRATION_SECONDS)}; {sql}\n;{lease(LEASE_SECONDS)}"
            try:
                await connection.execute(leased, timeout=MIGRATION_SECONDS)
            except asyncpg.PostgresError as error:
                error.add_note(f" in {file}")
                raise
            await connection.execute(_filled(_RECORD, *self.owner, version, file, self.tables))
        return bool(due)

    def _pending(self, progress: Applied) -> list[Migration]:
        return [
            migration
            for migration in self._migrations
            if migration.version not in progress.versions
        ]

    def _command(self, database: str, due: list[Migration], *, afresh: bool = False) -> str:
        """What `migrate` would do, for psql."""
        statements = [_LOCK, _CREATE_RECORD.replace("TABLE", "TABLE IF NOT EXISTS")]
        statements += [_filled(_FORGET, *self.owner)] if afresh else []
        for version, file, sql in due:
            statements += [sql, _filled(_RECORD, *self.owner, version, file, self.tables)]
        script = "".join(f"{statement.strip()}\n;\n" for statement in statements)
        database = shlex.quote(database)
        psql = f"psql --dbname={database} --set=ON_ERROR_STOP=1 --single-transaction --file=-"
        return f"{psql} <<'END_OF_MIGRATIONS'\n{script}END_OF_MIGRATIONS"

    def _grants(self) -> str:
        return (
            "grant the worker's role USAGE on the schemas, SELECT on streamapp.migrations, and "
            f"SELECT, INSERT, UPDATE and DELETE on {', '.join(self.tables) or 'its tables'}"
        )


def _filled(statement: str, *values: object) -> str:
    def literal(value: object) -> str:
        if isinstance(value, list):
            return f"ARRAY[{', '.join(map(literal, value))}]"
        text = str(value).replace("'", "''")
        # Only an escape string reads a backslash in one way, whatever a file has SET.
        return "E'{}'".format(text.replace("\\", "\\\\")) if "\\" in text else f"'{text}'"

    return re.sub(r"\$(\d)", lambda found: literal(values[int(found[1]) - 1]), statement)


def _read(folder: Path) -> list[Migration]:
    found: dict[int, Migration] = {}
    for path in sorted(folder.glob("[!.]*.sql")):
        if not (name := _FILE_NAME.fullmatch(path.name)):
            raise SetupError(f"rename {path}: a migration is named like 0001_orders.sql")
        if (version := int(name[1])) in found:
            raise SetupError(f"{path} and {found[version].file} share a number: renumber one")
        try:
            found[version] = Migration(version, path.name, read_text(path))
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", "it is not UTF-8 text")
            raise SetupError(f"cannot read the migration {path}: {reason}") from None
    if not found:
        raise SetupError(f"{folder} holds no migration: add one such as 0001_orders.sql")
    return [found[version] for version in sorted(found)]
