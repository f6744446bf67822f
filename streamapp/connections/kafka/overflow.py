"""Keeps a body that is too large for one Kafka record, in pieces."""

import hashlib

from aiokafka import TopicPartition

from streamapp.connections.kafka.client import Kafka
from streamapp.connections.kafka.ranges import read, watermarks
from streamapp.errors import StreamappError
from streamapp.records import MAX_BODY, Overflow


async def keep(kafka: Kafka, topic: str, body: bytes) -> Overflow:
    digest = hashlib.sha256(body).hexdigest()
    offsets = [
        await kafka.write(topic, 0, [(digest.encode(), body[start : start + MAX_BODY], [])])
        for start in range(0, len(body), MAX_BODY)
    ]
    return Overflow(topic, offsets, len(body), digest)


async def fetch(kafka: Kafka, overflow: Overflow) -> bytes:
    partition = TopicPartition(overflow.topic, 0)
    pieces: list[bytes] = []
    async with kafka.consumer() as consumer:
        held = (await watermarks(consumer, [partition]))[partition]
        if overflow.offsets and all(offset in held for offset in overflow.offsets):
            wanted = range(overflow.offsets[0], overflow.offsets[-1] + 1)
            async for records in read(consumer, {partition: wanted}):
                pieces += [
                    record.value or b"" for record in records if record.offset in overflow.offsets
                ]
    body = b"".join(pieces)
    if hashlib.sha256(body).hexdigest() != overflow.sha256:
        raise StreamappError(
            f"the body is no longer whole in {overflow.topic}: that topic was emptied or recreated"
        )
    return body
