"""A minimal ticket system in PostgreSQL, so that a trial needs no account."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from agents.alarms.desks.protocol import Desk, Maintenance, Note, NotWritten, TicketState
from streamapp import Postgres, TransientError

_FIND = """
    SELECT id::text FROM desk_tickets WHERE marker = $1
    UNION ALL SELECT ticket_id::text FROM desk_comments WHERE marker = $1
"""
_MAINTENANCE = """
    SELECT id::text, greatest(starts, '1900-01-01Z'), nullif(ends, 'infinity'),
           array_remove(services, NULL), array_remove(equipment, NULL)
    FROM desk_tickets WHERE status = 'open' AND starts <= $2 AND (ends IS NULL OR ends >= $1)
"""
_CREATE = "INSERT INTO desk_tickets (marker, subject, body) VALUES ($1, $2, $3) RETURNING id"
_COMMENT = """
    INSERT INTO desk_comments (marker, subject, body, ticket_id)
    SELECT $1, $2, $3, id FROM desk_tickets WHERE id = $4 RETURNING ticket_id
"""
_DESCRIBE = "SELECT status || ': ' || subject FROM desk_tickets WHERE id::text = $1"
_STATE = "SELECT status, marker, priority FROM desk_tickets WHERE id = $1"
_SET_STATUS = "UPDATE desk_tickets SET status = $2 WHERE id = $1"
_SET_PRIORITY = "UPDATE desk_tickets SET priority = $2 WHERE id = $1"


class BuiltinDesk(Postgres, Desk):
    """A ticket system that is a few tables in PostgreSQL."""

    idempotent = True
    priorities: Mapping[str, int] = {"MINOR": 1, "MAJOR": 2, "HIGH": 3, "CRITICAL": 4}

    def __init__(self) -> None:
        super().__init__(migrations=Path(__file__).with_name("migrations"), name="desk")

    async def find(self, marker: str) -> str | None:
        ticket: str | None = await self.fetchval(_FIND, marker)
        return ticket

    async def maintenance(self, start: datetime, end: datetime) -> list[Maintenance]:
        return [Maintenance(*row) for row in await self.fetch(_MAINTENANCE, start, end)]

    async def create(self, note: Note) -> str:
        return await self._write(_CREATE, note)

    async def comment(self, ticket: str, note: Note) -> str:
        return await self._write(_COMMENT, note, _number(ticket))

    async def describe(self, ticket: str) -> str | None:
        description: str | None = await self.fetchval(_DESCRIBE, ticket)
        return description

    async def ticket_state(self, ticket: str) -> TicketState | None:
        row = await self.fetchrow(_STATE, _number(ticket))
        return TicketState(*row) if row else None

    async def resolve(self, ticket: str) -> None:
        await self.execute(_SET_STATUS, _number(ticket), "closed")

    async def reopen(self, ticket: str) -> None:
        await self.execute(_SET_STATUS, _number(ticket), "open")

    async def prioritise(self, ticket: str, priority: int) -> None:
        await self.execute(_SET_PRIORITY, _number(ticket), priority)

    async def _write(self, insert: str, note: Note, *more: object) -> str:
        # No index can make a marker unique across both tables.
        async with self._exclusive_transaction(note.marker) as connection:
            ticket = await connection.fetchval(_FIND, note.marker) or await connection.fetchval(
                insert, note.marker, note.subject, note.text, *more
            )
        if ticket is None:
            raise NotWritten(TransientError("the ticket no longer exists"))
        return str(ticket)


def _number(ticket: str) -> int | None:
    """A person may have entered anything as an alarm's ticket."""
    return int(ticket) if ticket.isdecimal() and len(ticket) < 19 else None
