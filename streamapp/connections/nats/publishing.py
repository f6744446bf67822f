"""Publishes many messages at once, and sorts out what became of each."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from streamapp.connections.nats.connection import Connection
from streamapp.connections.nats.jetstream import ApiError, Reply
from streamapp.connections.nats.link import Denied, Publication
from streamapp.errors import DependencyDown, PermanentError, TransientError, Unavailable

# What may await confirmation at one time, well below the point where a stream sheds load.
_WINDOW = 2000
_WINDOW_BYTES = 4 * 2**20

_TOO_LARGE = (10054, 10097)  # body, headers
_TOO_LARGE_TO_STORE = ("message too large", "message to large")  # These share a full disk's code.
_NO_ROOM = (10002, 10109, 10120)  # quota used, sealed, no quota; all 400, like a bad header
_ROLLUP_REFUSED = 10111
_DUPLICATE_IN_FLIGHT = 10158

_decode = msgspec.json.Decoder(Reply).decode


class Refused(Unavailable):
    """NATS is there, but would store no other message of this size either."""

    def __init__(self, reason: str) -> None:
        super().__init__("nats", reason)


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
            outcomes += [
                _outcome(subject, headers, reply)
                for (_, headers), reply in zip(window, replies, strict=True)
            ]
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


def _outcome(
    subject: str, headers: Mapping[str, str], reply: bytes | Exception | None
) -> Exception | None:
    if not isinstance(reply, bytes):
        return Refused(f"{reply.reason}: allow that") if isinstance(reply, Denied) else reply
    try:
        answer = _decode(reply)
    except ValueError:
        answer = Reply()
    if (error := answer.error) is None:
        return None if answer.seq else Refused(f"what answers on {subject} is not a stream")
    reason = f"the stream for {subject} refused the message: {error.description}"
    if error.err_code in _TOO_LARGE or error.description in _TOO_LARGE_TO_STORE:
        return PermanentError(reason, kind="oversized")
    if error.err_code == _DUPLICATE_IN_FLIGHT:
        return TransientError(reason)
    return PermanentError(reason) if _blames_a_header(error, headers) else Refused(reason)


def _blames_a_header(error: ApiError, headers: Mapping[str, str]) -> bool:
    """Apart from its size, a message can be at fault only by what its headers ask of JetStream."""
    asks = any(name.startswith("Nats-") and name != "Nats-Msg-Id" for name in headers)
    bad_request = error.code == 400 and error.err_code not in _NO_ROOM
    return asks and (bad_request or error.err_code == _ROLLUP_REFUSED)
