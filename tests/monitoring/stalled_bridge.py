"""A pipeline that does nothing, in a worker whose bridges never hear back from Kafka."""

import asyncio

from streamapp import Pipeline
from streamapp.bridges.base import InputProducer

stall = Pipeline("stall")


@stall.handler
async def ignore(message):
    pass


async def _never(self, arrivals):
    await asyncio.Future()


InputProducer.write = _never
