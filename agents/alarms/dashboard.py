"""The dashboard's table of alarms. It is the user's: only an empty ticket_ref is ever written."""

from dataclasses import dataclass

import asyncpg

from agents.alarms.settings import DashboardSettings
from streamapp import Finding, PermanentError, Postgres, SetupError

_COLUMNS = """
    SELECT attname::text, format_type(atttypid, -1),
           has_column_privilege(attrelid, attnum, 'SELECT'),
           has_column_privilege(attrelid, attnum, 'UPDATE')
    FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
"""


@dataclass(frozen=True)
class DashboardAlarm:
    id: str
    ticket: str
    """Empty if the alarm has none."""


class Dashboard(Postgres):
    """The database whose alarm table holds each alarm's ticket reference."""

    def __init__(self, settings: DashboardSettings) -> None:
        super().__init__(settings.url, name="dashboard")
        self._names = settings
        self._table = ".".join(map(_quoted, settings.table.split(".", 1)))
        self._id, self._ticket = _quoted(settings.id_column), _quoted(settings.ticket_column)
        self._types: dict[str, str] = {}

    async def row(self, alarm_id: str) -> DashboardAlarm | None:
        try:
            found = await self.fetchrow(
                f"SELECT {self._id}::text, btrim(coalesce({self._ticket}::text, '')) "
                f"FROM {self._table} WHERE {await self._equals(self._id, '$1')}",
                alarm_id,
            )
        except PermanentError:  # the column cannot hold such an id
            return None
        return DashboardAlarm(*found) if found else None

    async def link(self, alarm_id: str, ticket: str) -> bool:
        """Set the alarm's ticket unless it has one, and say whether that was done."""
        status = await self.execute(
            f"UPDATE {self._table} SET {await self._equals(self._ticket, '$2')} "
            f"WHERE {await self._equals(self._id, '$1')} "
            f"AND btrim(coalesce({self._ticket}::text, '')) = ''",
            alarm_id,
            ticket,
        )
        return status != "UPDATE 0"

    async def survey(self) -> list[Finding]:
        await super().survey()
        resource = f"table {self._names.table}"
        try:
            columns = await self._columns()
        except asyncpg.InsufficientPrivilegeError as error:
            return [Finding(resource, "wrong", f"{error.message}: grant this role USAGE on it")]
        if not columns:
            remedy = (
                "correct pipelines.alarms.dashboard.table, set dashboard.create = true there "
                f"for a trial, or run: {self._definition}"
            )
            if self._names.create:
                return [Finding(resource, "missing", self._definition, self._create)]
            return [Finding(resource, "missing", remedy)]
        for key, column in (("id_column", self._id), ("ticket_column", self._ticket)):
            if column not in columns:
                remedy = (
                    f"it has no column {column}: correct pipelines.alarms.dashboard.{key}, "
                    f"or run: ALTER TABLE {self._table} ADD COLUMN {column} text"
                )
                return [Finding(resource, "wrong", remedy)]
        if not (columns[self._id][2] and columns[self._ticket][2] and columns[self._ticket][3]):
            remedy = (
                f"this role lacks rights: GRANT SELECT ({self._id}, {self._ticket}), "
                f"UPDATE ({self._ticket}) ON {self._table} to it"
            )
            return [Finding(resource, "wrong", remedy)]
        return [Finding(resource, "ok")]

    @property
    def _definition(self) -> str:
        columns = f"{self._id} bigint PRIMARY KEY, {self._ticket} text"
        return f"CREATE TABLE IF NOT EXISTS {self._table} ({columns})"

    async def _create(self) -> None:
        try:
            async with self.transaction() as connection:
                # IF NOT EXISTS alone still fails when two workers start together.
                await connection.execute("SELECT pg_advisory_xact_lock(hashtext($1))", self._table)
                await connection.execute(self._definition)
        except asyncpg.PostgresError as error:
            remedy = f"have an administrator run {self._definition}"
            raise SetupError(f"{error.message}: {remedy}") from None

    async def _columns(self) -> dict[str, asyncpg.Record]:
        async with self._catalogue() as connection:
            rows = await connection.fetch(_COLUMNS, self._table)
        columns = {_quoted(row[0]): row for row in rows}
        self._types = {name: row[1] for name, row in columns.items()}
        return columns

    async def _equals(self, column: str, parameter: str) -> str:
        """The cast goes on the value, since one on the column would forgo its index."""
        if column not in self._types:
            await self._columns()
        return f"{column} = {parameter}::text::{self._types.get(column, 'text')}"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
