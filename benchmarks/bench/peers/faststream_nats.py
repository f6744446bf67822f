"""What both FastStream programs do with NATS."""

import asyncio
import time
from collections.abc import Sequence
from functools import cache

from faststream import AckPolicy
from faststream.nats import JStream, NatsBroker, PullSub
from nats.js import JetStreamContext

from benchmarks.bench.peers import job

BATCH = 10_000
"""The quickest of the sizes from 500 up, and all that the consumer's max_ack_pending allows."""

broker = NatsBroker(job.SITE["nats"]["url"], logger=None)


async def as_bytes(message) -> list[bytes]:
    """The default decoder would try each body as JSON."""
    return message.body


batches = broker.subscriber(
    job.SOURCE,
    stream=JStream(job.SOURCE, declare=False),
    durable=job.NAME,
    pull_sub=PullSub(batch_size=BATCH, batch=True, timeout=0.1),
    ack_policy=AckPolicy.NACK_ON_ERROR,
    decoder=as_bytes,
    no_reply=True,
)


async def store_and_publish(bodies: Sequence[bytes]) -> None:
    now = time.time()
    rows = await job.store(job.read((body, now) for body in bodies))
    # Quicker than gathering `broker.publish`, which would make a task for each.
    confirmations = [
        await _jetstream().publish_async(job.OUTPUT, document, headers=headers)
        for document, headers in job.documents(rows)
    ]
    await asyncio.gather(*confirmations)


@cache
def _jetstream() -> JetStreamContext:
    return broker.connection.jetstream(publish_async_max_pending=10_000)
