"""Kafka drops an idle group's offsets after a week. Deleting the group does the same at once."""

from aiokafka.protocol.admin import DeleteGroupsRequest

from tests.engine.test_kafka_faults import delete_before
from tests.support.waiting import eventually, until_equal

EXPIRED = "streamapp_expired_records_total"


async def test_what_expired_is_reported_as_surely_as_it_is_known(site, jobs, kafka):
    async def forget():
        async with kafka.admin() as admin:
            coordinator = await admin.find_coordinator(site.name)
            response = await admin.ask(DeleteGroupsRequest([site.name]), coordinator)
            return response.results[0][1] == 0

    async def start_with(*names, first_left):
        await jobs.send(*({"id": name} for name in names))
        await delete_before(site, jobs.topics.input, first_left)
        worker = await site.worker()

        async def done():
            return names[-1] in await jobs.effects()

        await eventually(done)
        await until_equal(lambda: worker.metric("streamapp_lag_messages"), 0)
        return worker

    first = await start_with("a", "b", first_left=1)
    assert "it is unknown whether they were read" in first.log
    assert "LOST" not in first.log
    assert await first.metric(EXPIRED) == 0
    await first.stop()

    await eventually(forget)
    all_read = await start_with("c", first_left=2)
    assert "Kafka deleted" not in all_read.log
    await all_read.stop()

    await eventually(forget)
    unread = await start_with("d", "e", "f", first_left=5)
    assert f"CRITICAL - LOST: Kafka deleted 2 records of {jobs.topics.input} [0]" in unread.log
    assert await unread.metric(EXPIRED) == 2
    await unread.kill()

    await eventually(forget)
    unsure = await start_with("g", "h", first_left=7)
    assert "POSSIBLY LOST: Kafka deleted 2 records" in unsure.log
