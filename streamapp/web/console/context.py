"""What every page has at hand."""

import asyncio
from collections.abc import Sequence

from aiohttp import web

from streamapp.deadletters import BadRequest, DeadLetters
from streamapp.errors import DependencyDown
from streamapp.runtime.application import Application
from streamapp.runtime.reports import Reporter
from streamapp.settings.plans import Plan
from streamapp.web.console.jobs import Jobs

PAGE_TIMEOUT = 8.0
"""How long a page waits for PostgreSQL or Kafka."""


class Console:
    """The state that one worker's console pages share."""

    def __init__(self, app: Application, plans: Sequence[Plan], reporter: Reporter) -> None:
        self.app = app
        self.plans = plans
        self.reporter = reporter
        self.jobs = Jobs(app.kafka, reporter)
        self.tracing = asyncio.Semaphore(2)
        """Each trace is a process."""
        self._dead_letters: DeadLetters | None = None

    @property
    def dead_letters(self) -> DeadLetters:
        """With a pool of its own, so that no page keeps a pipeline or the index waiting."""
        if self._dead_letters is None:
            self._dead_letters = DeadLetters(self.app.settings, self.app.kafka, self.plans)
        return self._dead_letters

    def plan(self, name: str) -> Plan:
        for plan in self.plans:
            if plan.name == name:
                return plan
        raise BadRequest(f"no pipeline {name[:50]!r} is configured")

    def require_kafka(self) -> None:
        """Spare the visitor a wait for what the worker's own checks know already."""
        own = self.reporter.report().pipelines.values()
        problems = [pipeline.dependencies.get("kafka") for pipeline in own]
        if all(problems):
            raise DependencyDown("kafka", problems[0] or "")

    async def close(self) -> None:
        if self._dead_letters:
            await self._dead_letters.close()


CONSOLE = web.AppKey("console", Console)
USER = web.RequestKey("user", str)
"""Empty for a stranger."""
