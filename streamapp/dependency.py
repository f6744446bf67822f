"""Something outside the worker that a pipeline needs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal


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
