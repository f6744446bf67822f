"""The test pipeline, in a worker whose table recovery waits for a file named `go-on`."""

import asyncio
from pathlib import Path

import tables.changelog
from streamapp.connections.kafka.ranges import read
from tests.support.pipelines import jobs

__all__ = ["jobs"]


async def _read_later(consumer, ranges):
    while any(ranges.values()) and not Path("go-on").exists():
        await asyncio.sleep(0.05)
    async for records in read(consumer, ranges):
        yield records


tables.changelog.read = _read_later
