"""What the engine costs with a plain handler that does nothing."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.bench import verify
from benchmarks.bench.events import records, spread
from benchmarks.bench.lab import RELEASE, ROOT, Figures, Lab, Runs
from benchmarks.bench.pipelines import calls, events
from benchmarks.bench.process import Worker
from benchmarks.bench.site import Site

BACKLOG = 100_000
KEYS = 1000


def events_site(lab: Lab, **options: object) -> Site:
    return Site(lab, events={"module": events.__name__, **options})


async def drain(
    lab: Lab, site: Site, worker: Worker, numbers: Sequence[int], keys: int = KEYS, size: int = 0
) -> Figures:
    """From the release of a backlog until its last marker. The first numbers warm the worker up."""
    markers = partial(site.written, site.topics.changelog)
    await worker.ready()
    before, earlier = await markers(), len(await calls.read(site.directory))
    warm_up, timed = numbers[: len(numbers) // 100], numbers[len(numbers) // 100 :]
    await site.write(site.topics.input, records(spread(warm_up, keys), size))
    await lab.race(worker, markers, before + len(warm_up), len(warm_up), before)
    async with site.holding_back(records(spread(timed, keys), size)):
        before = await markers()

    async def done() -> int:
        return await markers() - before

    figures = await lab.race(worker, done, len(timed), len(timed))
    called = [call.number for call in (await calls.read(site.directory))[earlier:]]
    verify.in_order("calls", numbers, called, keys)
    return figures


async def _run(lab: Lab, code: Path = ROOT, **options: object) -> Figures:
    async with events_site(lab, **options) as site:
        figures = await drain(lab, site, worker := site.worker(code), range(lab.size(BACKLOG)))
        await worker.runs(code)
        return figures


async def strict_against_loose(lab: Lab) -> Runs:
    return await lab.alternate(
        {ordering: partial(_run, lab, ordering=ordering) for ordering in ("strict", "loose")}
    )


async def against_the_release(lab: Lab) -> Runs:
    return await lab.alternate(
        {"streamapp": partial(_run, lab), "first release": partial(_run, lab, lab.release(RELEASE))}
    )
