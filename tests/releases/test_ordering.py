"""Ordering is switched on beside a release that cannot park, and off again."""

import asyncio
import json
import re

from tests.releases.support import TODAY, ask, use_code
from tests.support.waiting import eventually, until_equal

STRICT = {"STREAMAPP_PIPELINES__JOBS__ORDERING": "strict"}


async def test_ordering_waits_for_the_last_old_worker_and_loose_drains_it(site, release):
    site.configure({"pipelines.jobs.module": "tests.support.pipelines"})

    async def send(name):
        """In each partition, a job that becomes a dead letter and two that follow it."""
        for partition in range(2):
            key = f"{name}{partition}"
            jobs = [
                {"id": f"{key}-{n}", "key": key, "permanent": "no" * (n == 0)} for n in range(3)
            ]
            bodies = [json.dumps(job).encode() for job in jobs]
            await site.produce(
                site.topics("jobs").input, bodies, partition=partition, key=key.encode()
            )

    use_code(site, release)
    old = await site.worker()
    use_code(site, TODAY)
    new = await site.worker(**STRICT)
    await eventually(lambda: "begin only once every worker has them" in new.log)
    await until_equal(lambda: new.metric("streamapp_partitions"), 1)
    await send("mixed")
    await until_equal(lambda: site.count("effects"), 4)
    (status,), listing = await asyncio.gather(
        ask(site, "status"), site.cli("waiting", "list", expect=1)
    )
    assert status["parked"] is None
    assert "in the partitions that answered" in listing.stdout
    assert re.search(r"partition [01] of jobs did not answer", listing.stderr)

    assert await old.stop() == 0
    await until_equal(lambda: new.metric("streamapp_partitions"), 2)
    await send("strict")
    await until_equal(lambda: new.metric("streamapp_parked_messages"), 4)
    assert await site.count("effects") == 4
    assert [
        letter["blocks"] for letter in await site.dead_letters("jobs") if "strict" in letter["body"]
    ] == [True] * 2

    assert await new.stop() == 0
    loose = await site.worker()
    await until_equal(lambda: site.count("effects"), 8)
    await until_equal(lambda: loose.metric("streamapp_parked_bytes"), 0)
    order = await site.sql("SELECT id FROM effects WHERE id LIKE 'strict0%'")
    assert order == [("strict0-1",), ("strict0-2",)]
