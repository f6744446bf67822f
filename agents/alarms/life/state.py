"""What is remembered of each alarm and each ticket. The stored JSON only gains optional fields."""

from datetime import UTC, datetime
from typing import Literal, TypeAlias

from msgspec import Struct, field

from agents.alarms.desks.protocol import Note
from agents.alarms.reading import Alarm
from streamapp import Message

MAX_ORIGINS = 200
MAX_OWED = 50

_NEVER = datetime.fromtimestamp(0, UTC)

Value: TypeAlias = str | int


class AlarmState(Struct):
    """An alarm as its newest message left it."""

    marker: str
    version: int
    """0 until it is stored."""
    alarm_id: str
    incident: str | None = None
    firing: bool = False
    init_time: datetime | None = None
    received: datetime = _NEVER
    origins: list[str] = []
    """Of the messages received at that very time, which only their order tells apart."""
    last_active: datetime = _NEVER
    """When it cleared or, while it fires, was last heard of."""
    turns: int = 0
    """Its clears and refires with this ``init_time``."""

    def precedes(self, message: Message[Alarm]) -> bool:
        """False for a message that is late, or was heard before."""
        began, starts = message.value.init_time, message.value.starts
        if began and self.init_time and self.init_time not in (began, *starts):
            return began > self.init_time
        if message.received_at == self.received:
            return message.origin not in self.origins
        return message.received_at > self.received

    def begins_anew(self, alarm: Alarm) -> bool:
        return alarm.init_time is not None and alarm.init_time != self.init_time

    def hear(self, message: Message[Alarm]) -> None:
        alarm, received = message.value, message.received_at
        anew, turned = self.begins_anew(alarm), self.firing == alarm.cleared
        if not alarm.cleared:
            self.last_active = received
        elif anew or turned or not self.version:
            self.last_active = alarm.clear_time or received
        self.turns = 0 if anew else self.turns + turned
        earlier = self.origins[-MAX_ORIGINS:] if received == self.received else []
        self.origins, self.received = [*earlier, message.origin], received
        self.firing, self.init_time = not alarm.cleared, alarm.init_time or self.init_time


class Dial(Struct, omit_defaults=True):
    """A ticket's status or priority, which the pipeline sets until a person does."""

    wanted: Value | None = None
    left: Value | None = None
    """What the pipeline last set or saw."""
    pending: dict[str, Value] = {}
    """What each message, by its origin, may have set since."""
    manual: bool = False
    """A person has changed it."""

    @property
    def expected(self) -> set[Value]:
        """The values that are no person's doing. Empty if that is not known."""
        return set() if self.left is None else {self.left, *self.pending.values()}


class Task(Struct, frozen=True, omit_defaults=True):
    """Something that a ticket is owed: a comment, or that a `Dial` be brought into line."""

    kind: Literal["status", "priority", "comment"]
    origin: str
    """The message that does it, and fails if it fails. Empty for the one that gets the ticket."""
    note: Note | None = None
    passing: bool = False
    """The comment tells of a clear or a refire, so the next one makes it untrue."""


class Course(Struct):
    """What has happened to an incident."""

    v: int = 1
    founder: str = ""
    """The origin of the message that began it."""
    founded: datetime = _NEVER
    alarms: int = 0
    peak: str | None = None
    """The highest known severity so far."""
    firing: bool = True
    turns: int = 0
    """Clears and refires since it was last steady."""
    turned: datetime = _NEVER
    flapping: bool = False
    reopened_by: str | None = None
    """The origin of the message that reopened the ticket after a person had closed it."""
    status: Dial = field(default_factory=lambda: Dial(left="open"))
    priority: Dial = field(default_factory=Dial)
    owed: list[Task] = []


class Incident(Struct):
    """An occurrence of one alarm, or a group of alarms: what one ticket is about."""

    marker: str
    version: int
    """0 until it is stored."""
    began: datetime
    group_key: str | None = None
    group_number: int | None = None
    ticket: str | None = None
    course: Course = field(default_factory=Course)

    def owe(self, task: Task) -> None:
        """Only the tasks of dead letters pile up, and the oldest give way."""
        self.course.owed = [*self.course.owed[1 - MAX_OWED :], task]

    def give(self, ticket: str, origin: str) -> None:
        """The first ticket counts, and its bringer takes on the tasks that waited for one."""
        if not self.ticket:
            self.ticket = ticket
            self.course.owed = [
                Task(task.kind, task.origin or origin, task.note, task.passing)
                for task in self.course.owed
            ]
