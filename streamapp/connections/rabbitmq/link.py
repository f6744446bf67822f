"""One connection to RabbitMQ. Every call on it has a deadline, and it never reconnects."""

import asyncio
import contextlib
import logging
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aio_pika
from aio_pika.abc import AbstractChannel
from aiormq.connection import TransportFactory
from aiormq.exceptions import AMQPError, ChannelClosed, DeliveryError
from yarl import URL

from streamapp.connections.rabbitmq.wire import Wire
from streamapp.errors import DependencyDown, SetupError
from streamapp.settings.model import RabbitMqSettings

NAME = "rabbitmq"
TIMEOUT = 10.0
HEARTBEAT = 5
_CONNECT_TIMEOUT = 5.0
_CLOSE_TIMEOUT = 0.8

_T = TypeVar("_T")

# They log a traceback for each failure that we report in a line.
for _library in ("aio_pika", "aiormq"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)


class Broker:
    """Where and how to connect."""

    def __init__(self, settings: RabbitMqSettings, client_name: str) -> None:
        self.tls = settings.tls.context()
        # Only a comma before a scheme separates, since a password may hold one too.
        listed = re.split(r"(?i)\s*,\s*(?=amqps?://)", settings.url.get_secret_value())
        self._urls = [self._complete(text, settings, client_name) for text in listed]
        self.vhost, *others = {url.path[1:] or "/" for url in self._urls}
        if others:
            raise SetupError("rabbitmq.url names several virtual hosts: end each URL with the same")

    def _complete(self, text: str, settings: RabbitMqSettings, client_name: str) -> URL:
        try:
            url = URL(text)
            heartbeat = int(url.query.get("heartbeat", HEARTBEAT))
            # Or part of a password with / ? or # in it would be taken for a host, and shown.
            stray = url.fragment or "@" in "".join([urlsplit(text).path, *url.query])
            if not url.host or "," in url.host or stray or not 0 <= heartbeat < 65535:
                raise ValueError
            if self.tls:
                url = url.with_scheme("amqps")
            url = url.with_port(url.port or (5671 if url.scheme == "amqps" else 5672))
        except ValueError:
            raise SetupError(
                "rabbitmq.url is not valid: expected amqp://user:password@host:5672/vhost, or "
                "several such URLs with commas between them. A virtual host or password with "
                "/ ? # or @ must be percent-encoded, or the password go in rabbitmq.password"
            ) from None
        if url.query.get("no_verify_ssl", "0") != "0":
            raise SetupError("rabbitmq.url: remove no_verify_ssl, and set rabbitmq.tls.ca_file")
        if settings.password:
            url = url.with_password(settings.password.get_secret_value())
        return url.update_query(heartbeat=heartbeat, name=url.query.get("name", client_name))

    async def connect(self) -> "Link":
        """Tries the nodes in turn. One that fails goes last, even if the caller gave up on it."""
        reasons = []
        for url in list(self._urls):
            link = Link(url, self.tls)
            try:
                await link.open()
                return link
            except DependencyDown as down:
                reasons.append(f"cannot connect to {url.host}:{url.port}: {down.reason}")
            finally:
                if not link.wire.established:
                    self._urls.remove(url)
                    self._urls.append(url)
        raise DependencyDown(NAME, "; ".join(reasons))

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator["Link"]:
        link = await self.connect()
        try:
            yield link
        finally:
            await link.close()


class Link(TransportFactory):
    """One logged-in connection, whose calls fail as soon as it is lost."""

    def __init__(self, url: URL, tls: ssl.SSLContext | None) -> None:
        self.wire = Wire(int(url.query["heartbeat"]))
        self.connection = aio_pika.Connection(url, ssl_context=tls)
        self.connection.kwargs["transport_factory"] = self
        self._spare: AbstractChannel | None = None

    async def open(self) -> None:
        try:
            await self.call(self.connection.connect(), timeout=_CONNECT_TIMEOUT)
        except DependencyDown as down:
            reason = down.reason
            # Under TLS 1.3 the close can overtake the alert that tells why.
            secure = self.connection.url.scheme == "amqps"
            if secure and re.search("was closed$|closed the conn", reason):
                reason += ": the server may want a client certificate that it trusts"
            raise DependencyDown(NAME, reason) from None
        self.wire.established = True

    async def create(
        self, url: URL, **options: Any
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """aio-pika calls this for its socket."""
        loop, wire = asyncio.get_running_loop(), self.wire
        tls = await options["ssl_context_provider"].get_context() if url.scheme == "amqps" else None
        host, port = url.host or "", url.port or 0
        transport, _ = await loop.create_connection(lambda: wire, host, port, ssl=tls)
        return wire.reader, asyncio.StreamWriter(transport, wire, wire.reader, loop)

    async def call(self, operation: Awaitable[_T], *, timeout: float | None = TIMEOUT) -> _T:
        """Raises the broker's refusals as they are, and anything else as `DependencyDown`.

        The operation gets a task of its own, because aio-pika reports some failures by cancelling
        its caller, and turns some cancellations into failures.
        """
        task = asyncio.ensure_future(operation)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        either: list[asyncio.Future[Any]] = [task, self.wire.lost]
        try:
            await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            # Not what `cancel` returns: that is False for a `gather` that is about to finish.
            if unfinished := not task.done():
                task.cancel()
                self.wire.abort("no answer in time")
        if not (unfinished or task.cancelled()):
            try:
                return task.result()
            except (ChannelClosed, DeliveryError):
                raise
            except (AMQPError, OSError, RuntimeError) as error:
                self.wire.fail(error)
        self.wire.abort("the connection was closed")
        raise DependencyDown(NAME, self.wire.lost.result())

    async def on_channel(self, operation: Callable[[AbstractChannel], Awaitable[_T]]) -> _T:
        """On a throwaway channel: the broker refuses a request by closing its channel."""

        async def run() -> _T:
            channel, self._spare = self._spare, None
            channel = channel or await self.connection.channel(publisher_confirms=False)
            result = await operation(channel)
            self._spare = channel
            return result

        return await self.call(run())

    async def close(self) -> None:
        closing = asyncio.ensure_future(self.connection.close())
        closing.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            await asyncio.wait([closing], timeout=_CLOSE_TIMEOUT)
        finally:
            self.wire.abort("the connection was closed")


async def ignore(delivery: object) -> None:
    """aio-pika wants a callback for a consumer, though the wire takes every delivery."""
