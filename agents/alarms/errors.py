"""The two ways in which an alarm comes to need a person."""

from streamapp import PermanentError, TransientError


class TicketError(PermanentError):
    """The alarm cannot get a ticket, and trying again will not change that."""


class UnclearOutcome(TransientError):
    """A ticket or comment may have been written. Retries only search for it."""
