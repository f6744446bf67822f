"""Kafka to deduplicated row."""

from collections.abc import Callable
from functools import partial

from benchmarks.bench.lab import Figures, Lab, Runs
from benchmarks.bench.process import Process
from benchmarks.bench.site import Site
from benchmarks.bench.traffic import Traffic

BACKLOG = 80_000
_WARM_UP = 100


async def against_quix(lab: Lab) -> Runs:
    traffic = Traffic(lab.size(BACKLOG))
    warm_up = Traffic(_WARM_UP, first=len(traffic.bodies))
    backlog, expected = traffic.records(), warm_up.rows + traffic.rows

    async def run(start: Callable[[Site], Process]) -> Figures:
        async with Site(lab, telegrams={"publish_categories": []}) as site:
            rows = partial(site.database.fetchval, "SELECT count(*) FROM aviation.streamapp_keys")

            async def warm() -> bool:
                return await rows() == len(warm_up.rows)

            await site.write(site.topics.input, warm_up.records())
            process = start(site)
            async with site.holding_back(backlog):
                await process.until("the first rows", warm, every=0.1)
            figures = await lab.race(process, rows, len(expected), len(traffic.bodies))
            await site.verify_telegrams(expected, published=False)
            return figures

    return await lab.alternate(
        {
            "streamapp": partial(run, Site.worker),
            "Quix Streams": partial(run, lambda site: site.peer("quix")),
        }
    )
