from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from streamapp.connections.kafka import Kafka
from tests.replay.support import send, settled, use_ledger


async def test_offenders_are_named_and_deleted_records_are_warned_of(site):
    site.configure({"kafka.partitions": 1})
    use_ledger(site, timeout="1s")
    assert "streamapp provision" in (await site.cli("trace", "1", expect=1)).stderr
    worker = await site.worker()
    await send(site, {"id": "gone"}, {"id": "bad", "restore": "raise"}, {"id": 1}, {"id": 2})
    await send(site, {"id": 3}, {"id": "slow", "restore": "hang"})
    await settled(worker, done=6)
    await site.sql("DELETE FROM effects;")
    async with Kafka(site.settings.kafka).admin() as admin:
        first = TopicPartition(site.topics("jobs").input, 0)
        await admin.delete_records({first: RecordsToDelete(before_offset=1)})

    result = await site.cli("replay", "jobs", "--from", "1h", expect=1)

    assert await site.sql("SELECT id FROM effects ORDER BY 1") == [("1",), ("2",), ("3",)]
    bad, slow, *counts = result.stdout.splitlines()
    assert bad.startswith("Cannot restore job bad (test:")
    assert bad.endswith(r"ValueError: no \x1b[31mgood")
    assert slow.endswith("the restore step took more than 1s")
    assert counts[-1] == "2 failed"
    assert "retention: partition 0 now begins at offset 1" in result.stderr


async def test_a_pipeline_without_a_restore_step_says_so(site):
    site.configure({"pipelines.plain.module": "tests.replay.ledger"})
    result = await site.cli("replay", "plain", "--from", "start", expect=1)
    assert "pipeline plain has no restore step" in result.stderr
