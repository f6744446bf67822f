"""Says what became of an alarm, for ``streamapp trace``."""

from dataclasses import dataclass

from agents.alarms.desks.protocol import offers
from agents.alarms.life.state import Incident
from agents.alarms.life.store import Store
from agents.alarms.reading import Alarm
from agents.alarms.ticketing import Ticketing
from streamapp import Message


@dataclass
class Tracing:
    ticketing: Ticketing
    store: Store | None

    async def trace(self, message: Message[Alarm | None]) -> str | None:
        if (alarm := message.value) is None:
            return None
        ticketing, dashboard = self.ticketing, self.ticketing.settings.dashboard
        if (row := await ticketing.dashboard.row(alarm.id)) is None:
            return f"alarm {alarm.id} is not in {dashboard.table}"
        incident = await self._incident(row.id)
        intent = await ticketing.intents.read(row.id, incident.marker if incident else None)
        ticket = row.ticket
        if not dashboard.enabled:  # the message may be of an earlier occurrence
            ticket = message.result or (incident and incident.ticket) or ""
        if not ticket:
            lacks = dashboard.ticket_column if dashboard.enabled else "ticket"
            doubt = f"; {intent.marker} may have been written" if intent.state == "sending" else ""
            return f"alarm {row.id} has no {lacks}{doubt}"
        try:
            description = await ticketing.desk.describe(ticket)
            verb = await self._verb(ticket, intent.marker, intent.alarm_id, incident)
        except Exception as error:
            verb, description = "", f"the desk cannot show it: {error}"
        text = f"{verb} ticket {ticket}".lstrip()
        if incident and incident.ticket == ticket and incident.course.alarms > 1:
            text += f", which has {incident.course.alarms:,} alarms"
        return f"{text} ({description})" if description else text

    async def _incident(self, alarm_id: str) -> Incident | None:
        if not self.store:
            return None
        state, *_ = await self.store.standing(self.ticketing.intents.marker(alarm_id), alarm_id)
        return await self.store.incident(state.incident) if state.incident else None

    async def _verb(
        self, ticket: str, marker: str, alarm_id: str, incident: Incident | None
    ) -> str:
        """Opened or joined. Empty where that cannot be told."""
        desk = self.ticketing.desk
        if incident and incident.ticket != ticket:
            return ""
        grouped = incident and incident.group_key
        if grouped and (writer := await self.ticketing.intents.writer(marker)) != alarm_id:
            return "joined" if writer else ""
        state = await desk.ticket_state(ticket) if offers(desk, "ticket_state") else None
        if state and state.marker == marker:
            return "opened"
        return "joined" if state and state.status != "dismissed" else ""
