"""Keys that wait behind a dead letter: what they cost the others, and how fast one is freed."""

import shutil
import time
from functools import partial
from itertools import count

import msgspec

from benchmarks.bench import verify
from benchmarks.bench.events import records, spread
from benchmarks.bench.lab import Figures, Lab, Runs
from benchmarks.bench.measures.engine import KEYS, drain, events_site
from benchmarks.bench.pipelines import calls
from benchmarks.bench.process import Worker
from benchmarks.bench.site import Site
from streamapp.records import (
    PARKED_HEADER,
    VERSION,
    Envelope,
    Outgoing,
    Parked,
    dead_letter_id,
    encode,
)

BLOCKED = 10_000
PARKED = 1_000_000
HEALTHY = 60_000
DEPTH = 10_000
SIZE = 1000
_SLICE = 20_000
_NAME = "blocked"


async def _block(lab: Lab, site: Site, worker: Worker, keys: int, parked: int) -> None:
    """Each key's first message becomes a dead letter, and the worker parks the rest."""
    await site.write(site.topics.input, records(spread(range(keys), keys, _NAME, "refused"), SIZE))
    followers = spread(range(keys, keys + parked), keys, _NAME)
    await site.write(site.topics.input, records(followers, SIZE))
    await worker.ready()
    await lab.race(worker, partial(worker.metric, "streamapp_parked_messages"), parked, parked)
    await _verify_blocked(worker, keys, parked)
    called = [call.number for call in await calls.read(site.directory)]
    verify.same("calls for blocked keys", range(keys), called)


async def _park_directly(site: Site, keys: int, numbers: range) -> None:
    """Write the entries that a worker would have, in a fraction of its time."""
    now = time.time()

    def entry(place: int, record: Outgoing) -> Outgoing:
        key, body, headers = record
        origin = msgspec.json.decode(headers[0][1], type=Envelope).origin
        id = dead_letter_id("events", origin, 0)
        parked = Parked(VERSION, id, key, f"{place << 16:020x}", "behind", origin, now)
        return id.encode(), body, [(PARKED_HEADER, encode(parked)), *headers]

    for first in numbers[::_SLICE]:
        some = range(first, min(first + _SLICE, numbers.stop))
        for partition, inputs in records(spread(some, keys, _NAME), SIZE).items():
            entries = list(map(entry, count(first), inputs))
            await site.kafka.write(site.topics.parked, partition, entries)


async def _verify_blocked(worker: Worker, keys: int, parked: int) -> None:
    await worker.reaches("streamapp_blocked_keys", keys)
    await worker.reaches("streamapp_parked_messages", parked)


async def many_blocked_keys(lab: Lab) -> Runs:
    """The messages are parked once, the first tenth by a worker. Each run is a new owner."""
    keys, parked, healthy = lab.size(BLOCKED), lab.size(PARKED), lab.size(HEALTHY)
    firsts = count(keys + parked, KEYS + healthy)

    async def blocked() -> Figures:
        shutil.rmtree(site.directory / site.settings.worker.data_dir)
        numbers = range(first := next(firsts), first + KEYS + healthy)
        worker, takeover = await _take_over(site, numbers[:KEYS])
        figures = await drain(lab, site, worker, numbers[KEYS:], size=SIZE)
        await _verify_blocked(worker, keys, parked)
        figures |= {"takeover_s": takeover, "listing_s": await _list_waiting(site)}
        figures["megabytes"] = max(parking_megabytes, worker.peak_megabytes())
        await worker.stop()
        return figures

    async def calm() -> Figures:
        async with events_site(lab, ordering="strict") as empty:
            figures = await drain(lab, empty, worker := empty.worker(), range(healthy), size=SIZE)
            return figures | {"megabytes": worker.peak_megabytes()}

    async with events_site(lab, ordering="strict") as site:
        await _block(lab, site, parker := site.worker(), keys, parked // 10)
        parking_megabytes = parker.peak_megabytes()
        await parker.stop()
        await _park_directly(site, keys, range(keys + parked // 10, keys + parked))
        return await lab.alternate({"keys blocked": blocked, "none blocked": calm})


async def _take_over(site: Site, numbers: range) -> tuple[Worker, float]:
    """A new worker, and the seconds from its assignment until it has served every healthy key."""
    await site.write(site.topics.input, records(spread(numbers, KEYS)))
    before, worker = await site.written(site.topics.changelog), site.worker()

    async def served() -> bool:
        return await site.written(site.topics.changelog) >= before + len(numbers)

    await worker.logged("Handling events, partitions")
    assigned = time.monotonic()
    await worker.until("the new owner to serve", served, every=0.1, patience=300)
    seconds = time.monotonic() - assigned
    called = [call.number for call in await calls.read(site.directory)]
    verify.same("the new owner's first calls", numbers, called[-len(numbers) :])
    return worker, seconds


async def _list_waiting(site: Site) -> float:
    """The whole command's time, with Python's start."""
    started = time.monotonic()
    listing = await site.command("waiting", "list", "events", "--json")
    seconds = time.monotonic() - started
    if f"{_NAME}-" not in listing:
        raise verify.Failed(f"`waiting list` names no blocked key: {listing[:500]}")
    return seconds


async def a_freed_key(lab: Lab) -> Runs:
    depth = lab.size(DEPTH)

    async def freed() -> Figures:
        """From the call of the redriven message until that of its last follower."""
        async with events_site(lab, ordering="strict") as site:
            await _block(lab, site, worker := site.worker(), 1, depth)
            await site.command("dlq", "redrive", "--all")
            await lab.race(worker, partial(site.written, site.topics.changelog), depth, depth)
            await _verify_blocked(worker, 0, 0)
            _, *called = await calls.read(site.directory)
        verify.in_order("calls", range(1 + depth), [call.number for call in called], 1)
        return {"rate": depth / (called[-1].began - called[0].began)}

    async def calm() -> Figures:
        async with events_site(lab, ordering="strict") as site:
            return await drain(lab, site, site.worker(), range(depth), keys=1, size=SIZE)

    return await lab.alternate({"freed": freed, "never blocked": calm})
