"""Gives an alarm one ticket or one comment, and never a second.

No common ticket system takes an idempotency key, and an empty search does not prove that a write
failed. So each write is claimed first, and one that may have happened is repeated only on an
operator's word.
"""

import logging
import time
from dataclasses import dataclass

from agents.alarms.dashboard import Dashboard
from agents.alarms.desks.protocol import Desk, Note, NotWritten
from agents.alarms.errors import TicketError, UnclearOutcome
from agents.alarms.intents import Intent, Intents
from agents.alarms.maintenance import best_match
from agents.alarms.reading import Alarm
from agents.alarms.settings import Settings
from agents.alarms.templates import Templates
from streamapp import DependencyDown, Message, TransientError

log = logging.getLogger(__name__)

CLAIM_LIFETIME = 5.0
"""A worker that has stood still for longer since its claim may have been overtaken."""


@dataclass
class Ticketing:
    """Gets each alarm its one ticket, or its comment on a maintenance ticket."""

    settings: Settings
    dashboard: Dashboard
    intents: Intents
    desk: Desk
    templates: Templates

    async def handle(self, message: Message) -> str:
        """Return the ticket reference that the alarm has in the end."""
        row = await self.dashboard.row(message.value.id)
        if row is None:
            raise self._missing(message)
        if row.ticket:
            log.info("Alarm %s already has ticket %s", row.id, row.ticket)
            return row.ticket
        # The row's spelling of the id, so that "007" and 7 are one alarm where the table says so.
        ticket = await self._ticket(message, await self.intents.read(row.id))
        if not await self.dashboard.link(row.id, ticket):
            now = await self.dashboard.row(row.id)
            if not now or now.ticket != ticket:
                fate = f"given ticket {now.ticket}" if now else "deleted"
                log.warning("Alarm %s was %s meanwhile: check ticket %s", row.id, fate, ticket)
            return now.ticket if now and now.ticket else ticket
        return ticket

    async def _ticket(self, message: Message, intent: Intent) -> str:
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
                raise await self._unclear(message, intent, error) from error
            raise
        if found:
            log.info("Found ticket %s for alarm %s by its marker", found, intent.alarm_id)
            return await self.intents.settle(intent, found)
        if unclear:
            raise await self._unclear(message, intent)

        # 3. Do all else that can fail before the claim.
        alarm: Alarm = message.value
        margin = self.settings.maintenance_margin
        maintenance = await best_match(self.desk, alarm, message.received_at, margin)
        note = self.templates.note(alarm, intent.marker, comment=maintenance is not None)

        # 4. Claim the next attempt, and send it.
        attempt = intent.successor(maintenance)
        return await self._claim(message, attempt) or await self._send(message, attempt, note)

    async def _claim(self, message: Message, attempt: Intent) -> str | None:
        """Earn the right to send, or return the ticket that the alarm has got meanwhile."""
        began, sending = time.time(), False  # unlike the monotonic clock, it counts a suspend
        try:
            claimed = await self.intents.claim(attempt)
            if (row := await self.dashboard.row(attempt.alarm_id)) is None:
                raise self._missing(message)
            if row.ticket:
                return row.ticket
            if not claimed:
                raise TransientError("another worker is writing this alarm's ticket")
            if time.time() - began > CLAIM_LIFETIME:
                raise TransientError("the worker stalled before writing the ticket")
            sending = True
            return None
        finally:
            if not sending:  # even a claim that raised may have been committed
                await self.intents.release(attempt)

    async def _send(self, message: Message, attempt: Intent, note: Note) -> str:
        try:
            if attempt.ticket:
                ticket = await self.desk.comment(attempt.ticket, note)
                log.info("Updated maintenance ticket %s for alarm %s", ticket, attempt.alarm_id)
            else:
                ticket = await self.desk.create(note)
                log.info("Created ticket %s for alarm %s", ticket, attempt.alarm_id)
        except NotWritten as refusal:
            await self.intents.release(attempt)
            raise refusal.error from refusal.error.__cause__
        except Exception as error:
            if self.desk.idempotent:
                raise
            raise await self._unclear(message, attempt, error) from error
        first = await self.intents.settle(attempt, str(ticket))
        if first != str(ticket):
            log.error(
                "Alarm %s is in tickets %s and %s: merge them", attempt.alarm_id, first, ticket
            )
        return first

    async def _unclear(
        self, message: Message, intent: Intent, cause: Exception | None = None
    ) -> UnclearOutcome:
        await self.intents.doubt(intent, message)
        what = f"a comment on ticket {intent.ticket}" if intent.ticket else "a ticket"
        why = (str(cause)[:300] or type(cause).__name__) if cause else "a search finds none"
        return UnclearOutcome(
            f"{what} for alarm {intent.alarm_id} may have been written ({why}). Search the ticket "
            f"system for {intent.marker}, closed tickets included. If it is there, enter its "
            f"number in the alarm's {self.settings.dashboard.ticket_column}. Then redrive: that "
            "searches again and, if the alarm still has no ticket, permits one more write",
            retry_after=getattr(cause, "retry_after", 0.0),
        )

    def _missing(self, message: Message) -> Exception:
        dashboard = self.settings.dashboard
        absent = f"alarm {message.value.id} is not in {dashboard.table}"
        remaining = message.received + dashboard.grace - time.time()
        retries = self.settings.attempts - message.attempt
        if not dashboard.grace or remaining <= 0 or retries < 1:
            return TicketError(
                f"{absent}. Redrive it once the row exists; if the database lags its messages, "
                "raise pipelines.alarms.dashboard.grace"
            )
        # Look again at growing intervals that fill the grace period, and keep one retry spare.
        wait = remaining * 0.25 ** max(retries - 2, 0)
        return TransientError(f"{absent} yet", retry_after=wait)
