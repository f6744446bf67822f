"""Publishes to one exchange with confirms, over a connection that many callers share."""

import asyncio
import re
from collections.abc import Coroutine, Iterator, Sequence
from typing import Any, TypeVar

from aiormq import spec
from aiormq.abc import AbstractChannel
from aiormq.exceptions import ChannelClosed, DeliveryError, PublishError

from streamapp.connections.rabbitmq.link import NAME, Broker, Link
from streamapp.errors import DependencyDown, PermanentError, TransientError, Unavailable
from streamapp.output import Send
from streamapp.records import MAX_HEADERS, size_of
from streamapp.redaction import explain

MAX_BODY = 16 * 2**20
"""RabbitMQ 4's default ``max_message_size``."""
_MAX_KEY, _MAX_HEADER_NAME = 255, 128
_WINDOW = 500
_PERSISTENT = 2
_SIZE_LIMIT = re.compile(r"larger than (?:configured )?max size (\d+)")
_KEY_DENIED = "access to topic"

_T = TypeVar("_T")


class Bystander(Unavailable):
    """The broker closed the channel because of another caller's message."""


class Publisher:
    """Connects on first use, and again whenever the connection has been lost."""

    def __init__(self, broker: Broker, exchange: str) -> None:
        self.max_body = MAX_BODY
        """Lower once the broker has refused a message, which is the only way that it tells."""
        self.broker = broker
        self._exchange = exchange
        self._link: Link | None = None
        self._channels: dict[bool, AbstractChannel] = {}
        """By whether it has confirms. The other is transactional."""
        self._attempts: dict[bool, asyncio.Task[tuple[Link, AbstractChannel]]] = {}
        self._opening = asyncio.Lock()
        self._probe: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[Any]] = set()

    async def publish(self, sends: Sequence[Send]) -> None:
        for window in _windows(sends):
            self._require_unblocked()
            for send in window:  # the limit may have been learnt since it was stored
                verify(send, self.max_body)
            link, channel = await self._channel(confirms=True)
            await asyncio.shield(self._spawn(self._publish(link, channel, window)))

    async def probe(self) -> None:
        """Publish in a transaction, and roll it back: the broker judges it, and delivers nothing.

        Raises a refusal as `ChannelClosed`.
        """
        self._require_unblocked()
        if self._probe is None or self._probe.done():
            self._probe = self._spawn(self._pretend())
        probe = self._probe
        while not (await asyncio.wait([probe], timeout=0.2))[0]:
            self._require_unblocked()
        probe.result()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        link, self._link = self._link, None
        if link:
            await link.close()

    def _spawn(self, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        """Cancelling a call ends its connection, so a caller who gives up must not reach it."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task

    def _require_unblocked(self) -> None:
        if self._link and (reason := self._link.wire.blocked) and not self._link.wire.lost.done():
            raise Unavailable(NAME, f"the broker blocks publishers ({reason}): clear its alarm")

    async def _channel(self, *, confirms: bool) -> tuple[Link, AbstractChannel]:
        """One attempt serves all callers. In turns, the last would wait out all their timeouts."""
        link, channel = self._link, self._channels.get(confirms)
        if link and channel and not (link.wire.lost.done() or channel.is_closed):
            return link, channel
        attempt = self._attempts.get(confirms)
        if attempt is None or attempt.done():
            attempt = self._attempts[confirms] = self._spawn(self._reopen(confirms))
        return await asyncio.shield(attempt)

    async def _reopen(self, confirms: bool) -> tuple[Link, AbstractChannel]:
        async with self._opening:
            if self._link is None or self._link.wire.lost.done():
                if self._link:
                    await self._link.close()
                self._link, self._channels = await self.broker.connect(), {}
            link, channel = self._link, self._channels.get(confirms)
            if channel is None or channel.is_closed:
                channel = self._channels[confirms] = await link.call(_open(link, confirms))
            return link, channel

    async def _pretend(self) -> None:
        link, channel = await self._channel(confirms=False)

        async def pretend() -> None:
            await channel.basic_publish(b"", exchange=self._exchange)
            await channel.tx_rollback()

        try:
            await link.call(pretend())
        except ChannelClosed as refusal:
            if _KEY_DENIED not in str(refusal):  # which says nothing of the keys that are in use
                raise

    async def _publish(self, link: Link, channel: AbstractChannel, window: Sequence[Send]) -> None:
        errors: list[Exception] = []

        async def publish(send: Send) -> None:
            try:
                await channel.basic_publish(
                    send.body,
                    exchange=self._exchange,
                    routing_key=routing_key(send),
                    properties=_properties(send),
                    mandatory=True,
                )
            except (ChannelClosed, DeliveryError) as refusal:
                errors.append(self._blame(send, refusal))
            except RuntimeError:
                if link.wire.lost.done() or not channel.is_closed:
                    raise
                errors.append(Bystander(NAME, "the broker closed the channel for another message"))

        try:
            await link.call(asyncio.gather(*map(publish, window)))
        except DependencyDown as down:
            # Often only a consequence: aiormq goes on writing to a channel that has been closed.
            errors.append(down)
        if errors:
            raise min(errors, key=lambda error: isinstance(error, Bystander))

    def _blame(self, send: Send, refusal: Exception) -> Exception:
        where = f"exchange {self._exchange!r} with the key {routing_key(send)!r}"
        if isinstance(refusal, PublishError):
            return TransientError(f"RabbitMQ has no route from {where}: bind a queue for it")
        if isinstance(refusal, DeliveryError):
            return Unavailable(NAME, f"a queue is full or down, behind {where}")
        reason = explain(refusal)
        if limit := _SIZE_LIMIT.search(reason):
            self.max_body = int(limit[1])
            if len(send.body) > self.max_body:
                return _too_large("a body", len(send.body), self.max_body)
        elif f"{_KEY_DENIED} '{routing_key(send)}' " in reason:
            return TransientError(f"RabbitMQ refused: {reason}. Widen its topic permissions")
        elif _KEY_DENIED not in reason:
            return DependencyDown(NAME, reason)
        return Bystander(NAME, f"the broker closed the channel for another message: {reason}")


def verify(send: Send, max_body: int = MAX_BODY) -> None:
    """The broker would refuse these by closing a channel that other messages are on."""
    for what, size, limit in (
        ("a body", len(send.body), max_body),
        ("a routing key", len(send.key or b""), _MAX_KEY),
        ("a set of headers", size_of(send.headers), MAX_HEADERS),
        *(("a header's name", len(name.encode()), _MAX_HEADER_NAME) for name in send.headers),
    ):
        if size > limit:
            raise _too_large(what, size, limit)
    if send.headers.keys() & {"CC", "BCC"}:
        raise PermanentError("RabbitMQ reserves the headers CC and BCC: use other names")
    try:
        routing_key(send)
    except UnicodeDecodeError:
        raise PermanentError("a routing key must be UTF-8 text: encode it, as in hex") from None


def _too_large(what: str, size: int, limit: int) -> PermanentError:
    reason = f"{what} of {size:,} bytes is above the limit of {limit:,} for RabbitMQ"
    return PermanentError(reason, kind="oversized")


def routing_key(send: Send) -> str:
    return (send.key or b"").decode()


async def _open(link: Link, confirms: bool) -> AbstractChannel:
    opened = await link.connection.channel(publisher_confirms=confirms, on_return_raises=confirms)
    channel = await opened.get_underlay_channel()
    if not confirms:
        await channel.tx_select()
    return channel


def _properties(send: Send) -> spec.Basic.Properties:
    return spec.Basic.Properties(
        delivery_mode=_PERSISTENT, message_id=send.id or None, headers=dict(send.headers) or None
    )


def _windows(sends: Sequence[Send]) -> Iterator[list[Send]]:
    """One message for each key at a time: a queue can refuse one, and then take the next."""
    window: dict[bytes, Send] = {}
    size = 0
    for send in sends:
        if (send.key or b"") in window or len(window) >= _WINDOW or size >= MAX_BODY:
            yield list(window.values())
            window, size = {}, 0
        window[send.key or b""] = send
        size += len(send.body)
    if window:
        yield list(window.values())
