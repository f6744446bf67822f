"""What a real worker must do in any outage."""

from tests.support.waiting import eventually, until_equal


async def assert_held(worker, reason):
    async def reasons():
        ready = await worker.get("/readyz")
        text = " ".join(ready.json().get("reasons", []))
        return ready.status_code == 503 and "is on hold" in text and reason in text

    await eventually(reasons)


async def assert_all_done(site, worker, pipeline, count):
    outcomes = "streamapp_messages_total"
    await until_equal(lambda: worker.metric(outcomes, pipeline=pipeline, outcome="done"), count)
    await worker.ready()
    assert not await worker.metric("streamapp_retries_total")
    assert await site.dead_letters(pipeline) == []
