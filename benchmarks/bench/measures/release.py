"""The CPU that a telegram costs, against what it cost the last release in a backlog."""

from functools import partial
from pathlib import Path

from benchmarks.bench.lab import RELEASE, ROOT, Figures, Lab, Runs
from benchmarks.bench.measures import latency
from benchmarks.bench.measures.jetstream import BACKLOG, drain, fed_by
from benchmarks.bench.pipelines import telegrams
from benchmarks.bench.streams import Stream
from benchmarks.bench.traffic import Traffic


async def cpu_for_a_telegram(lab: Lab) -> Runs:
    traffic = Traffic(lab.size(BACKLOG))

    async def backlog(code: Path) -> Figures:
        async with fed_by(lab, source, module=telegrams.__name__) as site:
            figures = await drain(lab, site, source, traffic, worker := site.worker(code))
            await worker.runs(code)
            await site.verify_telegrams(traffic.rows)
            return figures

    async with Stream.holding(lab.stack.nats_url, traffic.bodies) as source:
        return await lab.alternate(
            {
                "backlog": partial(backlog, ROOT),
                "last release, backlog": partial(backlog, lab.release(RELEASE)),
                "1,000 a second": partial(latency.at_a_rate, lab, latency.RATE, latency.SECONDS),
            }
        )
