"""How long a telegram takes at a steady rate, and how late a retry runs."""

import time
from functools import partial

from benchmarks.bench import verify
from benchmarks.bench.lab import Figures, Lab, Runs
from benchmarks.bench.measures.jetstream import fed_by
from benchmarks.bench.pacing import percentiles, steadily
from benchmarks.bench.pipelines import jobs
from benchmarks.bench.site import Site
from benchmarks.bench.streams import Stream
from benchmarks.bench.traffic import Traffic

RATE = 1000
SECONDS = 8
RETRIES = 100_000
_WARM_UP = RATE
"""The messages of the first second, in which connections are opened, are not counted."""
_DELAY = 1.0
_FAIL_EVERY = 10


async def end_to_end(lab: Lab) -> Runs:
    traffic = Traffic(_WARM_UP + lab.size(RATE * SECONDS))
    waiting = Traffic(lab.size(RETRIES), first=len(traffic.bodies))
    retries = waiting.records(attempt=4, due=time.time() + 3600)
    places = {body: place for place, body in reversed(list(enumerate(traffic.bodies)))}

    async def run(*, with_retries: bool) -> Figures:
        async with Stream.holding(lab.stack.nats_url) as source, fed_by(lab, source) as site:
            if with_retries:
                await site.write(site.topics.retries[site.plan.schedule.topic_for(120)], retries)
            await (worker := site.worker()).ready()
            await worker.reaches("streamapp_bridge_up", 1)
            count = len(waiting.bodies) * with_retries
            await worker.reaches("streamapp_retries_waiting", count)
            cpu = worker.cpu()
            began = await steadily(traffic.bodies, source.append, RATE)
            cpu = worker.cpu() - cpu
            await lab.race(worker, site.output.count, len(traffic.distinct), len(traffic.bodies))
            await worker.reaches("streamapp_retries_waiting", count)
            stored = await site.verify_telegrams(traffic.rows)
        # From when it should have been sent, so that a stalled sender hides no delay.
        delays = [
            stored[name] - began - places[body] / RATE
            for name, body in traffic.distinct.items()
            if places[body] >= _WARM_UP
        ]
        return percentiles(delays) | {"cpu_us": cpu / len(traffic.bodies) * 1e6}

    return await lab.alternate(
        {
            "no retries": partial(run, with_retries=False),
            "retries waiting": partial(run, with_retries=True),
        }
    )


async def lateness(lab: Lab) -> Runs:
    numbers = range(lab.size(RATE * SECONDS // 2))
    failing = numbers[::_FAIL_EVERY]
    bodies = [jobs.job(number, fails=number in failing) for number in numbers]
    expected = [(number, 1) for number in numbers] + [(number, 2) for number in failing]

    async def run() -> Figures:
        async with Stream.holding(lab.stack.nats_url) as source:
            section = {"module": jobs.__name__, "subject": source.name}
            async with Site(lab, jobs=section | {"retry": {"backoff": [_DELAY]}}) as site:
                await (worker := site.worker()).ready()
                await worker.reaches("streamapp_bridge_up", 1)
                await steadily(bodies, source.append, RATE)
                done = partial(jobs.count_calls, site.directory)
                await lab.race(worker, done, len(expected), len(expected))
                calls = jobs.calls(site.directory)
        verify.same("calls", expected, (call[:2] for call in calls))
        at = {(number, attempt): at for number, attempt, at in calls}
        late = [at[number, 2] - at[number, 1] - _DELAY for number in failing]
        if min(late) < 0:
            raise verify.Failed(f"a retry ran {-min(late) * 1000:.1f} ms early")
        return percentiles(late)

    return await lab.alternate({"streamapp": run})
