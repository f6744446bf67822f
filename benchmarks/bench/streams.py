"""Fills, counts and reads JetStream streams."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

import msgspec

from benchmarks.bench.verify import Failed
from streamapp.connections.nats.connection import Connection
from streamapp.connections.nats.link import new_inbox
from streamapp.connections.nats.publishing import publish
from streamapp.settings.model import NatsSettings

_PULL = 5000


class Stream:
    """One subject, in a stream of the same name."""

    def __init__(self, url: str) -> None:
        self.name = f"bench{secrets.token_hex(4)}"
        self._connection = Connection(NatsSettings(url=url), "bench")

    @classmethod
    @contextlib.asynccontextmanager
    async def holding(cls, url: str, bodies: Sequence[bytes] = ()) -> AsyncIterator["Stream"]:
        stream = cls(url)
        try:
            await stream._ask(f"STREAM.CREATE.{stream.name}", name=stream.name)
            await stream.append(bodies)
            yield stream
        finally:
            await stream.delete()

    async def append(self, bodies: Sequence[bytes]) -> None:
        for error in await publish(self._connection, self.name, [(it, {}) for it in bodies]):
            if error:
                raise error

    async def count(self) -> int:
        return (await self._ask(f"STREAM.INFO.{self.name}"))["state"]["messages"]

    async def delivered(self, consumer: str) -> int:
        info = await self._ask(f"CONSUMER.INFO.{self.name}.{consumer}")
        return info["delivered"]["stream_seq"]

    async def read(self, receive: Callable[[bytes, float], None]) -> None:
        """Give each message's body, and the time at which it was stored."""
        arrived: asyncio.Queue[tuple[bytes, bytes]] = asyncio.Queue()
        link, inbox, total = await self._connection.link(), new_inbox(), await self.count()
        config = {"durable_name": "reader", "ack_policy": "none"}
        create = f"CONSUMER.DURABLE.CREATE.{self.name}.reader"
        await self._ask(create, stream_name=self.name, config=config)
        async with link.subscription(inbox, lambda *parts: arrived.put_nowait(parts[1:3])):
            for start in range(0, total, _PULL):
                size = min(_PULL, total - start)
                pull = f"$JS.API.CONSUMER.MSG.NEXT.{self.name}.reader"
                await link.tell([pull], b'{"batch":%d}' % size, inbox)
                async with asyncio.timeout(30):
                    for _ in range(size):
                        reply, body = await arrived.get()
                        receive(body, int(reply.rsplit(b".", 2)[1]) / 1e9)

    async def purge(self) -> None:
        await self._ask(f"STREAM.PURGE.{self.name}")

    async def delete(self) -> None:
        with contextlib.suppress(Failed):  # it was never created
            await self._ask(f"STREAM.DELETE.{self.name}")
        await self._connection.close()

    async def _ask(self, action: str, **request: object) -> Any:
        body = msgspec.json.encode(request) if request else b""
        [reply] = await (await self._connection.link()).request(f"$JS.API.{action}", [(body, {})])
        if isinstance(reply, Exception):
            raise reply
        if "error" in (answer := msgspec.json.decode(reply)):
            raise Failed(f"JetStream refused {action}: {answer['error']}")
        return answer
