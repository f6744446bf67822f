"""A plain handler that notes its call and does nothing, unless the event names a trouble.

Earlier releases run this module too, so it uses only what they have.
"""

import asyncio

from benchmarks.bench.pipelines import calls, origin  # noqa: F401
from streamapp import DependencyDown, Message, PermanentError, Pipeline, TransientError

RETRY_AFTER = 5.0


def identity(message: Message) -> tuple[int]:
    return (message.json["number"],)


def order_key(message: Message) -> str:
    return message.json["key"]


events = Pipeline("events", identity=identity, order_key=order_key)


@events.handler
async def work(message: Message) -> None:
    event = message.json
    calls.note(event["number"], message.attempt)
    if "trouble" in event:
        await _suffer(event["trouble"], message)


async def _suffer(trouble: str, message: Message) -> None:
    """The errors are those that `Http` raises."""
    if trouble == "hangs" or (trouble == "hangs once" and message.attempt == 1):
        await asyncio.Event().wait()
    elif trouble == "down":
        raise DependencyDown("the endpoint", "cannot connect")
    elif trouble == "429":
        raise TransientError("429 Too Many Requests", retry_after=RETRY_AFTER)
    elif trouble == "refused" and not message.redrive:
        raise PermanentError("422 Unprocessable Content")
