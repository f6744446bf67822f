"""A loopback TCP proxy that injects faults.

    with Proxy(stack.postgres_url) as proxy:
        ...connect to proxy.url...
        proxy.lose_reply(when=b"COMMIT")

It runs in a thread of its own. Each method has taken effect when it returns, and may be called
from any thread, with or without an event loop. Faults add up until ``heal``.
"""

import asyncio
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps
from urllib.parse import urlsplit

from streamapp.stack.ports import HOST, free_port

CHUNK = 256 * 1024


@dataclass
class _Loss:
    matches: Callable[[bytes], bool]
    remaining: float
    hang: bool


@dataclass(eq=False)
class _Connection:
    writers: list = field(default_factory=list)
    request: bytes = b""  # The last CHUNK bytes that the client sent since the last reply.
    loss: _Loss | None = None  # Applies to the next reply.
    silent: bool = False  # Bytes were dropped, so no later ones may pass.
    task: asyncio.Task = field(default_factory=asyncio.current_task)

    def reset(self):
        for writer in self.writers:
            with suppress(OSError):
                writer.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
            writer.transport.abort()


def _in_proxy_thread(method):
    @wraps(method)
    def call(self, *args, **options):
        work = method(self, *args, **options)
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(timeout=30)

    return call


class Proxy:
    """Forwards to ``target``, a URL or ``host:port``. ``url`` is the same through the proxy.

    ``connections`` counts those accepted, and ``lost_replies`` the replies dropped.
    """

    def __init__(self, target, *, port=None):
        parts = urlsplit(target if "://" in target else f"//{target}")
        if parts.hostname not in (HOST, "localhost") or not parts.port:
            raise ValueError(f"The target must be a port on {HOST}.")
        self._target_port = parts.port
        self.port = port or free_port()
        login, at, _ = parts.netloc.rpartition("@")
        self.url = target.replace(parts.netloc, f"{login}{at}{HOST}:{self.port}", 1)
        self.connections = 0
        self.lost_replies = 0
        self._open = set()
        self._listener = None
        self._healed = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self._thread.start()
        self.heal()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        if not self._loop.is_closed():
            self.refuse()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    @_in_proxy_thread
    async def heal(self, *, reset=True):
        """Pass everything again.

        Connections that lost bytes are reset. With ``reset=False`` they stay open and silent, as
        behind a firewall that forgot them, and only a client's own deadline ends them.
        """
        self._delay, self._swallowing, self._loss, self._answer = 0.0, False, None, b""
        self._healed.set()
        self._healed = asyncio.Event()
        for connection in self._open:
            connection.loss = None
        if reset:
            await self._reset([connection for connection in self._open if connection.silent])
        if not self._listener:
            self._listener = await asyncio.start_server(self._serve, HOST, self.port, limit=CHUNK)

    @_in_proxy_thread
    async def refuse(self, *, cut=True):
        """Refuse new connections and, unless told otherwise, reset the open ones."""
        if listener := self._listener:
            self._listener = None
            # Closing at once would strand connections that are accepted but not yet set up.
            self._loop.remove_reader(listener.sockets[0])
            await asyncio.sleep(0.01)
            listener.close()
        if cut:
            await self._reset(list(self._open))

    @_in_proxy_thread
    async def cut(self):
        """Reset the open connections. New ones are not affected."""
        await self._reset(list(self._open))

    @_in_proxy_thread
    async def delay(self, seconds):
        """Hold back each read, in each direction."""
        self._delay = seconds

    @_in_proxy_thread
    async def swallow(self):
        """Drop all bytes and all closes, on open and new connections alike."""
        self._swallowing = True

    @_in_proxy_thread
    async def answer(self, reply):
        """Give this reply in the server's stead, once on each connection, as a gateway might."""
        self._answer = reply

    @_in_proxy_thread
    async def lose_reply(self, when=b"", *, times=1, hang=False):
        """Forward a request, wait for the server to answer, and drop the answer.

        ``when`` is bytes that the request must contain, or a predicate on its bytes so far.
        ``times=None`` means until healed. The connection is reset or, with ``hang``, goes silent.
        """
        matches = when if callable(when) else lambda request: when in request
        self._loss = _Loss(matches, float("inf") if times is None else times, hang)

    async def _reset(self, connections):
        for connection in connections:
            connection.reset()
            connection.task.cancel()
        await asyncio.gather(*(each.task for each in connections), return_exceptions=True)

    async def _serve(self, from_client, to_client):
        connection = _Connection([to_client], silent=self._swallowing)
        self.connections += 1
        self._open.add(connection)
        try:
            await self._relay(connection, from_client, to_client)
        except* OSError:
            connection.reset()
        except* asyncio.CancelledError:
            pass  # By a reset. asyncio's server would log it as an error.
        finally:
            self._open.discard(connection)
            for writer in connection.writers:
                writer.close()

    async def _relay(self, connection, from_client, to_client):
        if connection.silent:
            await self._pump(connection, from_client, None, self._note_request)
            return
        from_server, to_server = await asyncio.open_connection(HOST, self._target_port, limit=CHUNK)
        connection.writers.append(to_server)
        async with asyncio.TaskGroup() as pumps:
            pumps.create_task(self._pump(connection, from_client, to_server, self._note_request))
            pumps.create_task(self._pump(connection, from_server, to_client, self._note_reply))

    async def _pump(self, connection, reader, writer, note):
        while True:
            try:
                data = await reader.read(CHUNK)
            except OSError:
                if not (connection.silent or self._swallowing):
                    raise
                data = b""
            if self._delay:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._delay):
                        await self._healed.wait()
            connection.silent |= self._swallowing
            if data and not connection.silent:
                note(connection, data)
            if not connection.silent:
                writer.write(data) if data else writer.write_eof()
                await writer.drain()
            if not data:
                return

    def _note_request(self, connection, data):
        if self._answer:
            connection.silent = True
            connection.writers[0].write(self._answer)
        loss = self._loss
        if loss and loss.remaining > 0 and not connection.loss:
            request = connection.request + data
            connection.request = request[-CHUNK:]
            if loss.matches(request):
                loss.remaining -= 1
                connection.loss = loss

    def _note_reply(self, connection, data):
        connection.request = b""
        if connection.loss:
            self.lost_replies += 1
            connection.silent = True
            if not connection.loss.hang:
                raise ConnectionResetError
