"""Finds the names in the settings that Znuny does not know.

The web service lists no queues, states or fields, and a search for an unknown one seems to
succeed. So each is tried in a create that cannot succeed: its attachment, which Znuny validates
last, is empty.
"""

from agents.alarms.desks.znuny.service import Refused, Service, article, new_ticket
from agents.alarms.settings import ZnunySettings
from streamapp import Finding

_KEYS = {
    "Queue": "queue",
    "CustomerUser": "customer",
    "State": "state",
    "Priority": "priority",
    "Type": "type",
}
MAINTENANCE_FIELDS = "start_field", "end_field", "services_field", "equipment_field"


class _Created(Exception):
    """The server took the create that cannot succeed."""


class Survey:
    def __init__(self, service: Service, settings: ZnunySettings) -> None:
        self._service, self._settings = service, settings

    async def findings(self) -> list[Finding]:
        try:
            return await self._findings()
        except _Created as ticket:
            doubt = (
                f"this server is unlike Znuny 6.5, and opened ticket {ticket} for a check: "
                "close it, and verify the names in pipelines.alarms.znuny yourself"
            )
            return [Finding(f"Znuny queue {self._settings.queue}", "warning", doubt)]

    async def _findings(self) -> list[Finding]:
        settings = self._settings
        if refusal := await self._refusal():
            return [self._cannot_create(refusal)]
        findings = [Finding(f"Znuny queue {settings.queue}", "ok")]
        findings += [await self._state(key) for key in ("resolved_state", "reopened_state")]
        fields = ["marker_field"]
        if settings.maintenance_queue:
            findings.append(await self._maintenance_queue())
            fields += MAINTENANCE_FIELDS
        return findings + [await self._field(key) for key in fields if getattr(settings, key)]

    def _cannot_create(self, refusal: Refused) -> Finding:
        for parameter, key in _KEYS.items():
            if f"Ticket->{parameter}" in refusal.reason:
                return self._missing(key, key)
        remedy = "grant the agent rw on its group" if refusal.code == "AccessDenied" else refusal
        return Finding(f"Znuny queue {self._settings.queue}", "wrong", str(remedy))

    async def _state(self, key: str) -> Finding:
        name = getattr(self._settings, key)
        if await self._refusal(State=name):
            return self._missing("state", key)
        return Finding(f"Znuny state {name}", "ok")

    async def _maintenance_queue(self) -> Finding:
        name = self._settings.maintenance_queue
        if not (refusal := await self._refusal(Queue=name)):
            return Finding(f"Znuny queue {name}", "ok")
        if refusal.code != "AccessDenied":
            return self._missing("queue", "maintenance_queue")
        doubt = (
            "it is unknown whether the agent may read and comment there, and without that no "
            "maintenance is ever found: grant it rw on the queue's group"
        )
        return Finding(f"Znuny queue {name}", "warning", doubt)

    async def _field(self, key: str) -> Finding:
        name = getattr(self._settings, key)
        refusal = await self._refusal([{"Name": name, "Value": "-"}])
        # A refusal of the value shows that the name is known.
        if refusal and "DynamicField->Name" in refusal.reason:
            return self._missing("dynamic field", key)
        return Finding(f"Znuny dynamic field {name}", "ok")

    def _missing(self, kind: str, key: str) -> Finding:
        remedy = f"create it or make it valid, or correct pipelines.alarms.znuny.{key}"
        return Finding(f"Znuny {kind} {getattr(self._settings, key)}".strip(), "missing", remedy)

    async def _refusal(
        self, fields: list[dict[str, str]] | None = None, **changes: str
    ) -> Refused | None:
        """Why Znuny would refuse such a ticket, besides its attachment."""
        title = "A check by streamapp"
        try:
            reply = await self._service.call(
                "TicketCreate",
                Ticket=new_ticket(self._settings, title) | changes,
                Article=article(title, title),
                DynamicField=fields,
                Attachment={"Filename": ""},
            )
        except Refused as refusal:
            return None if "Attachment->" in refusal.reason else refusal
        raise _Created(reply.get("TicketNumber"))
