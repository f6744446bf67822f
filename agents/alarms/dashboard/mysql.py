"""A dashboard in MariaDB or MySQL."""

import re

from agents.alarms.dashboard.mysql_client import Client, Denied, Missing
from agents.alarms.dashboard.protocol import Dashboard, DashboardAlarm, Table
from agents.alarms.settings import DashboardSettings
from streamapp import DependencyDown, Finding, PermanentError, SetupError, Unavailable

_NUMERIC = re.compile(r"(?:tiny|small|medium|big)?int|decimal|double|float")
_INTEGER = re.compile(r"[+-]?[0-9]+")


class MySqlDashboard(Dashboard):
    def __init__(self, settings: DashboardSettings, url: str) -> None:
        self._client = Client(url, self.name)
        # With its database, so that a remedy works in any administrator's session.
        self._table = Table(settings, _quoted, self._client.database)
        self._types: dict[str, str] = {}

    async def row(self, alarm_id: str) -> DashboardAlarm | None:
        table = self._table
        try:
            found = await self._client.run(
                f"SELECT CAST({table.id} AS CHAR), {self._reference} FROM {table.name} "
                f"WHERE {await self._is(alarm_id)} LIMIT 1"
            )
        except PermanentError:  # the column cannot hold such an id
            return None
        return DashboardAlarm(*found.rows[0]) if found.rows else None

    async def link(self, alarm_id: str, ticket: str) -> bool:
        return bool((await self._client.run(self._update(await self._is(alarm_id), ticket))).count)

    async def check(self) -> None:
        [finding] = await self.survey()
        if finding.state != "ok":
            raise DependencyDown(self.name, f"{finding.resource}: {finding.detail}")

    async def survey(self) -> list[Finding]:
        table, look = self._table, self._client.look
        [(account, read_only)] = (await look("SELECT CURRENT_USER(), @@global.read_only")).rows
        # An administrator's account could write all the same, and a replica would then diverge.
        if read_only not in (0, "OFF"):
            raise Unavailable(self.name, "the database is read-only")
        grant = f"{table.grant} TO {'@'.join(map(_quoted, account.rsplit('@', 1)))}"
        try:
            await self._read_types()
            for key, column in table.columns.items():
                try:
                    await look(f"SELECT {column} FROM {table.name} LIMIT 0")
                except Missing:
                    return [table.lacks_column(key)]
            # It meets the rights and table locks that `link` does, but no row and no binary log.
            await look(self._update("FALSE", "0"))
        except Missing:
            return [table.missing(self._create)]
        except Denied as error:
            # The server answers alike for what is missing and what the account may not see.
            remedy = f"{error.reason}. If the names in pipelines.alarms.dashboard are right, run: "
            return [Finding(table.resource, "wrong", remedy + grant)]
        return [Finding(table.resource, "ok")]

    async def close(self) -> None:
        await self._client.close()

    @property
    def _reference(self) -> str:
        return f"TRIM(COALESCE(CAST({self._table.ticket} AS CHAR), ''))"

    def _update(self, condition: str, ticket: str) -> str:
        table = self._table
        return (
            f"UPDATE {table.name} SET {table.ticket} = {self._client.literal(ticket)} "
            f"WHERE {condition} AND {self._reference} = ''"
        )

    async def _is(self, alarm_id: str) -> str:
        """Compared with a number, text is cut to its first digits: '7-b' would be alarm 7."""
        column = self._table.id
        if column.lower() not in self._types:
            await self._read_types()
        if not _NUMERIC.match(self._types.get(column.lower(), "")):
            return f"{column} = {self._client.literal(alarm_id)}"
        return f"{column} = {int(alarm_id)}" if _INTEGER.fullmatch(alarm_id) else "FALSE"

    async def _read_types(self) -> None:
        """Of the columns that the account may see. Their names ignore case."""
        columns = await self._client.look(f"SHOW COLUMNS FROM {self._table.name}")
        self._types = {_quoted(name).lower(): _text(kind) for name, kind, *_ in columns.rows}

    async def _create(self) -> None:
        try:
            await self._client.run(self._table.definition)
        except (Denied, Missing) as error:
            remedy = f"have an administrator run {self._table.definition}"
            raise SetupError(f"{error.reason}: {remedy}") from None


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _text(value: str | bytes) -> str:
    """MySQL 8 gives a column's type as bytes."""
    return value if isinstance(value, str) else value.decode()
