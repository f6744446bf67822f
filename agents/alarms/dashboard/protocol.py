"""What the alarm pipeline asks of the dashboard's database."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from agents.alarms.settings import DashboardSettings
from streamapp import Dependency, Finding


@dataclass(frozen=True)
class DashboardAlarm:
    id: str
    ticket: str
    """Empty if the alarm has none."""


class Dashboard(Dependency, ABC):
    """The database whose alarm table holds each alarm's ticket reference."""

    name = "dashboard"

    @abstractmethod
    async def row(self, alarm_id: str) -> DashboardAlarm | None: ...

    @abstractmethod
    async def link(self, alarm_id: str, ticket: str) -> bool:
        """Set the alarm's ticket unless it has one, and say whether that was done."""


class Table:
    """The table's names as one dialect quotes them, and what a survey can find amiss with it."""

    def __init__(
        self, settings: DashboardSettings, quoted: Callable[[str], str], *schema: str
    ) -> None:
        """``schema`` goes before a name that has none."""
        self._settings = settings
        self.name = ".".join(map(quoted, [*schema, *settings.table.split(".", 1)][-2:]))
        self.id, self.ticket = quoted(settings.id_column), quoted(settings.ticket_column)
        self.columns = {"id_column": self.id, "ticket_column": self.ticket}
        self.resource = f"table {settings.table}"
        columns = f"{self.id} bigint PRIMARY KEY, {self.ticket} text"
        self.definition = f"CREATE TABLE IF NOT EXISTS {self.name} ({columns})"
        self.grant = (
            f"GRANT SELECT ({self.id}, {self.ticket}), UPDATE ({self.ticket}) ON {self.name}"
        )

    def missing(self, create: Callable[[], Awaitable[None]]) -> Finding:
        if self._settings.create:
            return Finding(self.resource, "missing", self.definition, create)
        remedy = (
            "correct pipelines.alarms.dashboard.table, set dashboard.create = true there "
            f"for a trial, or run: {self.definition}"
        )
        return Finding(self.resource, "missing", remedy)

    def lacks_column(self, key: str) -> Finding:
        column = self.columns[key]
        remedy = (
            f"it has no column {column}: correct pipelines.alarms.dashboard.{key}, "
            f"or run: ALTER TABLE {self.name} ADD COLUMN {column} text"
        )
        return Finding(self.resource, "wrong", remedy)
