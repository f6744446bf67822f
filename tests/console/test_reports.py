from datetime import UTC, datetime, timedelta

from streamapp.cluster import workers
from streamapp.cluster.workers import LiveWorkers
from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.control import ControlState, ControlTopic
from streamapp.records import Pause, WorkerReport, encode
from tests.support.waiting import eventually, until_equal


def report(name, *, clock=0):
    at = datetime.now(UTC) + timedelta(seconds=clock)
    return encode(WorkerReport(id=name, host=name, address="", at=at, pipelines={}))


async def live_reports(kafka):
    alive = LiveWorkers()
    alive.update(await ControlTopic(kafka).read())
    return alive.live()


def test_a_worker_is_alive_while_its_report_changes_whatever_its_clock(monkeypatch):
    facts = ControlState()
    facts |= {"worker/junk": b"{", "worker/right": report("right")}
    facts["worker/slow"] = report("slow", clock=-3600)
    facts["worker/dead-and-fast"] = report("dead-and-fast", clock=3600)
    roll = LiveWorkers()
    roll.update(facts)
    assert [it.id for it in roll.live()] == ["right"]

    later = workers.time.monotonic() + workers.STALE
    monkeypatch.setattr(workers.time, "monotonic", lambda: later)
    facts["worker/slow"] = report("slow", clock=-3590)
    roll.update(facts)
    assert [it.id for it in roll.live()] == ["slow"]
    assert set(roll.unchanged_for(workers.STALE - 1)) == {"worker/right", "worker/dead-and-fast"}


async def test_a_worker_reports_a_pause_and_the_work_in_hand_and_withdraws(site):
    site.configure({"pipelines.jobs": {"module": "tests.support.pipelines", "source": "kafka"}})
    worker = await site.worker()
    kafka = Kafka(site.settings.kafka)

    async def state():
        jobs = [it.pipelines["jobs"] for it in await live_reports(kafka)]
        return [(it.partitions, it.paused, it.busy) for it in jobs]

    try:
        await until_equal(state, [([0, 1], False, False)])
        await site.produce(site.topics("jobs").input, [b'{"id": 1, "sleep": 2}'])
        await eventually(lambda: site.count("calls"))
        await ControlTopic(kafka).write(
            "pause/jobs", Pause(paused=True, by="a", at=datetime.now(UTC))
        )
        await until_equal(state, [([0, 1], True, False)])
        assert await site.count("effects") == 1

        (last,) = await live_reports(kafka)
        assert last.address == worker.url
        assert last.pipelines["jobs"].rate > 0
        assert last.pipelines["jobs"].dependencies == {"kafka": None, "postgres": None}
        assert await worker.stop() == 0
        assert await live_reports(kafka) == []
    finally:
        await kafka.close()
