"""Network alarms open a ticket, or join an overlapping maintenance ticket.

The names here are what a team needs to write a desk for its own ticket system.
"""

from agents.alarms.desks.protocol import Desk, Maintenance, Note, NotWritten, TicketState
from agents.alarms.errors import TicketError

__all__ = ["Desk", "Maintenance", "NotWritten", "Note", "TicketError", "TicketState"]
