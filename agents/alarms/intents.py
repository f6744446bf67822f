"""The record of each write to the desk, committed before the write is sent."""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal
from uuid import UUID, uuid4

from agents.alarms.markers import marker_for
from streamapp import Message, Postgres

_RELEASE_TIMEOUT = 1.0

_READ = "SELECT attempt, token, state, ticket FROM alarm_intents WHERE marker = $1"
_WRITER = "SELECT alarm_id FROM alarm_intents WHERE marker = $1"
_CLAIM = """
    INSERT INTO alarm_intents AS old (marker, alarm_id, attempt, token, state, ticket)
    VALUES ($1, $2, $3, $4, 'sending', $5)
    ON CONFLICT (marker) DO UPDATE
    SET alarm_id = $2, attempt = $3, token = $4, state = 'sending', ticket = $5, claimed_at = now()
    WHERE old.attempt = $3 - 1 AND old.state <> 'written'
    RETURNING true
"""
_RELEASE = """
    UPDATE alarm_intents SET state = 'unsent' WHERE marker = $1 AND token = $2 AND state = 'sending'
"""
_SETTLE = """
    INSERT INTO alarm_intents AS old (marker, alarm_id, attempt, token, state, ticket)
    VALUES ($1, $2, $3, $4, 'written', $5)
    ON CONFLICT (marker) DO UPDATE
    SET state = 'written', ticket = CASE old.state WHEN 'written' THEN old.ticket ELSE $5 END
    RETURNING ticket
"""
# A delivery that is read again must not move its doubt on to a later attempt.
_DOUBT = """
    INSERT INTO alarm_doubts AS old (marker, origin, redrive, attempt) VALUES ($1, $2, $3, $4)
    ON CONFLICT (marker, origin) DO UPDATE SET redrive = $3, attempt = $4 WHERE old.redrive < $3
"""
_PERMITS = """
    SELECT true FROM alarm_doubts
    WHERE marker = $1 AND origin = $2 AND redrive < $3 AND attempt = $4
"""


@dataclass(frozen=True)
class Intent:
    """The latest attempt to write an alarm's ticket or comment. Attempt 0 is none yet."""

    marker: str
    alarm_id: str
    attempt: int = 0
    token: UUID = field(default_factory=uuid4)
    state: Literal["sending", "unsent", "written"] = "unsent"
    ticket: str | None = None

    def successor(self, ticket: str | None) -> "Intent":
        """The next attempt: at a comment on this ticket, or without one at a new ticket."""
        return Intent(self.marker, self.alarm_id, self.attempt + 1, uuid4(), "sending", ticket)


class Intents(Postgres):
    """Records each write to the desk before it is made, so that none is made twice."""

    def __init__(self, installation: str | None) -> None:
        super().__init__(migrations=Path(__file__).with_name("migrations"))
        self.installation = installation or ""
        # Attempts that this process knows it never sent, though it could not record that.
        self._unsent: deque[UUID] = deque(maxlen=10_000)

    def configure(self, settings: Any, pipeline: str) -> None:
        super().configure(settings, pipeline)
        self.installation = self.installation or settings.kafka.prefix

    def marker(self, alarm_id: str, *event: object) -> str:
        return marker_for(self.installation, alarm_id, *event)

    async def read(self, alarm_id: str, marker: str | None = None) -> Intent:
        """By default, the intent for the alarm's first ticket."""
        marker = marker or self.marker(alarm_id)
        intent = Intent(marker, alarm_id, *(await self.fetchrow(_READ, marker) or ()))
        if intent.state == "sending" and intent.token in self._unsent:
            return replace(intent, state="unsent")
        return intent

    async def writer(self, marker: str) -> str | None:
        """The alarm whose message wrote a group's ticket."""
        alarm_id: str | None = await self.fetchval(_WRITER, marker)
        return alarm_id

    async def claim(self, intent: Intent) -> bool:
        """Compare and set: of all who read the attempt before this one, one succeeds."""
        return bool(await self.fetchval(_CLAIM, *_key(intent), intent.ticket))

    async def release(self, intent: Intent) -> None:
        """Record that an attempt had no effect. Prompt, since it also runs on cancellation."""
        self._unsent.append(intent.token)
        with suppress(Exception):
            async with asyncio.timeout(_RELEASE_TIMEOUT):
                await self.execute(_RELEASE, intent.marker, intent.token)

    async def settle(self, intent: Intent, ticket: str) -> str:
        """Record the alarm's ticket, and return the one that was recorded first."""
        return str(await self.fetchval(_SETTLE, *_key(intent), ticket))

    async def doubt(self, intent: Intent, message: Message) -> None:
        """Record that this message reports the attempt as unclear."""
        await self.execute(_DOUBT, intent.marker, message.origin, message.redrive, intent.attempt)

    async def permits(self, intent: Intent, message: Message) -> bool:
        """Whether an operator redrove this message after it reported this very attempt.

        A redrive number alone proves nothing: the message may have died of something else, or
        a sibling's redrive may have been used since.
        """
        doubt = intent.marker, message.origin, message.redrive, intent.attempt
        return bool(message.redrive and await self.fetchval(_PERMITS, *doubt))


def _key(intent: Intent) -> tuple[str, str, int, UUID]:
    return intent.marker, intent.alarm_id, intent.attempt, intent.token
