"""Sends an alarm's messages to a `Bench`, and reads its ticket as an operator would."""

import itertools
import time
from datetime import timedelta

from tests.alarms.support import BEGAN, body

COMMENTS = {"on_clear": "comment", "on_escalate": "comment", "on_refire": "comment"}
ACTIONS = {"on_clear": "resolve", "on_escalate": "priority", "on_refire": "reopen"}
GROUPED = {"group.by": ["equipment"]}
NO_DASHBOARD = {"dashboard.enabled": False}

_origins = itertools.count()


class Noc:
    """Each message is received after the one before. `wait` moves that clock on."""

    def __init__(self, bench, office):
        self.bench, self.office = bench, office
        self.now = time.time()
        self.history = []

    def wait(self, hours):
        self.now += hours * 3600

    def firing(self, id=7, severity="MAJOR", minute=0, **changes):
        """The message of an alarm that began at that minute."""
        self.now += 0.001
        began = (BEGAN + timedelta(minutes=minute)).isoformat()
        data = body(id, severity=severity, **{"init_time": began} | changes)
        return self.bench.message(data, f"m{next(_origins)}", received=self.now)

    def clearing(self, id=7, **changes):
        return self.firing(id, status="CLEARED", **changes)

    async def deliver(self, message):
        message.result = await self.bench.plan.steps.handler(message)
        self.history.append(message)
        return message.result

    async def fire(self, *arguments, **changes):
        return await self.deliver(self.firing(*arguments, **changes))

    async def clear(self, *arguments, **changes):
        return await self.deliver(self.clearing(*arguments, **changes))

    async def comments(self, ticket):
        """The heading of each, in alphabetical order."""
        headings = (subject.partition(":")[0] for subject, _ in await self.office.notes(ticket))
        return sorted(heading for heading in headings if " alarm " not in heading)

    async def status(self, ticket):
        return (await self.bench.desk.ticket_state(ticket)).status

    async def priority(self, ticket):
        return (await self.bench.desk.ticket_state(ticket)).priority

    async def trace(self, message):
        return await self.bench.plan.steps.trace(message)
