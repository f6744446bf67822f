"""The handler and the restore step, where the settings follow an alarm's life or group alarms."""

import asyncio
import json
import logging
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from hashlib import blake2b

from agents.alarms.dashboard import DashboardAlarm
from agents.alarms.life.ledger import Entry, Ledger, Recorded
from agents.alarms.life.policy import Event, Policy
from agents.alarms.life.state import AlarmState, Course, Incident
from agents.alarms.life.store import Standing, Store
from agents.alarms.life.switches import Switches
from agents.alarms.life.telling import Telling
from agents.alarms.reading import Alarm
from agents.alarms.ticketing import Ticketing
from streamapp import Message

log = logging.getLogger(__name__)

PATIENCE = 5.0
"""How long a group's other alarms leave it to the first to get the ticket."""
_POLL = 0.05


class Following:
    def __init__(self, ticketing: Ticketing, store: Store, switches: Switches) -> None:
        settings, desk, intents = ticketing.settings, ticketing.desk, ticketing.intents
        priorities = settings.priorities or desk.priorities if settings.actions else {}
        self._policy = Policy(
            settings,
            {severity.casefold(): priority for severity, priority in priorities.items()},
            ticketing.templates,
            intents.marker,
        )
        self._ledger = Ledger(store)
        self._telling = Telling(settings, store, intents, desk)
        self._ticketing, self._store, self._switches = ticketing, store, switches
        self._settings, self._dashboard, self._intents = settings, ticketing.dashboard, intents

    async def handle(self, message: Message[Alarm]) -> str | None:
        """Return the alarm's ticket. A clear for an alarm that has none returns None."""
        alarm = message.value
        row = await (self._row(alarm) if alarm.cleared else self._ticketing.row(message))

        # 1. Remember the message, together with what the ticket is owed for it.
        incident, _, joined = await self._record(message, row.id, row.ticket)
        if incident is None or (alarm.cleared and not incident.ticket):
            return None

        # 2. Get the ticket, and show it in the dashboard.
        if not incident.ticket:
            incident = await self._open(message, row, incident)
        assert incident.ticket
        ticket = row.ticket or incident.ticket
        if not (row.ticket or alarm.cleared):
            ticket = await self._ticketing.link(row, ticket)
        if joined and incident.course.founder != message.origin:
            log.info("Alarm %s joined ticket %s", row.id, ticket)

        # 3. Tell the ticket. After a failure, the retry finds nothing new in step 1 and goes on.
        await self._telling.tell(message, row.id, incident)
        return ticket

    async def restore(self, messages: Sequence[Message[Alarm]]) -> int:
        restored = 0
        for message in messages:
            linked = self._settings.dashboard.enabled and await self._ticketing.restore([message])
            row = await self._row(message.value)
            ticket = row.ticket or message.result or ""
            recorded = await self._record(message, row.id, ticket, silent=True)
            restored += bool(linked or recorded.changed)
        return restored

    async def _row(self, alarm: Alarm) -> DashboardAlarm:
        """A dashboard may drop an alarm as soon as it clears."""
        return await self._dashboard.row(alarm.id) or DashboardAlarm(alarm.id, "")

    async def _record(
        self, message: Message[Alarm], alarm_id: str, ticket: str, *, silent: bool = False
    ) -> Recorded:
        """The alarm's incident, and whether anything was new. It is known to have ``ticket``."""
        while not (recorded := await self._try_record(message, alarm_id, ticket, silent=silent)):
            pass
        return recorded

    async def _try_record(
        self, message: Message[Alarm], alarm_id: str, ticket: str, *, silent: bool
    ) -> Recorded | None:
        began, reach = _began(message), timedelta(seconds=self._settings.group.window)
        standing = await self._store.standing(
            self._intents.marker(alarm_id),
            alarm_id,
            self._group_key(message.value),
            (began - reach, began + reach),
        )
        state = standing.state
        news, was_firing = state.precedes(message), state.firing
        chosen = await self._choose(message, standing, ticket, news=news)
        if news:
            state.hear(message)
        if chosen is None:
            return Recorded(None, news) if not news or await self._store.save([state]) else None
        member = state.incident == chosen.marker
        actions = await self._switches.actions(state.received)

        def apply(alarm: AlarmState, incident: Incident, others_firing: bool) -> bool:
            if gives := bool(ticket and not incident.ticket):
                incident.give(ticket, message.origin)
            if applies := news or not member:
                event = Event(self._policy, message, alarm, incident, actions, silent)
                event.apply(others_firing=others_firing)
            return gives or applies

        return await self._ledger.enter(chosen, Entry(state, member and was_firing, apply))

    async def _choose(
        self, message: Message[Alarm], standing: Standing, ticket: str, *, news: bool
    ) -> Incident | None:
        """The incident that the message is about, as it begins unless its marker is stored."""
        alarm, store, state = message.value, self._store, standing.state
        first, began = state.marker, _began(message)
        course = Course(founder=message.origin, founded=datetime.now(UTC))

        def incident(marker: str, key: str | None = None, number: int | None = None) -> Incident:
            return Incident(marker, 0, began, key, number, course=course)

        # An alarm stays with its incident, unless it starts over or was given another ticket.
        own = first
        if state.incident:
            if not news:
                return incident(state.incident)
            held = (await store.incident(state.incident)).ticket if ticket else None
            if ticket and held in (ticket, None):
                return incident(state.incident)
            if self._policy.ends_occurrence(state, message):
                turns = 0 if state.begins_anew(alarm) else state.turns + 1
                own = self._intents.marker(state.alarm_id, "began", began, turns)
            elif ticket:
                own = self._intents.marker(state.alarm_id, "given", ticket)
            else:
                return incident(state.incident)

        if ticket and (marker := await store.with_ticket(ticket)):
            return incident(marker)
        # Its first ticket may be from before there were incidents, or be on its way since then.
        if own == first and standing.ticketed:
            return incident(first)
        if alarm.cleared:
            return incident(own) if ticket else None
        # Only the restore step knows of a ticket that may be a group's.
        key = self._group_key(alarm)
        if not key or (ticket and (ticket != message.result or standing.group)):
            return incident(own)
        return incident(standing.group or self._group_marker(key, began), key, standing.next_group)

    async def _open(
        self, message: Message[Alarm], row: DashboardAlarm, incident: Incident
    ) -> Incident:
        marker, course = incident.marker, incident.course
        if incident.group_key and course.founder != message.origin:
            until = min(course.founded.timestamp(), time.time()) + PATIENCE
            while not incident.ticket and time.time() < until:
                await asyncio.sleep(_POLL)
                incident = await self._store.incident(marker)
        if incident.ticket:
            return incident
        async with self._store.turn(f"opening {marker}"):
            ticket = await self._lost_group(incident) or await self._ticketing.open(
                message, row, marker
            )

        def give(incident: Incident) -> Incident:
            incident.give(ticket, message.origin)
            return incident

        return await self._store.update(marker, give)

    async def _lost_group(self, incident: Incident) -> str | None:
        """The ticket of a group that a restored database forgot, and that began with another."""
        if not (key := incident.group_key):
            return None
        if (await self._intents.read("", incident.marker)).attempt:
            return None  # this was asked before the first claim

        async def forgotten(marker: str) -> str | None:
            stored, _ = await self._store.look_up(marker)
            return None if stored else await self._ticketing.desk.find(marker)

        markers = (self._group_marker(key, incident.began, shift) for shift in (-1, 1))
        earlier, later = await asyncio.gather(*map(forgotten, markers))
        return earlier or later

    def _group_key(self, alarm: Alarm) -> str | None:
        if not alarm.group:
            return None
        name = json.dumps([self._intents.installation, self._settings.group.by, alarm.group])
        return blake2b(name.encode(), digest_size=16).hexdigest()

    def _group_marker(self, key: str, began: datetime, shift: int = 0) -> str:
        """A key's groups begin more than a window apart, so the window's number names one."""
        window = self._settings.group.window
        return self._intents.marker("group", key, window, int(began.timestamp() // window) + shift)


def _began(message: Message[Alarm]) -> datetime:
    return message.value.init_time or message.received_at
