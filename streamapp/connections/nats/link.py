"""One connection to one server, from login until it is lost. It is never reopened."""

import asyncio
import contextlib
import itertools
import re
import secrets
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from nats import errors

from streamapp.connections.causes import why_not_connected
from streamapp.connections.nats.client import RawClient, Receiver
from streamapp.connections.nats.headers import write_headers
from streamapp.errors import DependencyDown, PermanentError, Unavailable
from streamapp.redaction import explain

TIMEOUT = 5
"""For a login, or for the replies to one batch."""
_PING_INTERVAL = 2
"""The third ping in a row that finds the last unanswered ends the link."""

Publication: TypeAlias = tuple[bytes, Mapping[str, str]]
"""A body and its headers."""

_VIOLATION = re.compile(r'permissions violation for (publish|subscription) to "(.*?)"(?: |$)')
_IN_DOMAIN = re.compile(r"^\$JS\.[^.]+\.API\.")


def down(reason: str) -> DependencyDown:
    return DependencyDown("nats", reason)


class Denied(DependencyDown):
    """The user lacks a permission. Callers decide whether that is more than an outage."""

    def __init__(self, action: str, subject: str) -> None:
        super().__init__("nats", f"this user may not {action} to {subject}")
        self.subject = subject


class Silence(DependencyDown):
    def __init__(self, subject: str) -> None:
        super().__init__("nats", f"no answer{subject and f' on {subject}'} within {TIMEOUT} s")


class NoResponder(Unavailable):
    def __init__(self, subject: str) -> None:
        super().__init__("nats", f"no stream or service answers on {subject}")


class _Replies:
    """Messages on one subject, and the reply or error that each has met so far."""

    def __init__(self, subject: str, size: int) -> None:
        self.subject = subject
        self.outcomes: list[Any] = [None] * size
        self.open = size
        self.done: asyncio.Future[object] = asyncio.get_running_loop().create_future()

    def settle(self, index: int, outcome: bytes | Exception) -> None:
        if self.outcomes[index] is None:
            self.outcomes[index] = outcome
            self.open -= 1
            if not self.open and not self.done.done():
                self.done.set_result(None)

    def fail(self, error: Exception) -> None:
        for index in range(len(self.outcomes)):
            self.settle(index, error)


