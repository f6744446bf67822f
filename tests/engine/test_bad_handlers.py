"""Handlers that take the worker down with them."""

from types import SimpleNamespace

from streamapp.delivery.crashes import CrashJournal
from tests.support.waiting import eventually, until_equal


def journal_in(folder):
    journal = CrashJournal()
    journal.open(folder)
    return journal


async def test_a_message_that_kills_the_worker_ends_as_a_dead_letter(site, jobs):
    site.configure({"kafka.session_timeout": "2s"})
    await site.cli("provision")
    neighbours = [{"id": n, "key": "one"} for n in range(4)]
    await jobs.send(*neighbours[:2], {"id": "killer", "die": True, "key": "one"}, *neighbours[2:])
    for _ in range(4):
        assert await site.launch().exited() == -9

    await site.worker()
    (entry,) = await eventually(jobs.dead_letters)
    assert (entry["kind"], entry["body"]) == (
        "crash",
        '{"id": "killer", "die": true, "key": "one"}',
    )

    async def distinct():
        return set(await jobs.effects())

    await until_equal(distinct, {"0", "1", "2", "3"})


async def test_a_handler_that_blocks_the_loop_ends_the_worker_and_is_named(site, jobs):
    site.configure({"kafka.session_timeout": "2s"})
    jobs.configure(timeout="1s")
    worker = await site.worker()
    await jobs.send({"id": 1, "block": 3600})
    assert await worker.exited() == 1
    assert "the event loop has been blocked" in worker.log
    assert "in work (" in worker.log
    journal = (site.directory / ".streamapp/data/0/in-hand.json").read_text()
    assert f'["{jobs.topics.input}",0,0,0,1,' in journal  # so it counts as that message's death


async def test_liveness_fails_once_every_call_hangs_and_ignores_cancellation(site, jobs):
    jobs.configure(timeout="200ms", concurrency=2, retry={"backoff": ["100ms"], "max_deliver": 2})
    worker = await site.worker()
    await jobs.send({"id": 1, "deaf": True})
    (entry,) = await eventually(jobs.dead_letters)
    assert entry["error"] == "the handler took more than 0.2s"
    assert await worker.status("/livez") == 503
    assert await worker.stop() == 0


async def test_a_handler_that_starves_every_thread_still_stops_on_time(site, jobs):
    site.configure({"worker.shutdown_timeout": "2s"})
    worker = await site.worker()
    await jobs.send({"id": 1, "backtrack": True})
    await eventually(lambda: jobs.attempts("1"))
    assert await worker.stop() == 0


def test_a_body_that_is_fatal_to_the_bridge_goes_on_unread_after_two_deaths(tmp_path):
    assert [journal_in(tmp_path).begin_keying(b"fatal") for _ in range(3)] == [True, True, False]
    assert journal_in(tmp_path).begin_keying(b"harmless")


def test_deaths_do_not_carry_over_to_a_recreated_topic(tmp_path):
    def record(timestamp):
        return SimpleNamespace(topic="jobs.in", partition=0, offset=7, timestamp=timestamp)

    before = journal_in(tmp_path)
    before.blame(before.watch([record(1000)]))
    journal = journal_in(tmp_path)
    assert (journal.deaths(record(1000)), journal.deaths(record(2000))) == (1, 0)
