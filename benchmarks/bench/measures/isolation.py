"""What hanging calls and failing lanes cost the healthy messages beside them."""

from collections.abc import Sequence
from functools import partial

from benchmarks.bench import verify
from benchmarks.bench.events import Event, records, spread
from benchmarks.bench.lab import Figures, Lab, Runs
from benchmarks.bench.measures.engine import events_site
from benchmarks.bench.pacing import percentiles, steadily
from benchmarks.bench.pipelines import calls, customers
from benchmarks.bench.pipelines.events import RETRY_AFTER
from benchmarks.bench.process import Worker
from benchmarks.bench.site import Site

RATE = 200
TIMEOUT = 30
"""The default. Only --quick shortens it."""
HANG_EVERY = 1000
LANES = 100
BURST = 100_000
SETTLING = 20
MANY_LANES = 1_000_000
DOWN_EVERY = 50
_SLICE = 20_000


async def _delays(site: Site, worker: Worker, events: Sequence[Event], skip: int) -> Figures:
    """From when a healthy event was due to be sent until its call, after ``skip`` seconds.

    An event's number is its place.
    """
    healthy = [event.number for event in events if not event.trouble]

    async def send(some: Sequence[Event]) -> None:
        await site.write(site.topics.input, records(some))

    async def handled() -> bool:
        return await worker.metric("streamapp_messages_total", '"done"') >= len(healthy)

    began = await steadily(events, send, RATE)
    await worker.until("the healthy messages", handled, every=0.2)
    wanted = set(healthy)
    called = [call for call in await calls.read(site.directory) if call.number in wanted]
    verify.same("healthy calls", healthy, (call.number for call in called))
    return percentiles(
        [at - began - number / RATE for number, _, at in called if number >= skip * RATE]
    )


async def hanging_calls(lab: Lab) -> Runs:
    timeout, every = lab.size(TIMEOUT), lab.size(HANG_EVERY)
    total = (timeout + 8) * RATE  # long enough for the first two to time out and be retried

    async def run(trouble: str) -> Figures:
        events = spread(range(total), total)
        for event in events[::every]:
            event.trouble = trouble
        async with events_site(lab, timeout=timeout) as site:
            await (worker := site.worker()).ready()
            figures = await _delays(site, worker, events, skip=1)
            if trouble:
                verify.hung(range(0, total, every), await calls.read(site.directory), timeout)
            return figures

    return await lab.alternate(
        {"calls hang": partial(run, "hangs once"), "none hangs": partial(run, "")}
    )


def _lanes_site(lab: Lab, **options: object) -> Site:
    return Site(lab, customers={"module": customers.__name__, **options})


async def failing_lanes(lab: Lab) -> Runs:
    timeout = lab.size(TIMEOUT)
    # For each: how long a call takes, the failures that hold it, and the least wait for a probe.
    failing = {"hangs": (timeout, 5, 1), "down": (0, 1, 1), "429": (0, 1, RETRY_AFTER)}
    # With four calls at once, the hanging lane's fifth failure comes after two timeouts.
    steady = range((2 * timeout + 6) * RATE)
    healthy = [Event(n, f"key-{n}", f"lane-{n % (LANES - len(failing))}") for n in steady]
    numbers = range(len(steady), len(steady) + lab.size(BURST))
    shares = {lane: numbers[n :: len(failing)] for n, lane in enumerate(failing)}
    burst = [Event(n, f"key-{n}", lane, lane) for lane, share in shares.items() for n in share]
    burst.sort(key=lambda event: event.number)

    async def run(*, troubled: bool) -> Figures:
        async with _lanes_site(lab, timeout=timeout) as site:
            await (worker := site.worker()).ready()
            if troubled:
                async with site.holding_back(records(burst)):
                    pass
            figures = await _delays(site, worker, healthy, skip=lab.size(SETTLING))
            return figures | await aftermath(site, worker) if troubled else figures

    async def aftermath(site: Site, worker: Worker) -> Figures:
        dead = partial(site.written, site.topics.dead_letters, 1)

        async def accounted_for() -> bool:
            parked = await worker.metric("streamapp_parked_messages")
            retrying = await worker.metric("streamapp_retries_waiting")
            return parked + retrying + await dead() >= len(burst)

        async def probed() -> bool:
            starts = [at for n, _, at in await calls.read(site.directory) if n in shares["hangs"]]
            return starts[-1] > starts[failing["hangs"][1] - 1] + timeout + 0.5

        await worker.reaches("streamapp_held_lanes", len(failing))
        await worker.until("the whole burst to be set aside", accounted_for, every=0.2)
        await worker.until("a probe of the hanging lane", probed, every=0.5)
        called = await calls.read(site.directory)
        beyond = [
            verify.beyond_probes(lane, [at for n, _, at in called if n in share], *failing[lane])
            for lane, share in shares.items()
        ]
        return {
            "dead_letters": await dead(),
            "beyond_probes": sum(beyond),
            "megabytes": worker.peak_megabytes(),
        }

    return await lab.alternate(
        {"three fail": partial(run, troubled=True), "none fails": partial(run, troubled=False)}
    )


async def a_million_lanes(lab: Lab) -> Runs:
    """A message for each. Some are down, since a healthy lane leaves little to remember."""
    numbers = range(lab.size(MANY_LANES))
    down = numbers[::DOWN_EVERY]

    async def run() -> Figures:
        async with _lanes_site(lab) as site:
            for first in numbers[::_SLICE]:
                some = numbers[first : first + _SLICE]
                events = (Event(n, f"key-{n}", f"lane-{n}", "down" * (n in down)) for n in some)
                await site.write(site.topics.input, records(events))
            worker, markers = site.worker(), partial(site.written, site.topics.changelog)
            ahead = await worker.until("the first markers", markers)
            figures = await lab.race(worker, markers, len(numbers) - len(down), len(numbers), ahead)
            await worker.reaches("streamapp_parked_messages", len(down))
            figures["megabytes"] = worker.peak_megabytes()
            called = [call.number for call in await calls.read(site.directory)]
        probed = {number for number in called if number in down}
        verify.same("calls", numbers, [*probed, *(n for n in called if n not in down)])
        return figures

    return await lab.alternate({"streamapp": run})
