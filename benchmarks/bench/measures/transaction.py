"""One insert for each event, exactly once and in order for each key, from a backlog in Kafka."""

from collections.abc import Awaitable, Callable
from functools import partial

from benchmarks.bench import restate, verify
from benchmarks.bench.events import records, spread
from benchmarks.bench.lab import Figures, Lab, Runs
from benchmarks.bench.pipelines import inserts
from benchmarks.bench.process import Process
from benchmarks.bench.site import Site

KEYS = 200
# `events` has no unique key, so that an event which is applied twice shows.
_TABLES = """
CREATE TABLE events (applied bigserial, number bigint NOT NULL, key text NOT NULL);
CREATE TABLE inbox (id text PRIMARY KEY, received timestamptz NOT NULL DEFAULT now());
"""


async def against_peers(lab: Lab) -> Runs:
    async def run(size: int, start: Callable[[Site], Awaitable[Process]], way: str) -> Figures:
        events = spread(range(KEYS + lab.size(size)), KEYS)
        warm_up, backlog = events[:KEYS], events[KEYS:]
        async with Site(lab, inserts={"module": inserts.__name__, "way": way}) as site:
            await site.database.execute(_TABLES)
            rows = partial(site.database.fetchval, "SELECT count(*) FROM events")
            await site.write(site.topics.input, records(warm_up))
            process = await start(site)
            await lab.race(process, rows, KEYS, KEYS)
            async with site.holding_back(records(backlog)):
                pass

            async def timed() -> int:
                return await rows() - KEYS

            figures = await lab.race(process, timed, len(backlog), len(backlog))
            found = await site.database.fetch("SELECT number, key FROM events ORDER BY applied")
        verify.same("rows", ((event.number, event.key) for event in events), map(tuple, found))
        verify.in_order("rows", range(len(events)), [number for number, _ in found], KEYS)
        return figures

    async def worker(site: Site) -> Process:
        return site.worker()

    async def dbos(site: Site) -> Process:
        return site.peer("dbos_inserts")

    # Each backlog lasts its contestant several seconds. A peer uses only the site's input topic.
    return await lab.alternate(
        {
            "streamapp": partial(run, 15_000, worker, "plain"),
            "streamapp, batches": partial(run, 80_000, worker, "batch"),
            "inbox by hand": partial(run, 10_000, worker, "by hand"),
            "Restate": partial(run, 8_000, partial(restate.start, lab), "by hand"),
            "DBOS": partial(run, 1_000, dbos, "by hand"),
        }
    )
