"""Alarms, and a view of each desk as its operator has it."""

import asyncio
import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from agents.alarms.desks.builtin import BuiltinDesk
from agents.alarms.markers import marker_for
from agents.alarms.testing import Office
from streamapp import Message

BEGAN = datetime(2026, 4, 2, 10, 15, 30, tzinfo=UTC)
HOUR = timedelta(hours=1)
SERVERS = [pytest.param(it, marks=pytest.mark.xdist_group(it)) for it in ("rt", "znuny")]


def body(id=7, **changes):
    """A qualifying alarm. A field that is given as `...` is left out."""
    alarm = {
        "id": id,
        "status": "ACTIVE",
        "phase": "FINALIZED",
        "severity": "CRITICAL",
        "description": "Link down",
        "init_time": "2026-04-02T10:15:30",
        "services": ["GEANT-IP"],
        "equipment": ["rt1.ams"],
    } | changes
    return json.dumps({key: value for key, value in alarm.items() if value is not ...}).encode()


def message(data, origin="a", **details):
    return Message("alarms", data, origin, details.pop("received", time.time()), **details)


class Bench:
    """The pipeline's steps on real servers, called as a worker calls them."""

    def __init__(self, site):
        self.site = site
        self.plan = site.plan("alarms")
        needs = {need.name: need for need in self.plan.pipeline.needs}
        self.intents, self.desk = needs["postgres"], needs["desk"]
        self.dashboard = needs.get("dashboard")

    async def provision(self):
        for need in self.plan.pipeline.needs:
            for finding in await need.survey():
                if finding.create:
                    await finding.create()
        return self

    async def close(self):
        for need in self.plan.pipeline.needs:
            await need.close()

    def message(self, data=None, origin="a", **details):
        made = message(data or body(), origin, **details)
        made.value = self.plan.pipeline.decode(made)
        return made

    async def handle(self, data=None, origin="a", **details):
        return await self.plan.steps.handler(self.message(data, origin, **details))

    def marker(self, id=7):
        return marker_for(self.plan.options.installation or self.site.name, str(id))


async def ticket_ref(site, id=7):
    return (await site.sql(f"SELECT ticket_ref FROM dashboard_alarm WHERE id = {id}"))[0][0]


class BuiltinOffice(Office):
    def __init__(self, site):
        self.site = site

    async def plan(
        self, start=BEGAN - HOUR, end=BEGAN + HOUR, services=("GEANT-IP",), equipment=()
    ):
        insert = """
            INSERT INTO desk_tickets (subject, starts, ends, services, equipment)
            VALUES ('Planned work', $1, $2, $3, $4) RETURNING id::text
        """
        return (await self.site.sql(insert, start, end, services, equipment))[0][0]

    async def close(self, ticket):
        await self.site.sql("UPDATE desk_tickets SET status = 'closed' WHERE id = $1", int(ticket))

    async def tickets(self):
        query = "SELECT id::text, subject FROM desk_tickets WHERE starts IS NULL ORDER BY 1"
        return await self.site.sql(query)

    async def notes(self, ticket):
        query = """
            SELECT subject, body FROM desk_tickets WHERE id = $1 AND starts IS NULL
            UNION ALL SELECT subject, body FROM desk_comments WHERE ticket_id = $1
        """
        return await self.site.sql(query, int(ticket))


class RtOffice(Office):
    def __init__(self, site, rt):
        self.rt = rt
        self.settings = rt.queues(site.name)
        options = {"desk": "rt", "installation": site.name, "rt": dict(self.settings)}
        site.configure({f"pipelines.alarms.{key}": value for key, value in options.items()})

    async def plan(
        self, start=BEGAN - HOUR, end=BEGAN + HOUR, services=("GEANT-IP",), equipment=()
    ):
        return self.rt.plan(self.settings["maintenance_queue"], start, end, services, equipment)

    async def close(self, ticket):
        self.rt.call("PUT", f"/ticket/{ticket}", json={"Status": "resolved"})

    async def merge(self, ticket, into):
        self.rt.call("PUT", f"/ticket/{ticket}", json={"MergeInto": into})

    async def tickets(self):
        return self.rt.tickets(self.settings["queue"])

    async def notes(self, ticket):
        return self.rt.notes(ticket)


class PlainDesk(BuiltinDesk):
    """The built-in desk with the weaknesses of real ones: it writes as often as it is asked.

    A test sets `before`, `after` or `searched` to a coroutine function, which runs once at that
    point, and `blind` for a search that lags.
    """

    idempotent = False
    blind = False
    before = after = searched = None

    async def find(self, marker):
        query = """
            SELECT id::text FROM desk_tickets WHERE strpos(subject, $1) > 0
            UNION ALL SELECT ticket_id::text FROM desk_comments WHERE strpos(subject, $1) > 0
        """
        found = None if self.blind else await self.fetchval(query, marker)
        await self._run("searched")
        return found

    async def create(self, note):
        insert = "INSERT INTO desk_tickets (subject, body) VALUES ($1, $2) RETURNING id::text"
        return await self._insert(insert, note.subject, note.text)

    async def comment(self, ticket, note):
        insert = """
            INSERT INTO desk_comments (subject, body, ticket_id) VALUES ($1, $2, $3)
            RETURNING ticket_id::text
        """
        return await self._insert(insert, note.subject, note.text, int(ticket))

    async def _insert(self, *statement):
        await self._run("before")
        ticket = await self.fetchval(*statement)
        await self._run("after")
        return ticket

    async def _run(self, point):
        if step := getattr(self, point):
            setattr(self, point, None)
            await step()


class Gate:
    """A step that stands still until it is opened."""

    def __init__(self):
        self.reached, self.open = asyncio.Event(), asyncio.Event()

    async def __call__(self):
        self.reached.set()
        await self.open.wait()


def failing(error):
    async def step():
        raise error

    return step
