"""Just enough of the NATS protocol to write and read a stream in bulk.

nats-py spends more on a message than the worker does, and the run shares the worker's cores.
"""

import asyncio
import contextlib
import json
import logging
import secrets
from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from benchmarks.chaos.history import Ack

log = logging.getLogger("chaos")

_TIMEOUT = 10.0
_PULL = 5000
_READER_LIFE = 300 * 10**9
"""In nanoseconds. By default, NATS deletes a reader that has not pulled for five seconds."""


class Frame(NamedTuple):
    subject: bytes
    reply: bytes
    headers: bytes
    body: bytes


@contextlib.asynccontextmanager
async def connect(url: str) -> AsyncIterator["Client"]:
    """A lost or silent connection raises `OSError`, here and in the client."""
    address = urlsplit(url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port, limit=2**22)
    try:
        client = Client(reader, writer)
        await client.api("INFO")
        yield client
    finally:
        writer.transport.abort()


class Client:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._unread = b""
        self._inbox = secrets.token_hex(4).encode()
        writer.write(b'CONNECT {"verbose":false,"headers":true,"no_responders":true}\r\n')
        writer.write(b"SUB %s.* 1\r\n" % self._inbox)

    async def api(self, call: str, /, **request: Any) -> Any:
        self._request(call, request)
        [frame] = await self._frames()
        answer = json.loads(frame.body or '{"error": "no responder"}')
        if "error" in answer:
            raise ConnectionError(f"JetStream refused {call}: {answer['error']}")
        return answer

    async def publish(self, subject: str, bodies: Sequence[bytes], acks: list[Ack]) -> None:
        """Fill in ``acks`` as the answers come, so that they survive a lost connection."""
        head = b"PUB %s %s." % (subject.encode(), self._inbox)
        self._writer.write(
            b"".join(b"%s%d %d\r\n%s\r\n" % (head, n, len(it), it) for n, it in enumerate(bodies))
        )
        awaited = len(bodies)
        while awaited:
            for frame in await self._frames():
                awaited -= 1
                index = int(frame.subject.rpartition(b".")[2])
                if frame.headers.startswith(b"NATS/1.0 503"):
                    acks[index] = Ack.FAILED
                elif b'"seq"' in frame.body and b'"error"' not in frame.body:
                    acks[index] = Ack.CONFIRMED

    async def read(self, stream: str) -> AsyncIterator[list[Frame]]:
        """Everything that the stream gives now. Whether that is enough is for the checker."""
        config = {"ack_policy": "none", "inactive_threshold": _READER_LIFE}
        reader = await self.api(f"CONSUMER.CREATE.{stream}", stream_name=stream, config=config)
        name, left = f"{stream}.{reader['name']}", reader["num_pending"]
        while left > 0 and (frames := await self._pull(name, min(left, _PULL))):
            left -= len(frames)
            yield frames
        if left:
            state = (await self.api(f"STREAM.INFO.{stream}"))["state"]
            counted = reader["num_pending"]
            log.info("NATS gave %d fewer than the %d it counted: %s", left, counted, state)

    async def _pull(self, consumer: str, count: int) -> list[Frame]:
        expires = int(_TIMEOUT / 2 * 10**9)
        self._request(f"CONSUMER.MSG.NEXT.{consumer}", {"batch": count, "expires": expires})
        frames: list[Frame] = []
        while len(frames) < count:
            frames += await self._frames()
            if not frames[-1].reply:  # the status with which a pull expires
                return frames[:-1]
        return frames

    def _request(self, call: str, request: dict[str, Any]) -> None:
        body = json.dumps(request).encode() if request else b""
        head = b"PUB $JS.API.%s %s.api %d" % (call.encode(), self._inbox, len(body))
        self._writer.write(b"%s\r\n%s\r\n" % (head, body))

    async def _frames(self) -> list[Frame]:
        """At least one message."""
        frames: list[Frame] = []
        while not frames:
            async with asyncio.timeout(_TIMEOUT):
                more = await self._reader.read(2**20)
            if not more:
                raise ConnectionResetError
            data, at = self._unread + more, 0
            while (line_end := data.find(b"\r\n", at)) >= 0:
                verb, *words = data[at:line_end].split()
                start = end = line_end + 2
                if verb in (b"MSG", b"HMSG"):
                    end = start + int(words.pop()) + 2
                    if end > len(data):
                        break
                    middle = start + (int(words.pop()) if verb == b"HMSG" else 0)
                    reply = words[2] if len(words) > 2 else b""
                    frames.append(
                        Frame(words[0], reply, data[start:middle], data[middle : end - 2])
                    )
                elif verb == b"PING":
                    self._writer.write(b"PONG\r\n")
                at = end
            self._unread = data[at:]
        return frames
