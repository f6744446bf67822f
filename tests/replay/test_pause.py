import asyncio
import json
import signal

from tests.replay.support import send, settled, use_ledger
from tests.support.waiting import eventually, until_equal


async def test_a_pause_returns_at_rest_outlasts_a_restart_and_names_who_is_silent(site):
    use_ledger(site)
    site.configure({"pipelines.plain.module": "tests.replay.ledger"})
    first, second = await asyncio.gather(site.worker(), site.worker())
    for worker in (first, second):
        await until_equal(lambda w=worker: w.metric("streamapp_partitions", pipeline="jobs"), 1)

    # A call that is under way is waited for.
    await send(site, {"id": "slow", "sleep": 4})
    await eventually(lambda: site.count("calls"))
    result = await site.cli("pause", "jobs", "--reason", "restoring \x1b[2J")
    assert await site.count("effects") == 1
    assert result.stdout == "Paused jobs. Handling has stopped on 2 workers.\n"

    second.process.send_signal(signal.SIGSTOP)
    try:
        options = "--timeout", "500ms", "--json", "--reason", "again \x1b[2J"
        result = await site.cli("pause", "jobs", *options, expect=1)
    finally:
        second.process.send_signal(signal.SIGCONT)
    address = second.url.removeprefix("http://")
    assert address in str(json.loads(result.stdout)["workers"]["unanswered"])
    assert "is recorded" in result.stderr
    assert "has not answered" in result.stderr

    # Another pipeline's progress shows that the new worker is up and reading.
    await asyncio.gather(first.stop(), second.stop())
    await send(site, {"id": 1}, {"id": 2}, {"id": 3})
    await site.produce(site.topics("plain").input, [b"1"])
    third = await site.worker()
    await settled(third, "plain", done=1)
    assert await site.count("calls") == 1

    result = await site.cli("resume", "jobs")
    assert result.stdout.startswith("Resumed jobs. It was paused by ")
    assert result.stdout.endswith("UTC: again \\x1b[2J\n")
    await settled(third, done=3)
    assert (await site.cli("resume", "jobs")).stdout == "jobs is not paused.\n"
