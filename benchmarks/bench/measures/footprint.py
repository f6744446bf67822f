"""What a worker takes from its machine: under a long backlog, and with nothing to do."""

import asyncio
import time
from functools import partial
from statistics import median

from benchmarks.bench.lab import Figures, Lab, Runs
from benchmarks.bench.measures.jetstream import drain, fed_by
from benchmarks.bench.measures.rabbitmq import delete_queue
from benchmarks.bench.process import Worker
from benchmarks.bench.site import Site
from benchmarks.bench.streams import Stream
from benchmarks.bench.traffic import Traffic

BACKLOGS = {"short backlog": 100_000, "long backlog": 1_000_000}
IDLE_SECONDS = 8
_COUNTING = "benchmarks.bench.pipelines.telegrams"


async def under_a_backlog(lab: Lab) -> Runs:
    return await lab.alternate(
        {name: partial(_soak, lab, lab.size(size)) for name, size in BACKLOGS.items()}
    )


async def _soak(lab: Lab, size: int) -> Figures:
    traffic = Traffic(size)
    samples: dict[str, list[float]] = {"megabytes": [], "tasks": [], "descriptors": []}

    async def watch(worker: Worker) -> None:
        await worker.logged("Handling telegrams")
        while True:
            samples["tasks"].append(await worker.metric("bench_tasks"))
            samples["megabytes"].append(worker.usage.memory_info().rss / 1e6)
            samples["descriptors"].append(worker.usage.num_fds())
            await asyncio.sleep(0.5)

    async with (
        Stream.holding(lab.stack.nats_url, traffic.bodies) as source,
        fed_by(lab, source, module=_COUNTING) as site,
    ):
        watching = asyncio.create_task(watch(worker := site.worker()))
        try:
            figures = await drain(lab, site, source, traffic, worker)
        finally:
            if not watching.cancel():
                watching.result()
        figures["megabytes"] = max(worker.peak_megabytes(), *samples["megabytes"])
        site.end_processes()
        await site.verify_telegrams(traffic.rows)
    for name, values in samples.items():
        # By the second quarter the buffers have filled.
        quarter = max(len(values) // 4, 1)
        figures[f"{name}_early"] = median(values[quarter : 2 * quarter] or values)
        figures[f"{name}_late"] = median(values[-quarter:])
    return figures


async def idle(lab: Lab) -> Runs:
    """Both shipped pipelines, with their bridges."""

    async def run() -> Figures:
        started, cpu = time.monotonic(), worker.cpu()
        await asyncio.sleep(2 if lab.quick else IDLE_SECONDS)
        percent = (worker.cpu() - cpu) / (time.monotonic() - started) * 100
        await worker.ready()
        return {"percent": percent, "megabytes": worker.usage.memory_info().rss / 1e6}

    async with Stream.holding(lab.stack.nats_url) as source:
        alarms = {"queue": source.name, "dashboard": {"create": True}}
        try:
            async with Site(lab, telegrams={"subject": source.name}, alarms=alarms) as site:
                await (worker := site.worker()).ready()
                await worker.reaches("streamapp_bridge_up", 2)
                return await lab.alternate({"streamapp": run})
        finally:
            await delete_queue(lab, source.name)
