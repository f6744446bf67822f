"""Calls to Znuny's web service, which reports its refusals inside HTTP 200."""

from typing import Any

from agents.alarms.settings import ZnunySettings
from streamapp import DependencyDown, Http, TransientError

Ticket = dict[str, Any]

_BATCH = 50


class Refused(TransientError):
    """Znuny would not do it. It validates a request before it writes any part of it."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(f"Znuny refuses: {reason}")
        self.code, self.reason = code, reason


class LoginRefused(DependencyDown):
    """Likewise nothing was written, but no message is to blame."""


class Service:
    def __init__(self, settings: ZnunySettings, name: str) -> None:
        self.http = Http(
            settings.url.rstrip("/"),
            name=name,
            timeout=settings.timeout,
            ca_file=settings.ca_file,
            cert_file=settings.cert_file,
            key_file=settings.key_file,
        )
        self._user, self._password = settings.user, settings.password

    async def call(self, operation: str, **data: object) -> dict[str, Any]:
        login = {"UserLogin": self._user, "Password": self._password.get_secret_value()}
        response = await self.http.post(f"/{operation}", json=login | data)
        try:
            reply: dict[str, Any] = response.json()
            if not (error := reply.get("Error")):
                return reply
            code = error["ErrorCode"].rpartition(".")[2]
            reason = error["ErrorMessage"].removeprefix(f"{operation}: ")[:300]
        except (ValueError, LookupError, AttributeError, TypeError):
            raise TransientError(f"the answer to {operation} is not Znuny's JSON") from None
        if code == "AuthFail":
            remedy = "correct pipelines.alarms.znuny.user and password"
            raise LoginRefused(self.http.name, f"Znuny refuses the login {self._user}: {remedy}")
        raise Refused(code, reason)

    async def search(self, limit: int, **conditions: object) -> list[int]:
        """Ids, oldest first. A condition that Znuny does not know matches every ticket."""
        found = await self.call(
            "TicketSearch", Limit=limit, SearchInArchive="AllTickets", **conditions
        )
        return sorted(map(int, found.get("TicketID", [])))

    async def read(self, ids: list[int], **options: object) -> list[Ticket]:
        tickets: list[Ticket] = []
        for first in range(0, len(ids), _BATCH):
            batch = ids[first : first + _BATCH]
            reply = await self.call("TicketGet", TicketID=batch, DynamicFields=1, **options)
            tickets += reply["Ticket"]
        return tickets


def new_ticket(settings: ZnunySettings, title: str) -> dict[str, str]:
    return {
        "Title": title,
        "Queue": settings.queue,
        "CustomerUser": settings.customer,
        "State": settings.state,
        "Priority": settings.priority,
        **({"Type": settings.type} if settings.type else {}),
    }


def article(subject: str, text: str) -> dict[str, object]:
    return {
        "Subject": subject,
        "Body": text,
        "ContentType": "text/plain; charset=utf-8",
        "CommunicationChannel": "Internal",
        "IsVisibleForCustomer": 0,  # it is, unless the request says so
    }
