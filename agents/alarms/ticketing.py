"""Gives an alarm its ticket, or its comment on a maintenance ticket, and tells the dashboard."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass

from agents.alarms.dashboard import Dashboard, DashboardAlarm
from agents.alarms.desks.protocol import Desk, Note
from agents.alarms.errors import TicketError
from agents.alarms.intents import Intents
from agents.alarms.maintenance import best_match
from agents.alarms.reading import Alarm
from agents.alarms.settings import Settings
from agents.alarms.templates import Templates
from agents.alarms.writing import Draft, Writer
from streamapp import Message, TransientError

log = logging.getLogger(__name__)


@dataclass
class Ticketing:
    """The whole of the work, unless the settings follow an alarm's life or group alarms."""

    settings: Settings
    dashboard: Dashboard
    intents: Intents
    desk: Desk
    templates: Templates

    async def handle(self, message: Message[Alarm]) -> str:
        """Return the ticket reference that the alarm has in the end."""
        row = await self.row(message)
        if row.ticket:
            log.info("Alarm %s already has ticket %s", row.id, row.ticket)
            return row.ticket
        return await self.link(row, await self.open(message, row))

    async def restore(self, messages: Sequence[Message[Alarm]]) -> int:
        restored = 0
        for message in messages:
            row = await self.dashboard.row(message.value.id)
            if row and not row.ticket and message.result:
                restored += await self.dashboard.link(row.id, message.result)
        return restored

    async def row(self, message: Message[Alarm]) -> DashboardAlarm:
        """Its spelling of the id counts, so "007" and 7 are one alarm where the table says so."""
        if (row := await self.dashboard.row(message.value.id)) is None:
            raise self._missing(message)
        return row

    async def open(
        self, message: Message[Alarm], row: DashboardAlarm, marker: str | None = None
    ) -> str:
        """The ticket with this marker, by default the alarm's first. It is written if need be."""
        intent = await self.intents.read(row.id, marker)
        draft = _FirstNote(self, message, row.id)
        return await Writer(self.intents, self.desk).write(message, intent, draft)

    async def link(self, row: DashboardAlarm, ticket: str) -> str:
        """Return the reference that the row has in the end."""
        if await self.dashboard.link(row.id, ticket):
            return ticket
        now = await self.dashboard.row(row.id)
        if not now or now.ticket != ticket:
            fate = f"given ticket {now.ticket}" if now else "deleted"
            log.warning("Alarm %s was %s meanwhile: check ticket %s", row.id, fate, ticket)
        return now.ticket if now and now.ticket else ticket

    def _missing(self, message: Message[Alarm]) -> Exception:
        dashboard = self.settings.dashboard
        absent = f"alarm {message.value.id} is not in {dashboard.table}"
        remaining = message.received + dashboard.grace - time.time()
        retries = self.settings.attempts - message.attempt
        if not dashboard.grace or remaining <= 0 or retries < 1:
            return TicketError(
                f"{absent}. Redrive it once the row exists; if the database lags its messages, "
                "raise pipelines.alarms.dashboard.grace"
            )
        # Look again at growing intervals that fill the grace period, and keep one retry spare.
        wait = remaining * 0.25 ** max(retries - 2, 0)
        return TransientError(f"{absent} yet", retry_after=wait)


@dataclass
class _FirstNote(Draft):
    ticketing: Ticketing
    message: Message[Alarm]
    alarm_id: str

    async def compose(self, marker: str) -> tuple[str | None, Note]:
        ticketing, alarm = self.ticketing, self.message.value
        margin = ticketing.settings.maintenance_margin
        work = await best_match(ticketing.desk, alarm, self.message.received_at, margin)
        return work, ticketing.templates.note(alarm, marker, "comment" if work else "text")

    async def forestalled(self) -> str | None:
        return (await self.ticketing.row(self.message)).ticket

    def written(self, ticket: str, *, comment: bool) -> None:
        done = "Updated maintenance" if comment else "Created"
        log.info("%s ticket %s for alarm %s", done, ticket, self.alarm_id)

    @property
    def remedy(self) -> str:
        dashboard = self.ticketing.settings.dashboard
        entering = (
            f"If it is there, enter its number in the alarm's {dashboard.ticket_column}."
            if dashboard.enabled
            else "If it is there, see to it that the desk's account can find it."
        )
        return (
            f"{entering} Then redrive: that searches again and, if the alarm still has no ticket, "
            "permits one more write"
        )
