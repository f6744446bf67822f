"""What can happen to Kafka, its topics and the local store."""

import json
import signal

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from streamapp.bridges.base import InputProducer
from streamapp.connections.kafka import Kafka
from streamapp.records import VERSION, Envelope
from tests.support.waiting import eventually, until_equal


def admin(site):
    return Kafka(site.settings.kafka).admin()


async def delete_before(site, topic, offset):
    async with admin(site) as client:
        await client.delete_records({TopicPartition(topic, 0): RecordsToDelete(offset)})


async def test_kafka_down_at_start_mid_send_and_at_shutdown(site, jobs, own_stack):
    """aio-libs/aiokafka#1101 and #1017: the producer hangs, or never recovers."""
    own_stack.up(["kafka"])
    own_stack.stop("kafka")
    own_stack.configure("kafka", "auto.create.topics.enable=true")  # Kafka's default
    site.configure({"kafka.brokers": own_stack.kafka_brokers, "worker.shutdown_timeout": "6s"})
    worker = site.launch()
    await until_equal(lambda: worker.status("/livez"), 200)
    await eventually(lambda: "kafka is down" in worker.log)
    ready = await worker.get("/readyz")
    assert ready.status_code == 503
    assert "Connection refused" in ready.json()["dependencies"]["kafka"]["status"]
    own_stack.start("kafka")
    await worker.ready()

    async def interrupt(name):
        await jobs.send({"id": name, "sleep": 2})
        await eventually(lambda: jobs.attempts(name))
        own_stack.stop("kafka")
        await eventually(lambda: worker.metric("streamapp_hold_seconds"))
        assert await worker.status("/readyz") == 503

    await interrupt("first")
    own_stack.start("kafka")
    await until_equal(lambda: worker.metric("streamapp_hold_seconds"), 0)
    await interrupt("second")
    assert await worker.stop() == 0

    own_stack.start("kafka")
    worker = await site.worker()
    await eventually(lambda: worker.metric("streamapp_messages_total"))
    await until_equal(lambda: worker.metric("streamapp_lag_messages"), 0)
    assert set(await jobs.effects()) == {"first", "second"}
    async with admin(site) as client:
        await client.delete_topics([jobs.topics.dead_letters])
    assert await worker.exited() == 1  # and it does not come back with the broker's defaults
    assert f"{jobs.topics.dead_letters} has been deleted" in worker.log


async def test_transactions_and_every_codec(site, jobs):
    worker = await site.worker()
    brokers = site.stack.kafka_brokers
    async with AIOKafkaProducer(bootstrap_servers=brokers, transactional_id=site.name) as producer:
        for name in ("kept", "aborted", "kept too"):
            await producer.begin_transaction()
            await producer.send_and_wait(
                jobs.topics.input, json.dumps({"id": name}).encode(), partition=0
            )
            await (
                producer.abort_transaction if name == "aborted" else producer.commit_transaction
            )()
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        async with AIOKafkaProducer(bootstrap_servers=brokers, compression_type=codec) as producer:
            body = json.dumps({"id": codec, "padding": "x" * 5000}).encode()
            await producer.send_and_wait(jobs.topics.input, body, partition=0)
    await until_equal(lambda: site.count("effects"), 6)
    assert set(await jobs.effects()) == {"kept", "kept too", *codecs}
    await until_equal(lambda: worker.metric("streamapp_lag_messages"), 0)
    assert await worker.metric("streamapp_expired_records_total") == 0


async def test_records_that_expired_unread_are_reported_loudly(site, jobs):
    worker = await site.worker()
    await jobs.send({"id": 0})
    await until_equal(jobs.effects, ["0"])
    await worker.stop()
    await jobs.send(*({"id": n} for n in range(1, 5)))
    await delete_before(site, jobs.topics.input, 4)
    await delete_before(site, jobs.topics.changelog, 1)  # an emptied changelog must not stall it

    worker = await site.worker()
    await until_equal(jobs.effects, ["0", "4"])
    assert await worker.metric("streamapp_expired_records_total") == 3
    assert f"CRITICAL - LOST: Kafka deleted 3 records of {jobs.topics.input} [0]" in worker.log


async def test_a_damaged_store_is_rebuilt_and_a_recreated_changelog_is_noticed(site, jobs):
    worker = await site.worker()
    await jobs.send({"id": 1}, {"id": 2})
    await until_equal(lambda: site.count("effects"), 2)
    await worker.stop()
    damaged = list(site.directory.glob(".streamapp/data/0/*-0.v1/MANIFEST*"))
    assert damaged
    for file in damaged:
        file.write_bytes(b"damaged" * 100)

    worker = await site.worker()
    await jobs.send({"id": 1})
    await until_equal(lambda: worker.metric("streamapp_messages_total", outcome="duplicate"), 1)
    assert "which is damaged" in worker.log

    async with admin(site) as client:
        await client.delete_topics([jobs.topics.changelog])
    assert await worker.exited() == 1
    assert f"{jobs.topics.changelog} has been deleted" in worker.log
    assert "Traceback" not in worker.log

    worker = await site.worker()
    assert "is not the topic that the local store came from" in worker.log
    await jobs.send({"id": 3})
    await until_equal(lambda: site.count("effects"), 3)


