"""What the alarm pipeline asks of a ticket system."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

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


class NotWritten(Exception):
    """A write certainly had no effect, so it may be sent again. ``error`` decides when."""

    def __init__(self, error: Exception) -> None:
        super().__init__(str(error))
        self.error = error


class Desk(Dependency, ABC):
    """A ticket system. Tickets are named by the reference that the dashboard shows.

    A desk never repeats a write by itself. Any error from a write other than `NotWritten`
    means that the write may have happened.
    """

    name = "desk"
    idempotent = False
    """True if a write with a marker that is in use changes nothing, and returns its ticket."""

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
