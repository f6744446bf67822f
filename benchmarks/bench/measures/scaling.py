"""One worker against four, with a handler that waits under each worker's concurrency limit."""

from functools import partial

from benchmarks.bench import verify
from benchmarks.bench.lab import Figures, Lab, Runs
from benchmarks.bench.pipelines import jobs
from benchmarks.bench.site import Site
from benchmarks.bench.traffic import PARTITIONS

WAIT = 0.05
JOBS_FOR_EACH_WORKER = 1200


async def four_workers(lab: Lab) -> Runs:
    async def run(count: int) -> Figures:
        numbers = range(count * lab.size(JOBS_FOR_EACH_WORKER))
        records = [(b"%d" % number, jobs.job(number, wait=WAIT), ()) for number in numbers]
        async with Site(lab, jobs={"module": jobs.__name__}) as site:
            workers = [site.worker() for _ in range(count)]
            for worker in workers:
                await worker.ready()
            for worker in workers:
                await worker.reaches("streamapp_partitions", PARTITIONS // count)
                await worker.ready()
            shares = {n: records[n::PARTITIONS] for n in range(PARTITIONS)}
            await site.write(site.topics.input, shares)
            done = partial(jobs.count_calls, site.directory)
            figures = await lab.race(workers[0], done, len(numbers), len(numbers))
            verify.same("calls", numbers, (call[0] for call in jobs.calls(site.directory)))
            return {"rate": figures["rate"]}

    return await lab.alternate({"four workers": partial(run, 4), "one worker": partial(run, 1)})
