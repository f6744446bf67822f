"""Does what a ticket is owed, and leaves to people what they have taken in hand."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from agents.alarms.desks.protocol import Desk, Note, TicketState
from agents.alarms.intents import Intents
from agents.alarms.life.state import MAX_OWED, Dial, Incident, Task, Value
from agents.alarms.life.store import Store
from agents.alarms.settings import Settings
from agents.alarms.writing import Draft, Writer
from streamapp import Message

log = logging.getLogger(__name__)

# Only an open ticket is given a priority, and an unclear comment needs a person.
_ORDER = "status", "priority", "comment"


@dataclass
class Telling:
    settings: Settings
    store: Store
    intents: Intents
    desk: Desk

    async def tell(self, message: Message, alarm_id: str, incident: Incident) -> None:
        """Do this message's tasks."""
        marker, ticket = incident.marker, incident.ticket
        assert ticket
        tasks = [task for task in incident.course.owed if task.origin == message.origin]
        for task in sorted(tasks, key=lambda task: _ORDER.index(task.kind)):
            if task.note is None:
                await _Steering(self, task, marker, ticket).run()
            elif task in (await self.store.incident(marker)).course.owed:
                intent = await self.intents.read(alarm_id, task.note.marker)
                draft = _Comment(ticket, task.note, alarm_id)
                await Writer(self.intents, self.desk).write(message, intent, draft)
            await self.store.update(marker, partial(_cross_off, task))


def _cross_off(task: Task, incident: Incident) -> None:
    with suppress(ValueError):
        incident.course.owed.remove(task)


@dataclass
class _Comment(Draft):
    ticket: str
    note: Note
    alarm_id: str

    async def compose(self, marker: str) -> tuple[str, Note]:
        return self.ticket, self.note

    def written(self, ticket: str, *, comment: bool) -> None:
        event = self.note.subject.partition(":")[0].lower()
        log.info("Commented on ticket %s for alarm %s: %s", ticket, self.alarm_id, event)

    @property
    def remedy(self) -> str:
        return (
            "If it is there, discard this dead letter. Otherwise redrive: that searches again, "
            "and permits one more write"
        )


class _Steering:
    """Brings a ticket's status or priority into line with its `Dial`.

    A group's other alarms may turn the dial meanwhile, so it goes on until nothing is left to do.
    """

    def __init__(self, telling: Telling, task: Task, marker: str, ticket: str) -> None:
        self._settings, self._store, self._desk = telling.settings, telling.store, telling.desk
        self._kind, self._origin = task.kind, task.origin
        self._marker, self._ticket = marker, ticket
        self._expected: set[Value] = set()

    async def run(self) -> None:
        while True:
            self._expected |= self._dial(await self._store.incident(self._marker)).expected
            state = await self._desk.ticket_state(self._ticket)
            if state is None:
                return self._leave("the desk does not show it", logging.WARNING)
            if state.status == "dismissed":
                return self._leave("it was merged or rejected")
            if state.marker != self._marker:
                return self._leave("it was not opened for this alarm")
            change, overruled = await self._store.update(self._marker, partial(self._plan, state))
            if overruled:
                return self._leave("a person has changed it")
            if change is None:
                return None
            await self._make(change)
            if await self._store.update(self._marker, partial(self._settle, change)):
                return None

    def _plan(self, state: TicketState, incident: Incident) -> tuple[Value | None, bool]:
        """The change to make, noted before it is made; and whether a person stands in its way."""
        dial = self._dial(incident)
        now = state.status if self._kind == "status" else state.priority
        expected = self._expected | dial.expected
        dial.manual = dial.manual or bool(expected and now not in expected)
        if not dial.manual:
            dial.left = now
        dial.pending.pop(self._origin, None)
        if dial.wanted is None or not self._differs(state, dial.wanted):
            return None, False
        if dial.manual and not self._may_reopen(incident):
            return None, True
        dial.pending = dict([*dial.pending.items(), (self._origin, dial.wanted)][-MAX_OWED:])
        return dial.wanted, False

    def _differs(self, state: TicketState, wanted: Value) -> bool:
        if isinstance(wanted, str):
            return state.status != wanted
        return state.status == "open" and (state.priority is None or state.priority < wanted)

    def _may_reopen(self, incident: Incident) -> bool:
        """Where only people close tickets, `reopen` is about theirs. Their second close stands."""
        course = incident.course
        if self._kind != "status" or self._settings.on_clear == "resolve":
            return False
        if course.status.wanted == "open":
            course.reopened_by = course.reopened_by or self._origin
        return course.status.wanted == "open" and course.reopened_by == self._origin

    async def _make(self, change: Value) -> None:
        if isinstance(change, int):
            await self._desk.prioritise(self._ticket, change)
            log.info("Raised the priority of ticket %s to %d", self._ticket, change)
        elif change == "closed":
            await self._desk.resolve(self._ticket)
            log.info("Resolved ticket %s", self._ticket)
        else:
            await self._desk.reopen(self._ticket)
            log.info("Reopened ticket %s", self._ticket)

    def _settle(self, change: Value, incident: Incident) -> bool:
        """Whether that is still what is wanted."""
        dial = self._dial(incident)
        self._expected |= dial.expected
        dial.left = change
        dial.pending.pop(self._origin, None)
        return dial.wanted in (change, None)

    def _dial(self, incident: Incident) -> Dial:
        return incident.course.status if self._kind == "status" else incident.course.priority

    def _leave(self, reason: str, level: int = logging.INFO) -> None:
        log.log(level, "Left the %s of ticket %s as it is: %s", self._kind, self._ticket, reason)
