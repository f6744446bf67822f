import json
import secrets
from datetime import UTC, datetime

import nats

from streamapp.delivery.decode import read_message
from streamapp.records import VERSION, Envelope

NOW = datetime.now(UTC)


def arrival(message_id="TMQ0001", flight="CCA1234", *, when=NOW, originator="ZBACZQZX"):
    time = f"{when:%d%H%M}"
    return (
        f"ZCZC {message_id} {time}\r\nFF ZBTJZPZX\r\n{time} {originator}\r\n"
        f"(ARR-{flight}/A0132-RKSI-ZBTJ1604)\r\nNNNN\r\n"
    ).encode()


def envelope(received=NOW, **fields):
    return Envelope(VERSION, secrets.token_hex(8), received.timestamp(), **fields)


def delivery(plan, body, received=NOW, **fields):
    """A message with an origin of its own, as the engine would hand it to the handler."""
    item = read_message(plan.pipeline, envelope(received, **fields), body)
    assert item.error is None
    return item.message


class Broker:
    """A producer and a consumer on NATS. On leaving, it deletes the streams of the site."""

    def __init__(self, site, url=None):
        self._name = site.name
        self._url = url or site.stack.nats_url
        self.input, self.output = f"{site.name}.serial", f"{site.name}.json"

    async def __aenter__(self):
        self.client = await nats.connect(self._url)
        self.jetstream = self.client.jetstream()
        return self

    async def __aexit__(self, *exception):
        for stream in await self.jetstream.streams_info():
            if any(subject.startswith(self._name) for subject in stream.config.subjects or ()):
                await self.jetstream.delete_stream(stream.config.name)
        await self.client.close()

    async def send(self, *bodies, headers=None):
        for body in bodies:
            await self.jetstream.publish(self.input, body, headers=headers)

    async def stream_of(self, subject):
        return await self.jetstream.find_stream_name_by_subject(subject)

    async def published(self, subject=None):
        """(headers, document) for each message that the subject's stream holds."""
        subject = subject or self.output
        stream, found, sequence = await self.stream_of(subject), [], 1
        while True:
            request = json.dumps({"seq": sequence, "next_by_subj": subject}).encode()
            reply = await self.client.request(f"$JS.API.STREAM.MSG.GET.{stream}", request, 10)
            if not (stored := json.loads(reply.data).get("message")):
                return found
            message = await self.jetstream.get_msg(stream, stored["seq"])
            found.append((message.headers or {}, json.loads(message.data)))
            sequence = stored["seq"] + 1
