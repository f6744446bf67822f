"""FastStream in batches, straight from JetStream."""

import uvloop
from faststream import FastStream

from benchmarks.bench.peers import garbage
from benchmarks.bench.peers.faststream_nats import batches, broker, store_and_publish


@batches
async def handle(bodies) -> None:
    await store_and_publish(bodies)


garbage.collect_as_the_worker_does()
uvloop.run(FastStream(broker, logger=None).run())