async def test_a_frozen_worker_loses_its_partitions_and_rejoins(site, jobs):
    frozen, other = site.launch(), site.launch()
    for worker in (frozen, other):
        await worker.ready()
        await until_equal(lambda it=worker: it.metric("streamapp_partitions"), 1)
    frozen.process.send_signal(signal.SIGSTOP)
    for partition in (0, 1):
        await jobs.send({"id": f"during {partition}"}, partition=partition)
    await until_equal(lambda: site.count("effects"), 2)
    frozen.process.send_signal(signal.SIGCONT)

    await until_equal(lambda: other.metric("streamapp_partitions"), 1)
    for partition in (0, 1):
        await jobs.send({"id": f"after {partition}"}, partition=partition)

    async def distinct():
        return len(set(await jobs.effects()))

    await until_equal(distinct, 4)
    assert await other.metric("streamapp_partitions") == 1


async def test_a_pipeline_can_be_added_by_a_rolling_restart(site, jobs):
    old = await site.worker()
    site.configure({"pipelines.telegrams": {"source": "kafka", "publish_subject": site.name}})
    site.configure({"nats.mode": "core"})
    new = await site.worker()
    await until_equal(lambda: new.metric("streamapp_partitions", pipeline="telegrams"), 2)
    await until_equal(lambda: old.metric("streamapp_partitions", pipeline="jobs"), 1)
    await site.cli("send", "telegrams", "-", input=b"(ARR-CCA1532-ZSSS-ZBTJ1604)")
    for partition in (0, 1):
        await jobs.send({"id": partition, "fail": 1}, partition=partition)
    await until_equal(lambda: site.count("effects"), 2)
    await until_equal(lambda: site.count("aviation.telegrams"), 1)


async def test_an_unusable_data_dir_is_named(site, jobs):
    worker = site.launch(STREAMAPP_WORKER__DATA_DIR="streamapp.toml/below-a-file")
    assert await worker.exited() == 1
    assert "Set worker.data_dir to a folder that this user can write" in worker.log


async def test_a_retry_keeps_its_time_between_workers_whose_clocks_are_minutes_apart(site, jobs):
    jobs.configure(retry={"backoff": ["5s"]})
    worker = await site.worker(CLOCK_SKEW="-300")
    assert "clock is 300 s behind Kafka's" in worker.log
    for name, skew in (("not early", "300"), ("not late", "-300")):
        await jobs.send({"id": name, "fail": 1})
        await eventually(lambda it=worker: it.metric("streamapp_retries_total"))
        await worker.stop()
        worker = await site.worker(CLOCK_SKEW=skew)
        (gap,) = await eventually(lambda it=name: jobs.gaps(it))
        assert gap >= 4.5  # Kafka's time is learnt to within half a round trip


async def test_an_outsize_transport_id_does_not_block_the_bridge(site, jobs):
    await site.worker()
    kafka = Kafka(site.settings.kafka)
    envelope = Envelope(VERSION, "origin", 0, subject="s" * 10**6, transport_id="x" * 10**6)
    await InputProducer(site.plan("jobs"), kafka).write_once([(envelope, b'{"id": 1}')])
    await kafka.close()
    await until_equal(jobs.effects, ["1"])


async def test_a_worker_that_wakes_mid_batch_reads_the_markers_that_it_missed(site, jobs):
    site.configure({"kafka.partitions": 1})
    frozen = await site.worker()
    await jobs.send({"id": "slow", "sleep": 1})
    await eventually(lambda: jobs.attempts("slow"))
    frozen.process.send_signal(signal.SIGSTOP)
    other = await site.worker()
    await jobs.send(*({"id": n} for n in range(20)))
    await until_equal(lambda: other.metric("streamapp_messages_total", outcome="done"), 21)
    await other.stop()

    frozen.process.send_signal(signal.SIGCONT)
    await jobs.send(*({"id": n} for n in range(20)))
    await until_equal(lambda: frozen.metric("streamapp_messages_total", outcome="duplicate"), 20)
    assert await jobs.attempts("0") == [1]


async def test_a_header_whose_name_is_not_utf8_is_read_like_any_other(site, jobs):
    class Latin1(str):
        def encode(self, *arguments):
            return super().encode("latin-1")

    await site.worker()
    async with AIOKafkaProducer(bootstrap_servers=site.stack.kafka_brokers) as producer:
        batch = producer.create_batch()
        batch._builder = _DefaultRecordBatchBuilderPy(2, 1, 0, -1, -1, -1, 100_000)  # gzip
        for body, name in ((b'{"id": 1}', "a"), (b"junk", Latin1("café")), (b'{"id": 2}', "b")):
            batch.append(timestamp=None, key=None, value=body, headers=[(name, b"x" * 200)])
        await (await producer.send_batch(batch, jobs.topics.input, partition=0))
    await until_equal(lambda: site.count("effects"), 2)
    (entry,) = await eventually(jobs.dead_letters)
    assert list(entry["headers"]) == ["caf\\xe9"]


async def test_a_full_database_is_held_for_although_its_check_passes(site, jobs):
    jobs.configure(retry={"max_deliver": 1})
    worker = await site.worker()
    await site.sql(
        "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE disk_full; END $$; "
        "CREATE TRIGGER no_room BEFORE INSERT ON effects EXECUTE FUNCTION no_room();"
    )
    await jobs.send({"id": 1})

    async def tried_often():
        return await site.count("calls") > 5

    await eventually(tried_often)
    await site.sql("DROP FUNCTION no_room CASCADE;")
    await until_equal(jobs.effects, ["1"])
    assert await worker.metric("streamapp_dead_letters_total") == 0
