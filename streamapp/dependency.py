"""Something outside the worker that a pipeline needs."""

import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

from streamapp.errors import DependencyDown, PermanentError, SetupError

log = logging.getLogger(__name__)

rerunning = ContextVar("rerunning", default=False)
"""A replay is running the handler for a message whose outward effects have happened."""


@dataclass(frozen=True)
class Finding:
    """The state of one resource on a server: a topic, a stream, a queue, a schema."""

    resource: str
    state: Literal["ok", "warning", "missing", "wrong"]
    detail: str = ""
    """What is amiss and the remedy; for a missing resource, what an administrator must create."""
    create: Callable[[], Awaitable[None]] | None = None
    """Creates the missing resource, or raises `SetupError` where that is not permitted."""
    command: str = ""
    """Shell commands with which an administrator can put it right, for `provision --dry-run`."""


class Dependency:
    """A server that is checked for readiness, and waited for while it is down.

    A subclass needs only a ``name`` and `check`.
    """

    name: str

    def configure(self, settings: Any, pipeline: str) -> None:
        """Take what is needed from the worker's settings. Called once, and connects to nothing."""

    async def check(self) -> None:
        """Return if the server can take work now; otherwise raise, with the reason."""
        raise NotImplementedError

    async def survey(self) -> list[Finding]:
        """Look at the resources that must exist, in the order to create them. Changes nothing."""
        return []

    async def close(self) -> None:
        """Let go of connections."""


async def ensure(server: str, survey: Callable[[], Awaitable[list[Finding]]]) -> list[Finding]:
    """Create what is missing, and return the findings afterwards. `SetupError` if it cannot."""
    for _ in range(4):  # one resource can hide another, as a stream does its consumer
        findings = await survey()
        missing = [finding for finding in findings if finding.state == "missing"]
        wrong = [finding for finding in findings if finding.state == "wrong"]
        if stuck := wrong or [finding for finding in missing if not finding.create]:
            raise SetupError("; ".join(map(describe, stuck)))
        if not missing:
            return findings
        for finding in missing:
            if finding.create:
                await finding.create()
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        log.info("Created %s%s", missing[0].resource, more)
    raise DependencyDown(server, f"{missing[0].resource} was created, but is not there yet")


def describe(finding: Finding) -> str:
    return f"{finding.resource} is {finding.state}: {finding.detail}"


def refuse_in_a_replay(name: str) -> None:
    if rerunning.get():
        raise PermanentError(
            f"a replay must not call {name} a second time: a replayable handler may use only its "
            "database and its outputs' send"
        )
