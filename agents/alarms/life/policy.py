"""Decides what a message means for its incident's ticket. It does no I/O."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta

from agents.alarms.life.state import AlarmState, Incident, Task
from agents.alarms.reading import Alarm
from agents.alarms.settings import Settings
from agents.alarms.templates import Templates
from streamapp import Message

MAX_TURNS = 6
"""The clear or refire from which an incident counts as flapping."""
STEADY = timedelta(hours=24)
"""Without either for this long, it starts to count afresh."""
NAMED_ALARMS = 10
"""A group's ticket hears of each of its first alarms, and then of the 100th, the 1,000th..."""

_FLAPPING = (
    "This keeps clearing and firing again. The ticket hears of neither, and its status is left to "
    "you, until it has been steady for 24 hours."
)


@dataclass
class Policy:
    settings: Settings
    priorities: Mapping[str, int]
    """By severity, in lower case."""
    templates: Templates
    marker: Callable[..., str]

    def ends_occurrence(self, state: AlarmState, message: Message[Alarm]) -> bool:
        """Whether the alarm had been quiet for so long before this firing that it starts over."""
        alarm, anew = message.value, state.begins_anew(message.value)
        # A new init_time shows that there was a clear, even if it never arrived.
        if self.settings.dashboard.enabled or alarm.cleared or (state.firing and not anew):
            return False
        began = alarm.init_time if anew and alarm.init_time else message.received_at
        return (began - state.last_active).total_seconds() > self.settings.reopen_within


@dataclass
class Event:
    """One message, applied to its incident after the alarm's state has heard it."""

    policy: Policy
    message: Message[Alarm]
    state: AlarmState
    incident: Incident
    actions: Mapping[str, str]
    """The `on_` keys that were on when the alarm's newest message was received."""
    silent: bool
    """It is being restored, so the ticket has heard of it."""

    def apply(self, *, others_firing: bool) -> None:
        state, course = self.state, self.incident.course
        joins = state.incident != self.incident.marker
        turns = course.firing != (state.firing or others_firing)
        if joins:
            state.incident = self.incident.marker
            course.alarms += 1
        if not self.message.value.cleared:
            if joins and self.incident.group_key and course.alarms > 1:
                self._join(wakes=turns and not course.flapping)
            self._rise()
        if turns:
            self._turn(joins=joins)

    def _join(self, *, wakes: bool) -> None:
        count = self.incident.course.alarms
        if wakes or count <= NAMED_ALARMS or str(count).rstrip("0") == "1":
            preface = f"This ticket now has {count:,} alarms."
            if count >= NAMED_ALARMS:
                preface += f" After the first {NAMED_ALARMS}, not each of them gets a comment."
            self._comment("joined", "Joined:", (), preface)

    def _rise(self) -> None:
        course, rank = self.incident.course, self.message.value.rank
        severities = [severity.casefold() for severity in self.policy.settings.severities]
        peak = severities.index(course.peak) if course.peak in severities else None
        if rank is None or (peak is not None and rank <= peak):
            return
        course.peak = severities[rank]
        action = self.actions.get("on_escalate")
        if action == "priority" and (peak is not None or not self.incident.ticket):
            # Also for a new ticket, and with no priority to set: that notes the one it starts with.
            course.priority.wanted = self.policy.priorities.get(course.peak, course.priority.wanted)
            self._owe(Task("priority", self.message.origin if self.incident.ticket else ""))
            if self.silent and course.priority.wanted is not None:
                course.priority.pending[self.message.origin] = course.priority.wanted
        if action and peak is not None:
            self._comment("escalated", "Escalated:", (course.peak,))

    def _turn(self, *, joins: bool) -> None:
        """The last of the incident's alarms has cleared, or the first fires again."""
        course, at = self.incident.course, self.state.received
        course.firing = not course.firing
        course.owed = [task for task in course.owed if not task.passing]
        if at - course.turned > STEADY:
            course.turns, course.flapping, course.reopened_by = 0, False, None
        course.turned, course.turns = max(at, course.turned), course.turns + 1
        if course.flapping:
            return
        on_clear, on_refire = self.actions.get("on_clear"), self.actions.get("on_refire")
        event = self.state.init_time, self.state.turns
        if not course.firing:
            self._want("closed" if on_clear == "resolve" else None)
            if on_clear:
                count = course.alarms
                preface = f"All {count:,} alarms of this ticket have cleared." * (count > 1)
                self._comment("cleared", "Cleared:", event, preface, passing=True)
            return
        # An alarm that is new to the ticket must not vanish into one that was resolved.
        reopens = on_refire == "reopen" or (joins and on_clear == "resolve")
        self._want("open" if reopens else None)
        course.flapping = course.turns >= MAX_TURNS
        if course.flapping and (on_clear or on_refire):
            self._comment("refired", "Flapping:", event, _FLAPPING)
        elif on_refire and not joins:
            self._comment("refired", "Fired again:", event, passing=True)

    def _want(self, status: str | None) -> None:
        dial = self.incident.course.status
        dial.wanted = status
        if status and self.silent:
            dial.left = status
        elif status:
            self._owe(Task("status", self._doer))

    def _comment(
        self,
        template: str,
        heading: str,
        event: tuple[object, ...],
        preface: str = "",
        *,
        passing: bool = False,
    ) -> None:
        """Its marker names the event, not the message, so a restored database finds it again."""
        if not self.silent:
            policy, alarm = self.policy, self.message.value
            marker = policy.marker(self.state.alarm_id, self.incident.marker, template, *event)
            note = policy.templates.note(alarm, marker, template, heading=heading, preface=preface)
            self._owe(Task("comment", self._doer, note, passing))

    def _owe(self, task: Task) -> None:
        if not self.silent:
            self.incident.owe(task)

    @property
    def _doer(self) -> str:
        """A clear opens no ticket, so without one it leaves its tasks to the message that does."""
        waits = self.message.value.cleared and not self.incident.ticket
        return "" if waits else self.message.origin
