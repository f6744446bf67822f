"""How long a trace takes among many telegrams, and what it costs those that arrive meanwhile."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count

from agents.telegrams.samples import heading_id
from benchmarks.bench import verify
from benchmarks.bench.lab import Figures, Lab, Runs
from benchmarks.bench.measures.jetstream import fed_by
from benchmarks.bench.pacing import percentiles, steadily
from benchmarks.bench.process import Worker
from benchmarks.bench.site import Site
from benchmarks.bench.streams import Stream
from benchmarks.bench.traffic import Traffic

HISTORY = 1_000_000
RATE = 1000
SECONDS = 15
_SLICE = 50_000
_NOTHING = "No message was found"
_ROW = "SELECT uuid::text, body_data->>'aircraft_id' FROM aviation.telegrams WHERE message_id = $1"


async def among_a_million(lab: Lab) -> Runs:
    """One worker handles the history, and then all the runs."""
    history, size = lab.size(HISTORY), RATE + lab.size(RATE * SECONDS)
    firsts = count(history, size)

    async def run(search: Callable[[], Awaitable[None]] | None) -> Figures:
        traffic = Traffic(size, first=next(firsts))
        await site.output.purge()
        sending = asyncio.create_task(steadily(traffic.bodies, source.append, RATE))
        await asyncio.sleep(1)  # not counted
        durations: list[float] = []
        while search and not (durations and sending.done()):
            started = time.monotonic()
            await search()
            durations.append(time.monotonic() - started)
        began = await sending
        await worker.until("the last telegram", partial(_has, site, len(traffic.distinct)))
        figures = percentiles(await _delays(site, traffic, began))
        return figures | ({"search_s": max(durations)} if durations else {})

    async with Stream.holding(lab.stack.nats_url) as source, fed_by(lab, source) as site:
        await (worker := site.worker()).ready()
        await worker.reaches("streamapp_bridge_up", 1)
        for first in range(0, history, _SLICE):
            await _handle(site, worker, Traffic(min(_SLICE, history - first), first=first))
        oldest = heading_id(0)
        uuid, flight = await site.database.fetchrow(_ROW, oldest)
        searches = {
            "no search": None,
            "never sent": partial(_in_console, worker, "QQQ9999", _NOTHING),
            "the oldest": partial(_in_console, worker, oldest, f"row {uuid}"),
            "its row": partial(_in_console, worker, uuid, oldest),
            "a flight": partial(_in_console, worker, flight, f"row {uuid}"),
            "a busy key": partial(_in_console, worker, "ZBAA", "These are the latest"),
            "a word in all": partial(_in_console, worker, "ZCZC", _NOTHING),
            "the command": partial(_by_command, site, oldest, uuid),
        }
        return await lab.alternate({name: partial(run, it) for name, it in searches.items()})


async def _handle(site: Site, worker: Worker, traffic: Traffic) -> None:
    await site.output.purge()
    await site.write(site.topics.input, traffic.records())
    await worker.until("the history", partial(_has, site, len(traffic.distinct)), 0.2, 300)


async def _has(site: Site, published: int) -> bool:
    return await site.output.count() >= published


async def _delays(site: Site, traffic: Traffic, began: float) -> list[float]:
    """From when each should have been sent, until JetStream stored its JSON."""
    stored: list[tuple[str, float]] = []
    await site.output.read(lambda body, at: stored.append((json.loads(body)["messageId"], at)))
    verify.same("published JSON", traffic.distinct.keys(), (name for name, _ in stored))
    places = {body: place for place, body in reversed(list(enumerate(traffic.bodies)))}
    sent = ((places[traffic.distinct[name]], at) for name, at in stored)
    return [at - began - place / RATE for place, at in sent if place >= RATE]


async def _in_console(worker: Worker, id: str, expected: str) -> None:
    page = await worker.page(f"/console/trace?message={id}")
    if expected not in page:
        words = " ".join(re.sub("<[^>]*>", " ", page).split())
        raise verify.Failed(f"the trace of {id} lacks {expected!r}. It ends: {words[-500:]}")


async def _by_command(site: Site, id: str, expected: str) -> None:
    if expected not in (output := await site.command("trace", id)):
        raise verify.Failed(f"`trace {id}` lacks {expected!r}. It ends: {output[-500:]}")
