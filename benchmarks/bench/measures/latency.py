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
TRICKLE, TRICKLE_SECONDS = 10, 40
_DELAY = 1.0
_FAIL_EVERY = 10


async def end_to_end(lab: Lab) -> Runs:
    run = partial(at_a_rate, lab, RATE, SECONDS)
    return await lab.alternate(
        {"no retries": run, "retries waiting": partial(run, retries=lab.size(RETRIES))}
    )


async def in_a_trickle(lab: Lab) -> Runs:
    return await lab.alternate({"streamapp": partial(at_a_rate, lab, TRICKLE, TRICKLE_SECONDS)})


async def at_a_rate(lab: Lab, rate: int, seconds: int, retries: int = 0) -> Figures:
    """The delays of the first second, in which connections are opened, are not counted."""
    traffic = Traffic(rate + lab.size(rate * seconds))
    waiting = Traffic(retries, first=len(traffic.bodies)).records(attempt=4, due=time.time() + 3600)
    places = {body: place for place, body in reversed(list(enumerate(traffic.bodies)))}
    async with Stream.holding(lab.stack.nats_url) as source, fed_by(lab, source) as site:
        await site.write(site.topics.retries[site.plan.schedule.topic_for(120)], waiting)
        await (worker := site.worker()).ready()
        await worker.reaches("streamapp_bridge_up", 1)
        await worker.reaches("streamapp_retries_waiting", retries)
        cpu = worker.cpu()
        began = await steadily(traffic.bodies, source.append, rate)
        await lab.race(worker, site.output.count, len(traffic.distinct), len(traffic.bodies))
        cpu = worker.cpu() - cpu
        await worker.reaches("streamapp_retries_waiting", retries)
        stored = await site.verify_telegrams(traffic.rows)
    # From when it should have been sent, so that a stalled sender hides no delay.
    delays = [
        stored[name] - began - places[body] / rate
        for name, body in traffic.distinct.items()
        if places[body] >= rate
    ]
    return percentiles(delays) | {"cpu_us": cpu / len(traffic.bodies) * 1e6}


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