class Link:
    """One logged-in connection, with deadlines on its requests."""

    def __init__(self) -> None:
        self.lost: asyncio.Future[DependencyDown] = asyncio.get_running_loop().create_future()
        """Gives the reason, once the link has ended."""
        self._client = RawClient(self._ended)
        self._batches: dict[int, _Replies] = {}
        self._numbers = itertools.count()
        self._subscribed: dict[str, str] = {}
        self._inbox = ""
        self._last_error: Exception | None = None

    async def open(self, url: str, **login: Any) -> None:
        try:
            async with asyncio.timeout(TIMEOUT):
                await self._client.connect(
                    url,
                    error_cb=self._on_error,
                    connect_timeout=TIMEOUT,
                    ping_interval=_PING_INTERVAL,
                    # nats-py must neither reconnect nor buffer: callers have to hear of a loss.
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    pending_size=0,
                    **login,
                )
        except BaseException as error:
            cause = self._last_error if isinstance(error, errors.NoServersError) else error
            await self.close()
            if isinstance(error, Exception):
                raise down(self._why_not_open(cause or error)) from None
            raise

    def _why_not_open(self, error: BaseException) -> str:
        if "authorization violation" in str(error).lower():
            return "the login was refused (Authorization Violation): check nats.auth"
        if isinstance(error, errors.SecureConnWantedError):
            return "the server does not offer TLS"
        if isinstance(error, OSError | EOFError) and not isinstance(error, TimeoutError):
            wanted = bool(self.greeting.get("tls_verify"))
            hint = "it wants a client certificate that it trusts" * wanted
            return why_not_connected(error, if_closed=hint)
        return _describe(error)

    async def close(self) -> None:
        await self._client.close()

    @property
    def max_payload(self) -> int:
        return self._client.max_payload

    @property
    def greeting(self) -> Mapping[str, Any]:
        return self._client.greeting

    async def request(
        self, subject: str, messages: Sequence[Publication]
    ) -> list[bytes | Exception]:
        """Publish in order, and give JetStream's reply to each message or the reason for none."""
        if not self._inbox:
            self._inbox = new_inbox()
            await self._listen(f"{self._inbox}.*.*", self._on_reply)
        with self._batch(subject, len(messages)) as (number, batch):
            await self._publish(batch, messages, f"{self._inbox}.{number}.")
            await self._wait(batch)
        return batch.outcomes

    async def broadcast(
        self, subject: str, messages: Sequence[Publication]
    ) -> list[Exception | None]:
        """Publish in order, and give None for each message that the server has taken."""
        with self._batch(subject, len(messages)) as (_, batch):
            await self._publish(batch, messages, "")
            if not batch.done.done():
                await self._client.ping(batch.done)
            await self._wait(batch)
        return batch.outcomes

    async def ping(self) -> None:
        """Return once the server has dealt with everything sent so far."""
        with self._batch("", 1) as (_, batch):
            if not batch.done.done():
                await self._client.ping(batch.done)
            await self._wait(batch)
        if error := batch.outcomes[0]:
            raise error

    async def tell(self, subjects: Sequence[str], body: bytes, reply: str = "") -> None:
        """Publish one body to each subject, without confirmation."""
        self.require_open()
        if subjects:
            rest = b" %b %d\r\n%b\r\n" % (reply.encode(), len(body), body)
            commands = (rest + b"PUB ").join(map(str.encode, subjects))
            await self._client.send(b"PUB " + commands + rest)

    @contextlib.asynccontextmanager
    async def subscription(
        self, subject: str, receiver: Receiver, queue: str = ""
    ) -> AsyncIterator[None]:
        """Leaving the block without an error waits for the messages that are on their way."""
        sid = await self._listen(subject, receiver, queue)
        try:
            try:
                await self.ping()
                yield
            finally:
                await self._client.send(b"UNSUB %b\r\n" % sid)
            await self.ping()
        finally:
            del self._client.receivers[sid]
            self._subscribed.pop(subject.lower(), None)

    async def _listen(self, subject: str, receiver: Receiver, queue: str = "") -> bytes:
        self.require_open()
        self._subscribed[subject.lower()] = "_INBOX.>" if subject.startswith("_INBOX.") else subject
        self._client.receivers[sid := b"%d" % next(self._numbers)] = receiver
        await self._client.send(f"SUB {subject} {queue} ".encode() + sid + b"\r\n")
        return sid

    def require_open(self) -> None:
        if self.lost.done():
            raise self.lost.result().with_traceback(None)

    @contextlib.contextmanager
    def _batch(self, subject: str, size: int) -> Iterator[tuple[int, _Replies]]:
        batch = self._batches[number := next(self._numbers)] = _Replies(subject, size)
        if self.lost.done():
            batch.fail(self.lost.result())
        try:
            yield number, batch
        finally:
            del self._batches[number]

    async def _publish(self, batch: _Replies, messages: Sequence[Publication], inbox: str) -> None:
        """With an inbox, each message's reply subject is that with the message's index."""
        subject, prefix, limit = batch.subject.encode(), inbox.encode(), self.max_payload
        commands: list[bytes] = []
        for index, (body, headers) in enumerate(messages):
            try:
                block = write_headers(headers) if headers else b""
            except PermanentError as error:
                batch.settle(index, error)
                continue
            size = len(block) + len(body)
            route = b"%b %b%d" % (subject, prefix, index) if prefix else subject
            if size > limit:  # The server would close the connection.
                batch.settle(index, too_large(size, limit))
            elif block:
                commands.append(
                    b"HPUB %b %d %d\r\n%b%b\r\n" % (route, len(block), size, block, body)
                )
            else:
                commands += (b"PUB %b %d\r\n" % (route, size), body, b"\r\n")
        await self._client.send(b"".join(commands))

    async def _wait(self, batch: _Replies) -> None:
        if batch.open and not (await asyncio.wait([batch.done], timeout=TIMEOUT))[0]:
            batch.fail(Silence(batch.subject))

    def _on_reply(self, subject: bytes, _: bytes, body: bytes, headers: bytes) -> None:
        try:
            _, number, index = subject.rsplit(b".", 2)
            batch = self._batches[int(number)]
            if headers.startswith(b"NATS/1.0 503") and not body:
                batch.settle(int(index), NoResponder(batch.subject))
            elif body.startswith(b"{") or batch.subject.startswith("$JS.ACK."):
                batch.settle(int(index), body)
        except (LookupError, ValueError):
            pass  # Late or, like anything that is not JSON, some other subscriber's answer.

    async def _on_error(self, error: Exception) -> None:
        """A denied request gets no reply. The server only names its subject, here in lower case."""
        self._last_error = error
        if not (violation := _VIOLATION.search(str(error))):
            return
        action, subject = violation.groups()
        if action == "subscription":
            self._ended(Denied("subscribe", self._subscribed.get(subject, subject)))
            await self.close()
            return
        for batch in self._batches.values():
            # A server maps its own domain's subjects to the plain ones before it judges them.
            for judged in (batch.subject, _IN_DOMAIN.sub("$JS.API.", batch.subject)):
                if batch.open and judged.lower() == subject:
                    batch.fail(Denied("publish", judged))

    def _ended(self, reason: DependencyDown | None = None) -> None:
        if not self.lost.done():
            reason = reason or down(f"the connection ended: {_describe(self._client.last_error)}")
            self.lost.set_result(reason)
            for batch in self._batches.values():
                batch.fail(reason)


def new_inbox() -> str:
    return f"_INBOX.{secrets.token_hex(8)}"


def too_large(size: int, limit: int) -> PermanentError:
    return PermanentError(
        f"a message of {size:,} bytes is above the NATS server's max_payload of {limit:,}",
        kind="oversized",
    )


def _describe(error: BaseException | None) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer within {TIMEOUT} s"
    return explain(error).removeprefix("nats: ") if error else "it was closed"
