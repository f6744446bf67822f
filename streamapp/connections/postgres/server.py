"""What all pipelines on one database share: the way to it, and one connection for their checks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeAlias
from weakref import WeakValueDictionary

from streamapp.connections.postgres.connection import Connection
from streamapp.connections.postgres.dialer import Dialer
from streamapp.connections.postgres.pool import Pool
from streamapp.connections.postgres.schema import Applied, Owner, read_applied
from streamapp.connections.postgres.url import read_url
from streamapp.connections.postgres.vitals import why_no_writes
from streamapp.errors import DependencyDown
from streamapp.settings.model import PostgresSettings

CHECK_SECONDS = 10.0

_Answers: TypeAlias = dict[Owner, Applied | Exception]


@dataclass
class _Round:
    """One look at the server, for all who asked before it began."""

    task: asyncio.Task[_Answers]
    owners: set[Owner] = field(default_factory=set)
    waiters: int = 0


class Server:
    """Checks run outside the pipelines' pools, so that busy handlers do not look like an outage."""

    def __init__(self, settings: PostgresSettings, name: str) -> None:
        self.dialer = Dialer(read_url(settings.url.get_secret_value(), name), settings)
        self.loop = asyncio.get_running_loop()
        self._pool = Pool(self.dialer)
        self._turn = asyncio.Lock()
        self._next: _Round | None = None

    @asynccontextmanager
    async def connection(self, name: str) -> AsyncIterator[Connection]:
        """For brief questions that wait for no lock, since others wait for their turn."""
        url = self.dialer.url
        seconds = CHECK_SECONDS + url.connect_timeout * (len(url.hosts) - 1)
        try:
            async with asyncio.timeout(seconds), self._turn, self._pool.borrow(name) as connection:
                yield connection
        except TimeoutError:
            raise DependencyDown(name, f"no answer in {seconds:g} s") from None

    async def look(self, name: str, owner: Owner | None) -> Applied | Exception | None:
        """Raise unless the server takes writes, and return how far an owner's migrations are.

        It never joins a round that has begun, whose answer may predate the caller's failure.
        """
        round = self._next = self._next or _Round(asyncio.create_task(self._run(name)))
        round.owners.update([owner] if owner else [])
        round.waiters += 1
        try:
            answers = await asyncio.shield(round.task)
        except DependencyDown as down:
            raise type(down)(name, down.reason) from down.__cause__
        finally:
            round.waiters -= 1
            if not round.waiters:
                round.task.cancel()
                self._next = None if self._next is round else self._next
        return answers[owner] if owner else None

    def release(self) -> None:
        """Close the connection unless it is in use. Whoever needs it next opens another."""
        self._pool.drop_idle()

    async def _run(self, name: str) -> _Answers:
        round = self._next
        assert round
        try:
            async with self.connection(name) as connection:
                self._next = None
                if reason := await why_no_writes(connection):
                    raise DependencyDown(name, reason)
                return await read_applied(connection, round.owners)
        finally:
            self._next = None if self._next is round else self._next


_servers: WeakValueDictionary[object, Server] = WeakValueDictionary()


def server_for(settings: PostgresSettings, name: str) -> Server:
    key = asyncio.get_running_loop(), settings.url, settings.password, settings.pgbouncer
    return _servers.get(key) or _servers.setdefault(key, Server(settings, name))
