import asyncio
import contextlib
import json
import secrets
import time

from streamapp.bridges.base import InputProducer
from streamapp.connections.kafka import Kafka
from streamapp.deadletters import DeadLetters, Filter
from streamapp.records import VERSION, Envelope
from tests.support.site import Site
from tests.support.waiting import until_equal


def use_ledger(site, **options):
    retry = {"backoff": ["100ms"], "max_deliver": 3}
    site.configure({"pipelines.jobs": {"module": "tests.replay.ledger", "retry": retry} | options})


async def send(site, *jobs, transport_id=""):
    """Write to the input topic as a bridge does, and return the origins."""
    bodies = [it if isinstance(it, bytes) else json.dumps(it).encode() for it in jobs]
    envelopes = [
        Envelope(VERSION, f"test:{secrets.token_hex(6)}", time.time(), transport_id=transport_id)
        for _ in bodies
    ]
    async with contextlib.aclosing(_Kafka(site.settings.kafka)) as kafka:
        await InputProducer(site.plan("jobs"), kafka).write_once(
            list(zip(envelopes, bodies, strict=True))
        )
    return [envelope.origin for envelope in envelopes]


async def settled(worker, pipeline="jobs", **expected):
    async def counts():
        name = "streamapp_messages_total"
        return {it: await worker.metric(name, pipeline=pipeline, outcome=it) for it in expected}

    await until_equal(counts, expected)


async def repair(site, action, pipeline, text, **options):
    """Act on the latest dead letter whose body has this text, and return its id."""
    *_, entry = [it for it in await site.dead_letters(pipeline) if text in it["body"]]
    async with dead_letters(site) as office:
        report = await getattr(office, action)(Filter(ids=(entry["id"],)), by="ana", **options)
    assert report.done == 1
    return entry["id"]


@contextlib.asynccontextmanager
async def dead_letters(site):
    async with contextlib.aclosing(_Kafka(site.settings.kafka)) as kafka:
        office = DeadLetters(site.settings, kafka)
        try:
            yield office
        finally:
            await office.close()


@contextlib.contextmanager
def site_with_history(stack, directory, live):
    """For a module's fixture: a site on which `live(site)` has run, and its result."""
    site = asyncio.run(Site(stack, directory).__aenter__())
    try:
        yield site, asyncio.run(live(site))
    finally:
        asyncio.run(site.__aexit__())


class _Kafka(Kafka):
    aclose = Kafka.close
