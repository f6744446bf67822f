"""Writes a ticket or a comment, and never a second with the same marker.

No common ticket system takes an idempotency key, and an empty search does not prove that a write
failed. So each write is claimed first, and one that may have happened is repeated only on an
operator's word.
"""

import logging
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass

from agents.alarms.desks.protocol import Desk, Note, NotWritten
from agents.alarms.errors import UnclearOutcome
from agents.alarms.intents import Intent, Intents
from streamapp import DependencyDown, Http, Message, TransientError

log = logging.getLogger(__name__)

CLAIM_LIFETIME = 5.0
"""A worker that has stood still for longer since its claim may have been overtaken."""


class Draft(ABC):
    """Something to write. It is asked for its words only if they turn out to be needed."""

    @abstractmethod
    async def compose(self, marker: str) -> tuple[str | None, Note]:
        """The ticket to comment on, or None for a new one; and the note."""

    async def forestalled(self) -> str | None:
        """Asked at the last moment: the ticket that makes the write needless, if there is one."""
        return None

    @abstractmethod
    def written(self, ticket: str, *, comment: bool) -> None:
        """Log it."""

    @property
    @abstractmethod
    def remedy(self) -> str:
        """What an operator does on finding the marker of an unclear write, or not finding it."""


@dataclass
class Writer:
    intents: Intents
    desk: Desk

    async def write(self, message: Message, intent: Intent, draft: Draft) -> str:
        """Return the ticket that has the intent's marker in the end."""
        # 1. The intent was read before the search, so a write that the search misses for being
        #    newer also makes the claim fail.
        if intent.state == "written" and intent.ticket:
            return intent.ticket
        unclear = (
            intent.state == "sending"
            and not self.desk.idempotent
            and not await self.intents.permits(intent, message)
        )

        # 2. Search even without an intent: a restored database has lost some.
        try:
            found = await self.desk.find(intent.marker)
        except Exception as error:
            if unclear and not isinstance(error, DependencyDown):
                raise await self._unclear(message, intent, draft, error) from error
            raise
        if found:
            log.info("Found ticket %s for alarm %s by its marker", found, intent.alarm_id)
            return await self.intents.settle(intent, found)
        if unclear:
            raise await self._unclear(message, intent, draft)

        # 3. Do all else that can fail before the claim.
        ticket, note = await draft.compose(intent.marker)

        # 4. Claim the next attempt, and send it.
        attempt = intent.successor(ticket)
        return await self._claim(attempt, draft) or await self._send(message, attempt, draft, note)

    async def _claim(self, attempt: Intent, draft: Draft) -> str | None:
        """Earn the right to send, or return the ticket that the alarm has got meanwhile."""
        began, sending = time.time(), False  # unlike the monotonic clock, it counts a suspend
        try:
            claimed = await self.intents.claim(attempt)
            if ticket := await draft.forestalled():
                return ticket
            if not claimed:
                raise TransientError("another worker is writing this alarm's ticket")
            if time.time() - began > CLAIM_LIFETIME:
                raise TransientError("the worker stalled before writing the ticket")
            sending = True
            return None
        finally:
            if not sending:  # even a claim that raised may have been committed
                await self.intents.release(attempt)

    async def _send(self, message: Message, attempt: Intent, draft: Draft, note: Note) -> str:
        try:
            ticket = await self._call(attempt.ticket, note)
        except NotWritten as refusal:
            await self.intents.release(attempt)
            raise refusal.error from refusal.error.__cause__
        except Exception as error:
            if self.desk.idempotent:
                raise
            raise await self._unclear(message, attempt, draft, error) from error
        draft.written(ticket, comment=bool(attempt.ticket))
        first = await self.intents.settle(attempt, ticket)
        if first != ticket:
            log.error(
                "Alarm %s is in tickets %s and %s: merge them", attempt.alarm_id, first, ticket
            )
        return first

    async def _call(self, ticket: str | None, note: Note) -> str:
        with Http.watch() as calls:
            try:
                write = self.desk.comment(ticket, note) if ticket else self.desk.create(note)
                return str(await write)
            except Exception as error:
                if calls.refused(error):
                    raise NotWritten(error) from error
                raise

    async def _unclear(
        self, message: Message, intent: Intent, draft: Draft, cause: Exception | None = None
    ) -> UnclearOutcome:
        await self.intents.doubt(intent, message)
        what = f"a comment on ticket {intent.ticket}" if intent.ticket else "a ticket"
        why = (str(cause)[:300] or type(cause).__name__) if cause else "a search finds none"
        return UnclearOutcome(
            f"{what} for alarm {intent.alarm_id} may have been written ({why}). Search the ticket "
            f"system for {intent.marker}, closed tickets included. {draft.remedy}",
            retry_after=getattr(cause, "retry_after", 0.0),
        )
