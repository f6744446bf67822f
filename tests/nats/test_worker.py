"""The bridges inside real workers."""

import json

import pytest

from tests.support.waiting import eventually, until_equal


@pytest.fixture(autouse=True)
def pipeline(rig):
    jobs = {"module": "tests.support.pipelines", "subject": "feed.in", "consumer": "bridge"}
    rig.site.configure({"pipelines.jobs": jobs, "dlq.enabled": True, "dlq.subject": "feed.dlq"})


def jobs(numbers):
    return [json.dumps({"id": number}).encode() for number in numbers]


async def test_a_worker_provisions_copies_dead_letters_and_heals_without_repeats(rig, site):
    """nats-io/nats-server#4061: a recreated consumer delivers the whole stream again."""
    worker = await site.worker()
    await rig.publish([*jobs(range(20)), b"not json"])
    await until_equal(lambda: site.count("effects"), 20)
    [copy] = await eventually(lambda: rig.stored("FEED_DLQ"))
    entry = json.loads(copy.data)
    assert [entry] == await site.dead_letters("jobs")
    assert (entry["stream"], entry["consumer"], entry["nats_sequence"]) == ("JOBS", "bridge", 21)
    assert (entry["transport_msg_id"], entry["body"]) == ("js-21", "not json")

    await rig.js.delete_consumer("JOBS", "bridge")
    await until_equal(
        lambda: worker.metric("streamapp_messages_total", outcome="replayed"), 21, timeout=30
    )
    await rig.js.delete_stream("JOBS")
    await eventually(lambda: _holds(rig, "JOBS"))
    await rig.publish(jobs(range(15, 25)))

    await until_equal(lambda: site.count("effects"), 25)
    await rig.settled("JOBS")
    assert await worker.stop() == 0
    assert (await site.count("calls"), len(await rig.stored("FEED_DLQ"))) == (25, 1)


async def _holds(rig, stream):
    return stream in await rig.streams()


async def test_a_worker_without_permission_stops_and_says_what_to_provision(rig, site):
    rig.log_in("looker")
    worker = site.launch()
    assert await worker.exited() != 0
    assert "`nats stream add JOBS --subjects=feed.in " in worker.log
    assert "Traceback" not in worker.log


async def test_send_reaches_a_worker_in_core_mode(rig, site):
    site.configure({"nats.mode": "core"})
    worker = await site.worker()
    await until_equal(lambda: worker.metric("streamapp_bridge_up"), 1)
    await site.cli("send", "jobs", "-", input=b"\n".join(jobs(range(5))))
    await until_equal(lambda: site.count("effects"), 5)
    assert await rig.streams() == []
