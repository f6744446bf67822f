"""streamapp's own NATS and SQL code with nothing between them: no Kafka, table or retries."""

import asyncio
from collections.abc import Sequence

import uvloop

from benchmarks.bench.peers import job
from streamapp import Nats
from streamapp.bridges.base import Arrival
from streamapp.bridges.sources import bridge_for
from streamapp.runtime import gc_tuning
from streamapp.settings.load import load
from streamapp.settings.plans import load_plan


class Handler:
    """Stands where the input topic would: a batch is acknowledged when `write` returns."""

    def __init__(self, output: Nats) -> None:
        self._output = output

    async def write(self, arrivals: Sequence[Arrival]) -> None:
        rows = await job.store(job.read((body, envelope.received) for envelope, body in arrivals))
        for error in await self._output.publish(job.documents(rows)):
            if error:
                raise error


async def main() -> None:
    plan = load_plan(load(), "telegrams")
    [output] = (need for need in plan.pipeline.needs if isinstance(need, Nats))
    await asyncio.gather(
        bridge_for(plan).run(Handler(output), asyncio.Event()), gc_tuning.collect()
    )


uvloop.run(main())
