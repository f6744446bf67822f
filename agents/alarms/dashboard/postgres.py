"""A dashboard in PostgreSQL."""

import asyncpg

from agents.alarms.dashboard.protocol import Dashboard, DashboardAlarm, Table
from agents.alarms.settings import DashboardSettings
from streamapp import Finding, PermanentError, Postgres, SetupError

_COLUMNS = """
    SELECT attname::text, format_type(atttypid, -1),
           has_column_privilege(attrelid, attnum, 'SELECT'),
           has_column_privilege(attrelid, attnum, 'UPDATE')
    FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
"""


class PostgresDashboard(Postgres, Dashboard):
    def __init__(self, settings: DashboardSettings) -> None:
        super().__init__(settings.url, name=Dashboard.name)
        self._table = Table(settings, _quoted)
        self._types: dict[str, str] = {}

    async def row(self, alarm_id: str) -> DashboardAlarm | None:
        table = self._table
        try:
            found = await self.fetchrow(
                f"SELECT {table.id}::text, btrim(coalesce({table.ticket}::text, '')) "
                f"FROM {table.name} WHERE {await self._equals(table.id, '$1')}",
                alarm_id,
            )
        except PermanentError:  # the column cannot hold such an id
            return None
        return DashboardAlarm(*found) if found else None

    async def link(self, alarm_id: str, ticket: str) -> bool:
        table = self._table
        status = await self.execute(
            f"UPDATE {table.name} SET {await self._equals(table.ticket, '$2')} "
            f"WHERE {await self._equals(table.id, '$1')} "
            f"AND btrim(coalesce({table.ticket}::text, '')) = ''",
            alarm_id,
            ticket,
        )
        return status != "UPDATE 0"

    async def survey(self) -> list[Finding]:
        await super().survey()
        table = self._table
        try:
            columns = await self._columns()
        except asyncpg.InsufficientPrivilegeError as error:
            remedy = f"{error.message}: grant this role USAGE on it"
            return [Finding(table.resource, "wrong", remedy)]
        if not columns:
            return [table.missing(self._create)]
        for key, column in table.columns.items():
            if column not in columns:
                return [table.lacks_column(key)]
        if not (columns[table.id][2] and columns[table.ticket][2] and columns[table.ticket][3]):
            return [
                Finding(table.resource, "wrong", f"this role lacks rights: {table.grant} to it")
            ]
        return [Finding(table.resource, "ok")]

    def _own_tables(self) -> list[str]:
        return [self._table.name]

    async def _create(self) -> None:
        table = self._table
        try:
            # IF NOT EXISTS alone still fails when two workers start together.
            async with self._exclusive_transaction(table.name) as connection:
                await connection.execute(table.definition)
        except asyncpg.PostgresError as error:
            remedy = f"have an administrator run {table.definition}"
            raise SetupError(f"{error.message}: {remedy}") from None

    async def _columns(self) -> dict[str, asyncpg.Record]:
        async with self._catalogue() as connection:
            rows = await connection.fetch(_COLUMNS, self._table.name)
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
