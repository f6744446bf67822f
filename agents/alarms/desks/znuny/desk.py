"""The desk. Znuny's searches match more than they are asked for, so each hit is read back."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from typing import Any

from agents.alarms.desks.protocol import Desk, Maintenance, Note, NotWritten, TicketState
from agents.alarms.desks.znuny.service import (
    LoginRefused,
    Refused,
    Service,
    Ticket,
    article,
    new_ticket,
)
from agents.alarms.desks.znuny.survey import MAINTENANCE_FIELDS, Survey
from agents.alarms.settings import ZnunySettings
from streamapp import DependencyDown, Finding, Http, PermanentError, TransientError

_LONGEST_WORD = 30
"""Znuny leaves a longer one out of the index of articles."""
_MOST_HITS = 20
_MOST_WINDOWS = 2000
_MOST_MERGES = 20
_OPEN = ["new", "open", "pending reminder", "pending auto"]
_TAG = re.compile(r"\[([a-z0-9-]+)\]$")


class ZnunyDesk(Desk):
    """Tickets are named by the number that people see, and not by the id that calls take."""

    priorities: Mapping[str, int] = {"MINOR": 3, "MAJOR": 4, "HIGH": 4, "CRITICAL": 5}

    def __init__(self, settings: ZnunySettings) -> None:
        self._settings = settings
        self._service = Service(settings, self.name)
        self._fault = ""
        """What the last survey found amiss. A worker surveys again for as long as checks fail."""

    def configure(self, settings: Any, pipeline: str) -> None:
        self._service.http.configure(settings, pipeline)

    async def check(self) -> None:
        await self._service.http.check()
        await self._service.search(1, TicketID=1)
        if self._fault:
            raise DependencyDown(self.name, self._fault)

    async def survey(self) -> list[Finding]:
        try:
            findings = await Survey(self._service, self._settings).findings()
        except (TransientError, PermanentError) as error:
            hint = "is the web service imported, and pipelines.alarms.znuny.url its address?"
            raise DependencyDown(self.name, f"{error}; {hint}") from error
        faults = [it for it in findings if it.state in ("missing", "wrong")]
        self._fault = "; ".join(f"{it.resource} is {it.state}: {it.detail}" for it in faults)
        return findings

    async def close(self) -> None:
        await self._service.http.close()

    async def find(self, marker: str) -> str | None:
        # A title can be edited, and a create that failed halfway has left nothing else.
        for condition in ({"MIMEBase_Subject": _indexed(marker)}, {"Title": f"*{marker}*"}):
            hits = await self._service.search(_MOST_HITS, **condition)
            for hit in hits:
                [ticket] = await self._service.read([hit], AllArticles=1)
                subjects = [it.get("Subject") for it in ticket.get("Article", [])]
                if any(f"[{marker}]" in (text or "") for text in (ticket["Title"], *subjects)):
                    return _number(await self._survivor(ticket))
            if len(hits) >= _MOST_HITS:
                raise TransientError(f"Znuny seems to ignore a search by {min(condition)}")
        return None

    async def maintenance(self, start: datetime, end: datetime) -> list[Maintenance]:
        settings = self._settings
        if not settings.maintenance_queue:
            return []
        # Whole days suit a field with no time too, and cover a change of the clocks.
        first, last = (it.astimezone(settings.timezone) for it in (start, end + timedelta(hours=1)))
        ids: set[int] = set()
        for ends in ({"GreaterThanEquals": f"{first:%Y-%m-%d} 00:00:00"}, {"Empty": 1}):
            starts = {"SmallerThanEquals": f"{last:%Y-%m-%d} 23:59:59"}
            window = [{"Name": settings.start_field} | starts, {"Name": settings.end_field} | ends]
            ids.update(
                await self._service.search(
                    _MOST_WINDOWS,
                    Queues=settings.maintenance_queue,
                    StateType=_OPEN,
                    DynamicField=window,
                )
            )
        if len(ids) >= _MOST_WINDOWS:  # Znuny has no paging
            raise TransientError(f"{_MOST_WINDOWS:,} maintenance tickets are open: close old ones")
        tickets = await self._service.read(sorted(ids))
        needed = {getattr(settings, key) for key in MAINTENANCE_FIELDS} - {""}
        if tickets and (lacking := needed - _fields(tickets[0]).keys()):
            await self.survey()
            raise TransientError(f"Znuny's tickets have no dynamic field {min(lacking)}")
        return [
            Maintenance(
                _number(ticket),
                began,
                self._time(ticket, settings.end_field),
                _names(_fields(ticket).get(settings.services_field)),
                _names(_fields(ticket).get(settings.equipment_field)),
            )
            for ticket in tickets
            if (began := self._time(ticket, settings.start_field))
        ]

    async def create(self, note: Note) -> str:
        field = self._settings.marker_field
        reply = await self._write(
            "TicketCreate",
            Ticket=new_ticket(self._settings, note.subject),
            Article=_article(note),
            DynamicField=[{"Name": field, "Value": note.marker}] if field else None,
        )
        return _number(reply)

    async def comment(self, ticket: str, note: Note) -> str:
        try:
            if not (found := await self._lookup(ticket)):
                raise TransientError(f"Znuny has no ticket {ticket} that the agent may see")
            found = await self._survivor(found)
        except Exception as error:
            raise NotWritten(error) from error
        reply = await self._write(
            "TicketUpdate", TicketID=found["TicketID"], Article=_article(note)
        )
        return _number(reply)

    async def describe(self, ticket: str) -> str | None:
        found = await self._lookup(ticket)
        return f"{found['State']}: {found['Title']}" if found else None

    async def ticket_state(self, ticket: str) -> TicketState | None:
        if not (found := await self._lookup(ticket)):
            return None
        tag = _TAG.search(found["Title"] or "")
        marker = _fields(found).get(self._settings.marker_field) or (tag[1] if tag else None)
        priority = int(found["PriorityID"])
        if found["StateType"] in _OPEN:
            return TicketState("open", marker, priority)
        resolved = found["State"].casefold() == self._settings.resolved_state.casefold()
        return TicketState("closed" if resolved else "dismissed", marker, priority)

    async def resolve(self, ticket: str) -> None:
        await self._set(ticket, State=self._settings.resolved_state)

    async def reopen(self, ticket: str) -> None:
        await self._set(ticket, State=self._settings.reopened_state)

    async def prioritise(self, ticket: str, priority: int) -> None:
        await self._set(ticket, PriorityID=priority)

    async def _set(self, ticket: str, **changes: object) -> None:
        try:
            await self._write("TicketUpdate", TicketNumber=ticket, Ticket=changes)
        except NotWritten as refusal:
            raise refusal.error from None

    async def _write(self, operation: str, **data: object) -> Ticket:
        """Any other error is unclear: Znuny answers 500 after it has made half a ticket."""
        try:
            with Http.watch() as calls:  # its own, since the searches before it are POSTs too
                reply = await self._service.call(operation, **data)
        except Refused as error:
            with suppress(DependencyDown):
                await self.survey()  # if a name in the settings has gone, the pipeline holds
            raise NotWritten(error) from error
        except Exception as error:
            if isinstance(error, LoginRefused) or calls.refused(error):
                raise NotWritten(error) from error
            raise
        if "TicketNumber" not in reply:
            raise TransientError(f"the answer to {operation} names no ticket")
        return reply

    async def _lookup(self, number: str) -> Ticket | None:
        # A person may have entered anything, and a search takes wildcards.
        if not re.fullmatch(r"[\w.-]+", number):
            return None
        tickets = await self._service.read(await self._service.search(5, TicketNumber=number))
        return next((it for it in tickets if _number(it) == number), None)

    async def _survivor(self, ticket: Ticket) -> Ticket:
        """A merged ticket still takes comments, which nobody would read."""
        for _ in range(_MOST_MERGES):
            if ticket["StateType"] != "merged":
                break
            reply = await self._service.call("TicketHistoryGet", TicketID=ticket["TicketID"])
            history = reply["TicketHistory"][0]["History"]
            # Each is "%%number%%id%%number%%id", of the merged ticket and of the other.
            merges = [it["Name"].split("%%") for it in history if it["HistoryType"] == "Merged"]
            into = [it[3] for it in merges if len(it) == 5 and it[1] == _number(ticket)]
            if not (into and (survivor := await self._lookup(into[-1]))):
                break
            ticket = survivor
        return ticket

    def _time(self, ticket: Ticket, field: str) -> datetime | None:
        if not (text := _fields(ticket)[field]):
            return None
        return datetime.fromisoformat(text).replace(tzinfo=self._settings.timezone).astimezone(UTC)


def _indexed(marker: str) -> str:
    """The word by which a search finds the article that has this marker."""
    if len(marker) <= _LONGEST_WORD:
        return marker
    return f"ref-{blake2b(marker.encode(), digest_size=8).hexdigest()}"


def _article(note: Note) -> dict[str, object]:
    word = _indexed(note.marker)
    subject = note.subject if word == note.marker else f"{note.subject} {word}"
    return article(subject, note.text or note.subject)


def _number(ticket: Ticket) -> str:
    return str(ticket["TicketNumber"])


def _fields(ticket: Ticket) -> dict[str, Any]:
    return {field["Name"]: field["Value"] for field in ticket.get("DynamicField", [])}


def _names(value: object) -> list[str]:
    """A multiselect field has a list. A text field has them on lines, or between commas."""
    names = value if isinstance(value, list) else re.split(r"[,\n]", str(value or ""))
    return [text for name in names if (text := str(name or "").strip())]
