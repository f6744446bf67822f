"""The one port that a worker's HTTP sources share. It serves none of the worker's own pages."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import TypeAlias

from aiohttp import web
from aiohttp.http import HttpProcessingError

from streamapp.connections.causes import why_not_connected
from streamapp.errors import SetupError
from streamapp.settings.model import IngressSettings

log = logging.getLogger(__name__)

Endpoint: TypeAlias = Callable[[web.Request], Awaitable[web.Response]]

_MOST_CONNECTIONS = 512
"""Half the usual limit on open files, so that senders cannot take those that Kafka needs."""
_IDLE_TIMEOUT = 75.0
"""Above a load balancer's usual 60 s, so that it never reuses a connection as we close it."""
_SHUTDOWN_TIMEOUT = 1.0

_listeners: dict[str, "_Listener"] = {}


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp quotes a malformed request, whose headers may hold a token."""
    senders = HttpProcessingError | web.RequestPayloadError | ConnectionError
    return not (record.exc_info and isinstance(record.exc_info[1], senders))


log.addFilter(_is_our_fault)


@contextlib.asynccontextmanager
async def serving(settings: IngressSettings, name: str, endpoint: Endpoint) -> AsyncIterator[None]:
    """The first pipeline to come opens the port, and the last to go closes it."""
    listener = _listeners[settings.addr] = _listeners.get(settings.addr) or _Listener(settings)
    listener.endpoints[name] = endpoint  # It stays, so that a stopped pipeline is 503 and not 404.
    listener.users += 1
    try:
        if listener.users == 1:
            await listener.open()
        yield
    finally:
        listener.users -= 1
        if not listener.users:
            await _listeners.pop(settings.addr).close()


def refusal(status: int, reason: str, headers: Mapping[str, str] = {}) -> web.Response:
    return web.json_response({"error": reason}, status=status, headers=headers)


class _Listener:
    def __init__(self, settings: IngressSettings) -> None:
        self.endpoints: dict[str, Endpoint] = {}
        self.users = 0
        self._settings = settings
        self._socket: asyncio.Server | None = None
        app = web.Application()
        app.router.add_post("/pipelines/{name}", self._route)
        self._runner = web.AppRunner(
            app,
            logger=log,
            access_log=None,
            auto_decompress=False,  # a body goes to Kafka as it came
            keepalive_timeout=_IDLE_TIMEOUT,
            shutdown_timeout=_SHUTDOWN_TIMEOUT,
        )

    async def open(self) -> None:
        settings, tls = self._settings, self._settings.tls_context()
        await self._runner.setup()
        try:
            self._socket = await asyncio.get_running_loop().create_server(
                self._accept, settings.host, settings.port, ssl=tls
            )
        except OSError as error:
            raise SetupError(
                f"cannot listen on {settings.addr}: {why_not_connected(error)}. "
                "Give each worker on a host its own ingress.addr"
            ) from None
        log.info("Taking messages on %s://%s", "https" if tls else "http", settings.addr)

    async def close(self) -> None:
        if self._socket:
            self._socket.close()
        await self._runner.cleanup()

    def _accept(self) -> asyncio.Protocol:
        server = self._runner.server
        return server() if server and len(server.connections) < _MOST_CONNECTIONS else _HangUp()

    async def _route(self, request: web.Request) -> web.Response:
        if endpoint := self.endpoints.get(request.match_info["name"]):
            return await endpoint(request)
        return refusal(404, 'no pipeline of that name has source = "http"')


class _HangUp(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()
