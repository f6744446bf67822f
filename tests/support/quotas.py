"""Kafka's client quotas, by AlterClientQuotas requests, which aiokafka lacks."""

import asyncio
import contextlib
import struct

from streamapp.stack.ports import HOST


@contextlib.asynccontextmanager
async def quota(stack, client_id, name, value):
    def text(words):
        return struct.pack(">h", len(words)) + words.encode()

    async def alter(remove):
        one = struct.pack(">i", 1)
        request = struct.pack(">hhih", 49, 0, 0, -1) + one + one + text("client-id")
        request += text(client_id) + one + text(name) + struct.pack(">d??", value, remove, False)
        reader, writer = await asyncio.open_connection(HOST, stack.port("kafka"))
        writer.write(struct.pack(">i", len(request)) + request)
        reply = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
        writer.close()
        assert reply[12:14] == b"\0\0", reply

    await alter(remove=False)
    try:
        yield
    finally:
        await alter(remove=True)
