"""JetStream's management API, with the fields of its answers that streamapp reads."""

import asyncio
import math
import shlex
import time
from typing import Any, TypeVar

import msgspec

from streamapp.connections.nats.connection import Connection
from streamapp.connections.nats.link import Denied, NoResponder, down
from streamapp.dependency import Finding
from streamapp.errors import DependencyDown, SetupError
from streamapp.settings.model import NatsSettings

SECOND = 10**9
"""JetStream counts time in nanoseconds."""

_NOT_FOUND = (10014, 10059)  # consumer, stream
_DENIAL_MEMORY = 60.0
_SILENCE_MEMORY = 600.0
_ACCOUNT_SECONDS = 1.0
"""Less than a check may take, so that silence here does not fail it."""
_REFUSED_SETTINGS = {
    10074: "stream_limits.replicas",
    10113: "stream_limits.max_bytes",
    10121: "consumer_rules.max_ack_pending",
    10122: "stream_limits.max_bytes",
}

_Answer = TypeVar("_Answer")


class ApiError(msgspec.Struct):
    code: int = 0
    err_code: int = 0
    description: str = ""


class Reply(msgspec.Struct, gc=False):
    """What all replies share, a stream's confirmation of a message included."""

    error: ApiError | None = None
    seq: int = 0


class StreamConfig(msgspec.Struct):
    name: str
    subjects: list[str] = []
    storage: str = "file"
    num_replicas: int = 1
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
    priority_groups: list[str] = []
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


class AccountLimits(msgspec.Struct):
    max_memory: int = -1
    max_storage: int = -1


class Usage(msgspec.Struct):
    memory: int = 0
    storage: int = 0
    limits: AccountLimits = msgspec.field(default_factory=AccountLimits)


class AccountInfo(Usage):
    tiers: dict[str, Usage] = {}


class _Names(msgspec.Struct):
    streams: list[str] | None = None


class JetStream:
    """Each call may raise `DependencyDown`, of which `Denied` is one."""

    def __init__(self, connection: Connection, settings: NatsSettings) -> None:
        self.connection = connection
        self.domain = settings.domain
        self.prefix = "$JS.API"
        self._choice: list[str] = []
        """The flag that takes the `nats` tool to the same JetStream."""
        if settings.domain:
            self.prefix = f"$JS.{settings.domain}.API"
            self._choice = [f"--js-domain={settings.domain}"]
        elif settings.api_prefix:
            self.prefix = settings.api_prefix.rstrip(".")
            self._choice = [f"--js-api-prefix={self.prefix}"]
        self._denials: dict[str, tuple[float, Denied]] = {}
        self._account_unknown_until = 0.0

    def command(self, verb: str, *arguments: str) -> str:
        """A command for NATS's own tool, ready to paste."""
        return f"`nats {verb} {shlex.join([*arguments, *self._choice])}`"

    async def survey(self) -> list[Finding]:
        """Warns if the server may be a leaf node, and the settings do not say which JetStream."""
        server = (await self.connection.link()).greeting
        domain, name = server.get("domain"), server.get("server_name")
        # A leaf node outside a cluster gives its own name as its cluster's.
        lone_leaf = server.get("jetstream") and server.get("cluster") == name
        if self._choice or not (domain or lone_leaf):
            return []
        own = f'nats.domain = "{domain}"' if domain else f'nats.api_prefix = "{self.prefix}"'
        detail = (
            "streams are sought and created in this server's own JetStream, so on a leaf node the "
            f"hub's are not seen: set nats.domain to the hub's, or {own} to confirm this one"
        )
        return [Finding("NATS JetStream", "warning", detail)]

    async def account(self) -> AccountInfo | None:
        """None if it is unknown. A user need not be allowed to look, and may get no answer."""
        if time.monotonic() < self._account_unknown_until:
            return None
        try:
            async with asyncio.timeout(_ACCOUNT_SECONDS):
                return await self._look("INFO", AccountInfo)
        except Denied:
            self._account_unknown_until = math.inf
        except (DependencyDown, TimeoutError):
            await (await self.connection.link()).ping()  # unless the server itself is away
            self._account_unknown_until = time.monotonic() + _SILENCE_MEMORY
        return None

    async def holders(self, subject: str) -> list[str]:
        """The streams that store messages on this subject."""
        names = await self._look("STREAM.NAMES", _Names, {"subject": subject})
        return (names and names.streams) or []

    async def stream(self, name: str) -> StreamInfo | None:
        return await self._look(f"STREAM.INFO.{name}", StreamInfo)

    async def consumer(self, stream: str, name: str) -> ConsumerInfo | None:
        return await self._look(f"CONSUMER.INFO.{stream}.{name}", ConsumerInfo)

    async def create(self, operation: str, request: dict[str, Any], recipe: str) -> str | None:
        """None if it is done, or else the cause and the remedy. ``recipe`` does the same."""
        try:
            _, error = await self._call(operation, request)
        except Denied as denied:
            return f"{denied.reason}. Have an administrator run {recipe}"
        if error is None:
            return None
        # The server would refuse an administrator the same values.
        if setting := _REFUSED_SETTINGS.get(error.err_code):
            return f"{error.description}. Set nats.{setting} to what the server allows"
        return f"{error.description}. Remove that cause, or create it with values that avoid it"

    async def _look(
        self, operation: str, answer: type[_Answer], request: object = None
    ) -> _Answer | None:
        # Checks run every few seconds, and the server logs each denial as an error.
        if (denial := self._denials.get(operation)) and time.monotonic() < denial[0]:
            raise denial[1].with_traceback(None)
        try:
            reply, error = await self._call(operation, request)
        except Denied as denied:
            if denied.subject.startswith("_INBOX"):
                raise SetupError(
                    f"NATS: {denied.reason}. JetStream replies there: allow it"
                ) from None
            self._denials[operation] = time.monotonic() + _DENIAL_MEMORY, denied
            raise
        if error is None:
            return _decode(reply, answer)
        if error.err_code in _NOT_FOUND:
            return None
        raise down(f"JetStream refuses {operation}: {error.description}")

    async def _call(self, operation: str, request: object) -> tuple[bytes, ApiError | None]:
        body = msgspec.json.encode(request) if request else b""
        link = await self.connection.link()
        [reply] = await link.request(f"{self.prefix}.{operation}", [(body, {})])
        if isinstance(reply, NoResponder):
            raise down(
                f"JetStream does not answer on {self.prefix}: enable it on the server, "
                'check nats.domain and nats.api_prefix, or set nats.mode = "core"'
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
