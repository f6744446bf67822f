"""JetStream's management API, with the fields of its answers that streamapp reads."""

import time
from typing import Any, TypeVar

import msgspec

from streamapp.connections.nats.connection import Connection
from streamapp.connections.nats.link import Denied, NoResponder, down
from streamapp.errors import SetupError

SECOND = 10**9
"""JetStream counts time in nanoseconds."""

_NOT_FOUND = (10014, 10059)  # consumer, stream
_DENIAL_MEMORY = 60.0

_Answer = TypeVar("_Answer")


class ApiError(msgspec.Struct):
    code: int = 0
    err_code: int = 0
    description: str = ""


class Reply(msgspec.Struct):
    """What all replies share, a stream's confirmation of a message included."""

    error: ApiError | None = None
    seq: int = 0


class StreamConfig(msgspec.Struct):
    name: str
    subjects: list[str] = []
    storage: str = "file"
    discard: str = "old"
    discard_new_per_subject: bool = False
    max_msgs: int = -1
    max_msgs_per_subject: int = -1
    max_bytes: int = -1
    max_age: int = 0
    no_ack: bool = False
    sealed: bool = False
    mirror: Any = None
    sources: Any = None
    subject_transform: Any = None


class StreamState(msgspec.Struct):
    messages: int = 0
    bytes: int = 0


class StreamInfo(msgspec.Struct):
    config: StreamConfig
    state: StreamState


class ConsumerConfig(msgspec.Struct):
    ack_policy: str = "explicit"
    ack_wait: int = 30 * SECOND
    backoff: list[int] = []
    max_deliver: int = -1
    filter_subject: str = ""
    filter_subjects: list[str] = []
    deliver_subject: str = ""
    headers_only: bool = False
    inactive_threshold: int = 0
    max_ack_pending: int = 0
    """Negative for no limit, and 0 until it is known."""
    max_batch: int = 0
    max_bytes: int = 0
    max_expires: int = 0

    @property
    def patience(self) -> float:
        """The shortest wait for an acknowledgement, in seconds. A backoff replaces `ack_wait`."""
        return min(self.backoff or [self.ack_wait]) / SECOND


class ConsumerInfo(msgspec.Struct):
    config: ConsumerConfig
    created: str = ""
    paused: bool = False
    num_pending: int = 0
    num_ack_pending: int = 0
    num_redelivered: int = 0


class _Names(msgspec.Struct):
    streams: list[str] | None = None


class JetStream:
    """Each call may raise `DependencyDown`, of which `Denied` is one."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._denied_until: dict[str, float] = {}

    async def holders(self, subject: str) -> list[str]:
        """The streams that store messages on this subject."""
        names = await self._look("STREAM.NAMES", _Names, {"subject": subject})
        return (names and names.streams) or []

    async def stream(self, name: str) -> StreamInfo | None:
        return await self._look(f"STREAM.INFO.{name}", StreamInfo)

    async def consumer(self, stream: str, name: str) -> ConsumerInfo | None:
        return await self._look(f"CONSUMER.INFO.{stream}.{name}", ConsumerInfo)

    async def create(self, operation: str, request: dict[str, Any]) -> str | None:
        """None if it is done, or else why it is not allowed."""
        try:
            _, error = await self._call(operation, request)
        except Denied as denied:
            return denied.reason
        return error.description if error else None

    async def _look(
        self, operation: str, answer: type[_Answer], request: object = None
    ) -> _Answer | None:
        # Checks run every few seconds, and the server logs each denial as an error.
        if time.monotonic() < self._denied_until.get(operation, 0):
            raise Denied("publish", f"$JS.API.{operation}")
        try:
            reply, error = await self._call(operation, request)
        except Denied as denied:
            if denied.subject.startswith("_INBOX"):
                raise SetupError(
                    f"NATS: {denied.reason}. JetStream replies there: allow it"
                ) from None
            self._denied_until[operation] = time.monotonic() + _DENIAL_MEMORY
            raise
        if error is None:
            return _decode(reply, answer)
        if error.err_code in _NOT_FOUND:
            return None
        raise down(f"JetStream refuses {operation}: {error.description}")

    async def _call(self, operation: str, request: object) -> tuple[bytes, ApiError | None]:
        body = msgspec.json.encode(request) if request else b""
        link = await self.connection.link()
        [reply] = await link.request(f"$JS.API.{operation}", [(body, {})])
        if isinstance(reply, NoResponder):
            raise down(
                'JetStream does not answer: enable it on the server, or set nats.mode = "core"'
            )
        if isinstance(reply, Exception):
            raise reply
        error = _decode(reply, Reply).error
        if error and error.code == 503:
            raise down(f"JetStream is unavailable: {error.description}")
        return reply, error


def _decode(reply: bytes, answer: type[_Answer]) -> _Answer:
    try:
        return msgspec.json.decode(reply, type=answer)
    except ValueError as error:
        raise down(f"JetStream's answer cannot be read: {error}") from None
