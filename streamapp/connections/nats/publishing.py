"""Publishes many messages at once, and sorts out what became of each."""

from collections.abc import Iterator, Sequence

import msgspec

from streamapp.connections.nats.connection import Connection
from streamapp.connections.nats.jetstream import Reply
from streamapp.connections.nats.link import Denied, Publication, down
from streamapp.errors import DependencyDown, PermanentError, TransientError

# What may await confirmation at one time, well below the point where a stream sheds load.
_WINDOW = 2000
_WINDOW_BYTES = 4 * 2**20

_TOO_LARGE = (10054, 10097)  # body, headers
_SEALED = 10109
_ROLLUP_REFUSED = 10111
_DUPLICATE_IN_FLIGHT = 10158

_decode = msgspec.json.Decoder(Reply).decode


class Refused(DependencyDown):
    """The stream is there, but stores nothing for now."""


async def publish(
    connection: Connection, subject: str, messages: Sequence[Publication], *, core: bool = False
) -> list[Exception | None]:
    """None for each message that a stream has stored or, with ``core``, the server has taken."""
    outcomes: list[Exception | None] = []
    for window in _windows(messages):
        try:
            link = await connection.link()
        except DependencyDown as outage:
            outcomes.append(outage)
        else:
            replies = await (link.broadcast if core else link.request)(subject, window)
            outcomes += [_outcome(subject, reply) for reply in replies]
        if isinstance(last := outcomes[-1], DependencyDown):
            return outcomes + [last] * (len(messages) - len(outcomes))
    return outcomes


def _windows(messages: Sequence[Publication]) -> Iterator[Sequence[Publication]]:
    start = size = 0
    for end, (body, _) in enumerate(messages, 1):
        size += len(body)
        if size >= _WINDOW_BYTES or end - start == _WINDOW or end == len(messages):
            yield messages[start:end]
            start, size = end, 0


def _outcome(subject: str, reply: bytes | Exception | None) -> Exception | None:
    if not isinstance(reply, bytes):
        if isinstance(reply, Denied) and reply.subject == subject:
            return PermanentError(f"NATS denied the publish: {reply.reason}")
        return reply
    try:
        answer = _decode(reply)
    except ValueError:
        answer = Reply()
    if (error := answer.error) is None:
        return None if answer.seq else down(f"something other than a stream answers on {subject}")
    reason = f"the stream for {subject} refused the message: {error.description}"
    if error.err_code in _TOO_LARGE:
        return PermanentError(reason, kind="oversized")
    if error.err_code == _DUPLICATE_IN_FLIGHT:
        return TransientError(reason)
    if error.err_code == _ROLLUP_REFUSED or (error.code == 400 and error.err_code != _SEALED):
        return PermanentError(reason)
    return Refused("nats", reason)
