"""Request Tracker 5, through its REST2 interface.

RT answers many mistakes with success: a search in an unknown queue is empty, and a value for an
unknown field is dropped. So `survey` verifies the names, and a new ticket is read back.
"""

import itertools
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote

import httpx

from agents.alarms.desks.protocol import Desk, Maintenance, Note, NotWritten, TicketState
from agents.alarms.settings import RtSettings
from streamapp import DependencyDown, Finding, Http, PermanentError, TransientError

log = logging.getLogger(__name__)

_PAGE = 100
# Queries are read in the account's zone but replies are in UTC, so ask wide enough for any zone.
_ANY_ZONE = timedelta(hours=15)


class RtDesk(Desk):
    """Request Tracker, through its REST 2 API."""

    priorities: Mapping[str, int] = {"MINOR": 25, "MAJOR": 50, "HIGH": 75, "CRITICAL": 100}

    def __init__(self, settings: RtSettings) -> None:
        self._settings = settings
        self._http = Http(
            settings.url.rstrip("/").removesuffix("/REST/2.0") + "/REST/2.0",
            check=_queue_path(settings.queue),
            name=self.name,
            headers={"Authorization": f"token {settings.token.get_secret_value()}"},
            timeout=settings.timeout,
            ca_file=settings.ca_file,
            cert_file=settings.cert_file,
            key_file=settings.key_file,
        )

    def configure(self, settings: Any, pipeline: str) -> None:
        self._http.configure(settings, pipeline)

    async def check(self) -> None:
        await self._http.check()

    async def close(self) -> None:
        await self._http.close()

    async def find(self, marker: str) -> str | None:
        field = f"CF.{{{self._settings.marker_field}}}"
        if tickets := await self._search(f"{_quoted(field)} = {_quoted(marker)}"):
            return str(tickets[0]["id"])
        # Only attachments show a comment's subject, and that of a ticket merged into another.
        attachments = await self._call(
            "POST",
            "/attachments",
            json=[{"field": "Subject", "operator": "LIKE", "value": marker}],
            params={"fields": "TransactionId", "orderby": "id", "per_page": _PAGE},
        )
        for attachment in attachments["items"]:
            transaction = await self._call("GET", f"/transaction/{attachment['TransactionId']}")
            if transaction["Object"]["type"] == "ticket":
                return str(
                    (await self._call("GET", f"/ticket/{transaction['Object']['id']}"))["id"]
                )
        return None

    async def maintenance(self, start: datetime, end: datetime) -> list[Maintenance]:
        settings = self._settings
        if not settings.maintenance_queue:
            return []
        # Names are matched by the caller: no alarm text enters a query, and RT folds only ASCII.
        tickets = await self._search(
            f"Queue = {_quoted(settings.maintenance_queue)} AND Status = '__Active__' "
            f"AND Starts <= {_moment(end + _ANY_ZONE)} "
            f"AND (Due >= {_moment(start - _ANY_ZONE)} OR Due IS NULL)",
            fields="Starts,Due,CustomFields",
        )
        return [
            Maintenance(
                str(ticket["id"]),
                starts,
                _time(ticket["Due"]),
                _values(ticket, settings.services_field),
                _values(ticket, settings.equipment_field),
            )
            for ticket in tickets
            if (starts := _time(ticket["Starts"]))
        ]

    async def create(self, note: Note) -> str:
        fields = {self._settings.marker_field: note.marker}
        reply = await self._write("/ticket", note, Queue=self._settings.queue, CustomFields=fields)
        ticket = str(reply["id"])
        await self._read_back(ticket, note.marker)
        return ticket

    async def comment(self, ticket: str, note: Note) -> str:
        await self._write(f"{_ticket_path(ticket)}/comment", note)
        return ticket

    async def describe(self, ticket: str) -> str | None:
        found = await self._lookup(_ticket_path(ticket))
        return f"{found['Status']}: {found['Subject']}" if found else None

    async def ticket_state(self, ticket: str) -> TicketState | None:
        if not (found := await self._lookup(_ticket_path(ticket))):
            return None
        marker = next(iter(_values(found, self._settings.marker_field)), None)
        priority = int(found["Priority"])
        if str(found["id"]) != ticket:  # RT answers with the ticket that it was merged into
            return TicketState("dismissed", marker, priority)
        if found["Status"].casefold() == self._settings.resolved_status.casefold():
            return TicketState("closed", marker, priority)
        # Only a search tells which statuses the queue's lifecycle counts as active.
        active = await self._search(f"id = {int(ticket)} AND Status = '__Active__'")
        return TicketState("open" if active else "dismissed", marker, priority)

    async def resolve(self, ticket: str) -> None:
        await self._set(ticket, "Status", self._settings.resolved_status)

    async def reopen(self, ticket: str) -> None:
        await self._set(ticket, "Status", self._settings.reopened_status)

    async def prioritise(self, ticket: str, priority: int) -> None:
        await self._set(ticket, "Priority", priority)

    async def survey(self) -> list[Finding]:
        settings = self._settings
        try:
            findings = [await self._survey_account()]
            findings += await self._survey_queue("queue", "marker_field")
            if settings.maintenance_queue:
                fields = "services_field", "equipment_field"
                findings += await self._survey_queue("maintenance_queue", *fields)
        except TransientError as error:
            raise DependencyDown(
                self.name, f"{error}; is pipelines.alarms.rt.url right?"
            ) from error
        return findings

    async def _survey_account(self) -> Finding:
        version = (await self._call("GET", "/rt")).get("Version")
        # RT has no "who am I", but a token's second part is its owner's id.
        owner = re.match(r"\d+-(\d+)-", self._settings.token.get_secret_value())
        user = (await self._lookup(f"/user/{owner[1]}") if owner else None) or {}
        zone = user.get("Timezone") or "the server's"
        return Finding(f"RT {version} account {user.get('Name', '')} (time zone: {zone})", "ok")

    async def _survey_queue(self, key: str, *field_keys: str) -> list[Finding]:
        name = getattr(self._settings, key)
        resource = f"RT queue {name}"
        queue = await self._lookup(_queue_path(name))
        if not queue or str(queue.get("Disabled")) == "1":
            remedy = (
                f"create it and grant the account SeeQueue, or correct pipelines.alarms.rt.{key}"
            )
            return [Finding(resource, "missing", remedy)]
        if key == "queue" and not any(link["ref"] == "create" for link in queue["_hyperlinks"]):
            return [Finding(resource, "wrong", "grant the account CreateTicket on it")]
        findings = [Finding(resource, "ok")]
        applied = {field["name"].casefold() for field in queue.get("TicketCustomFields", [])}
        for field_key in field_keys:
            if not (field := getattr(self._settings, field_key)):
                continue
            if field.casefold() in applied:
                findings.append(Finding(f"RT field {field}", "ok"))
            else:
                remedy = (
                    f"apply a text custom field of that name to the queue {name} and grant the "
                    f"account SeeCustomField, or correct pipelines.alarms.rt.{field_key}"
                )
                findings.append(Finding(f"RT field {field}", "missing", remedy))
        return findings

    async def _write(self, path: str, note: Note, **more: object) -> Any:
        body = {"Subject": note.subject, "Content": note.text or note.subject, **more}
        try:
            return await self._call("POST", path, json=body | {"ContentType": "text/plain"})
        except Exception as error:
            cause = error.__cause__
            refused = isinstance(cause, httpx.HTTPStatusError) and cause.response.is_client_error
            if not (refused or isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout)):
                raise
            raise NotWritten(error) from error

    async def _set(self, ticket: str, field: str, value: object) -> None:
        """RT answers 200 to a change that it refuses, with the reason in the account's language."""
        reply = await self._call("PUT", _ticket_path(ticket), json={field: value})
        found = await self._call("GET", _ticket_path(ticket))
        if str(found[field]).casefold() != str(value).casefold():
            raise TransientError(
                f"RT did not set the {field} of ticket {ticket} to {value}: {str(reply)[:200]}. "
                "The account needs ModifyTicket, and the queue's lifecycle must allow the change"
            )

    async def _read_back(self, ticket: str, marker: str) -> None:
        with suppress(DependencyDown, TransientError):
            found = await self._lookup(f"/ticket/{ticket}") or {}
            if marker not in _values(found, self._settings.marker_field):
                log.warning(
                    "Ticket %s does not show its marker in the field %s, so a search may miss it: "
                    "grant the account ShowTicket, SeeCustomField and ModifyCustomField",
                    ticket,
                    self._settings.marker_field,
                )

    async def _search(self, query: str, fields: str = "id") -> list[dict[str, Any]]:
        tickets: list[dict[str, Any]] = []
        options = {"query": query, "fields": fields, "orderby": "id", "per_page": _PAGE}
        # By number: next_page has RT's own idea of its address, which is wrong behind a proxy.
        for page in itertools.count(1):
            reply = await self._call("GET", "/tickets", params=options | {"page": page})
            tickets += reply["items"]
            if not reply.get("next_page") and (reply.get("pages") or len(reply["items"]) < _PAGE):
                break
        return tickets

    async def _call(self, method: str, path: str, **options: Any) -> Any:
        try:
            response = await self._http.request(method, path, **options)
        except PermanentError as error:
            # RT also answers 400 when its own database fails, so every refusal gets its retries.
            raise TransientError(str(error)) from error.__cause__
        try:
            return response.json() if response.is_success else None
        except ValueError:
            raise TransientError(f"the answer to {method} {path} is not JSON") from None

    async def _lookup(self, path: str) -> Any:
        """None for what does not exist, or is not ours to see."""
        return await self._call("GET", path, accept=(403, 404))


def _queue_path(name: str) -> str:
    return f"/queue/{quote(name, safe='')}"


def _ticket_path(ticket: str) -> str:
    return f"/ticket/{quote(ticket, safe='')}"


def _quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _moment(time: datetime) -> str:
    return f"'{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}'"


def _time(text: str | None) -> datetime | None:
    """An unset date reads as 1970."""
    return datetime.fromisoformat(text) if text and not text.startswith("1970") else None


def _values(ticket: dict[str, Any], field: str) -> list[str]:
    return [
        value
        for found in ticket.get("CustomFields") or []
        if found["name"].casefold() == field.casefold()
        for value in found["values"]
    ]
