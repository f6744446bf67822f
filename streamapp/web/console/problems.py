"""What the console says in place of a page."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from aiohttp import web

from streamapp.deadletters import BadRequest, NotFound
from streamapp.errors import DependencyDown, SetupError, StreamappError
from streamapp.redaction import explain


@dataclass
class Problem(Exception):
    status: int
    title: str
    advice: str
    """Backticks mark code."""
    cause: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)


LOCKED = Problem(
    403,
    "Messages and actions need a login",
    "This console can be reached from beyond its own machine, so it shows figures only. Add a "
    "user under `[console.users]`, or set `console.user_header` and `console.trusted_proxies` "
    "for a proxy that logs people in, and restart the worker. `streamapp dlq` works meanwhile.",
)

_OUTAGES = {
    "postgres": (
        "The dead-letter index is unavailable",
        "Nothing is lost: dead letters are kept in Kafka, and the index catches up once "
        "PostgreSQL is back. The overview shows what else is down.",
    ),
    "kafka": (
        "Kafka is unavailable",
        "Actions, traces and what waits need Kafka. The overview shows what else is down.",
    ),
}


def problem_of(error: Exception) -> Problem:
    cause = explain(error)
    match error:
        case Problem():
            return error
        case DependencyDown() if error.dependency in _OUTAGES:
            return Problem(503, *_OUTAGES[error.dependency], cause)
        case TimeoutError():
            advice = "PostgreSQL or Kafka is down or very busy: the overview shows their state."
            return Problem(503, "No answer in time", advice)
        case SetupError():
            return Problem(503, "This needs setting up", cause[:1].upper() + cause[1:] + ".")
        case NotFound():
            return Problem(404, "No such dead letter", "Check the id, or search the list.", cause)
        case BadRequest():
            return Problem(400, "That cannot be done", "Go back and correct it.", cause)
        case StreamappError():
            return Problem(503, "That did not work", "It is safe to try again.", cause)
        case web.HTTPRequestEntityTooLarge():
            return Problem(413, "That is too large", "Nothing was changed. Send a smaller body.")
        case web.HTTPMethodNotAllowed():
            allowed = {"Allow": error.headers["Allow"]}
            return Problem(405, "Not this way", "Use the console's own buttons.", headers=allowed)
        case web.HTTPException():
            return Problem(error.status, "No such page", "Check the address.")
    return Problem(500, "The console has a fault", "This worker's log has the details.")
