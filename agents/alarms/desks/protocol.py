"""What the alarm pipeline asks of a ticket system."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from streamapp import Dependency


@dataclass(frozen=True)
class Note:
    """A new ticket or a comment. It is plain text: a desk escapes it for any markup."""

    marker: str
    """Lower-case letters, digits and hyphens. The same request must store it for `Desk.find`."""
    subject: str
    """One line of at most 200 bytes, which ends with the marker."""
    text: str


@dataclass(frozen=True)
class Maintenance:
    """An open ticket for planned work. Its times have a zone."""

    ticket: str
    start: datetime
    end: datetime | None
    """None if the work is open-ended."""
    services: Sequence[str] = ()
    equipment: Sequence[str] = ()


@dataclass(frozen=True)
class TicketState:
    """A ticket as it is now, which shows whose it is and what people have done with it."""

    status: Literal["open", "closed", "dismissed"]
    """Dismissed is merged into another ticket, rejected or deleted. Such a one is never changed."""
    marker: str | None = None
    """That of the note which opened it. None for any other ticket, such as one for maintenance."""
    priority: int | None = None
    """Higher is more urgent."""


class NotWritten(Exception):
    """A write certainly had no effect, so it may be sent again. ``error`` decides when."""

    def __init__(self, error: Exception) -> None:
        super().__init__(str(error))
        self.error = error


class Desk(Dependency, ABC):
    """A ticket system. Tickets are named by the reference that the dashboard shows.

    A desk never repeats a write by itself. An error from `create` or `comment` means that the
    write may have happened, unless it is `NotWritten`, or `Http`'s for a 4xx or no connection.

    The methods that are not abstract are optional. Those that change a ticket may be called twice.
    """

    name = "desk"
    idempotent = False
    """True if a write with a marker that is in use changes nothing, and returns its ticket."""
    priorities: Mapping[str, int] = {}
    """The priority for each severity, in any case, unless the settings have their own."""

    @abstractmethod
    async def find(self, marker: str) -> str | None:
        """The ticket that has this marker, itself or in a comment, even if closed or merged."""

    @abstractmethod
    async def maintenance(self, start: datetime, end: datetime) -> Sequence[Maintenance]:
        """All open maintenance whose window touches this period. Returning more does no harm."""

    @abstractmethod
    async def create(self, note: Note) -> str:
        """Open a ticket, and return its reference."""

    @abstractmethod
    async def comment(self, ticket: str, note: Note) -> str:
        """Add a comment, and return the reference of the ticket that has it."""

    async def describe(self, ticket: str) -> str | None:
        """One line about a ticket, for ``streamapp trace``."""
        return None

    async def ticket_state(self, ticket: str) -> TicketState | None:
        """None if there is no such ticket. It is read before each of the changes below."""
        raise NotImplementedError

    async def resolve(self, ticket: str) -> None:
        """Close an open ticket, for ``on_clear = "resolve"``."""
        raise NotImplementedError

    async def reopen(self, ticket: str) -> None:
        """Open a closed ticket, for ``on_refire = "reopen"``."""
        raise NotImplementedError

    async def prioritise(self, ticket: str, priority: int) -> None:
        """Set the priority that `ticket_state` shows, for ``on_escalate = "priority"``."""
        raise NotImplementedError


def offers(desk: Desk, method: str) -> bool:
    """Whether the desk has one of the optional methods."""
    own = getattr(desk, method)
    return callable(own) and getattr(own, "__func__", None) is not getattr(Desk, method)
