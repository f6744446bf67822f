"""Kafka's client quotas, by requests that aiokafka lacks."""

import asyncio
import contextlib
import struct

from streamapp.stack.ports import HOST
from tests.support.waiting import eventually

_DESCRIBE, _ALTER = 48, 49
_ONE = struct.pack(">i", 1)


def _text(words):
    return struct.pack(">h", len(words)) + words.encode()


@contextlib.asynccontextmanager
async def quota(stack, client_id, name, value):
    async def ask(api, body):
        request = struct.pack(">hhih", api, 0, 0, -1) + body
        reader, writer = await asyncio.open_connection(HOST, stack.port("kafka"))
        writer.write(struct.pack(">i", len(request)) + request)
        reply = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
        writer.close()
        return reply

    async def alter(to, remove=False):
        client = _ONE + _text("client-id") + _text(client_id)
        change = _ONE + _text(name) + struct.pack(">d??", to, remove, False)
        reply = await ask(_ALTER, _ONE + client + change)
        assert reply[12:14] == b"\0\0", reply

    async def shown(expected):
        exactly = _ONE + _text("client-id") + b"\0" + _text(client_id) + b"\1"
        return _text(name) + struct.pack(">d", expected) in await ask(_DESCRIBE, exactly)

    # A broker shows a change before it enforces it, but enforces it before it shows the next.
    for step in (value + 1, value):
        await alter(step)
        await eventually(lambda step=step: shown(step))
    try:
        yield
    finally:
        await alter(value, remove=True)
