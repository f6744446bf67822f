"""Another team's Kafka topic as a source."""

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import NewPartitions, RecordsToDelete
from aiokafka.protocol.admin import DeleteGroupsRequest

from streamapp import DependencyDown, SetupError
from streamapp.connections.kafka import Kafka
from streamapp.records import MAX_BODY
from tests.sources.rig import (
    arrivals,
    configure,
    create_topic,
    metric,
    provisioned,
    running,
    until_bridged,
)
from tests.support.waiting import eventually, until_equal


@pytest.fixture
def topic(site):
    configure(site, topic=(name := f"{site.name}-theirs"))
    return name


def admin(site):
    return Kafka(site.settings.kafka).admin()


async def forget_offsets(site):
    async with admin(site) as client:
        group = f"{site.name}.feed.source"
        reply = await client.ask(DeleteGroupsRequest([group]), await client.find_coordinator(group))
        assert reply.results == [(group, 0)]


async def test_a_worker_handles_what_transactions_committed_to_a_compacted_topic(site, topic):
    await create_topic(site, topic, 3, cleanup_policy="compact", max_message_bytes=3_000_000)
    large, long_key = b"x" * 2 * MAX_BODY, b"k" * 50_000
    options = {"transactional_id": site.name, "max_request_size": 3_000_000}
    async with AIOKafkaProducer(bootstrap_servers=site.stack.kafka_brokers, **options) as producer:
        await producer.begin_transaction()
        await producer.send_and_wait(topic, b"aborted", b"a")
        await producer.abort_transaction()
        async with producer.transaction():
            await producer.send(topic, b"kept", b"a", headers=[("A", b"b"), ("streamapp", b"?")])
            await producer.send(topic, None, b"\xff")
            await producer.send(topic, b"", long_key)
            await producer.send(topic, large, b"large")
    worker = await site.worker()
    await until_equal(lambda: worker.metric("streamapp_messages_total", outcome="done"), 3)
    [letter] = await eventually(lambda: site.dead_letters("feed"))
    assert (letter["kind"], letter["overflow"]["size"]) == ("oversized", len(large))

    found = {envelope.source_key: (envelope, body) for envelope, body in await arrivals(site)}
    (kept, body), (gone, _) = found.pop(b"a"), found.pop(b"\xff")
    assert (body, kept.subject, kept.headers, kept.tombstone) == (b"kept", topic, {"A": "b"}, False)
    assert gone.tombstone
    digest, _ = sorted(found, reverse=True)
    assert digest.startswith(b"~") and not found[digest][0].tombstone
    # A transaction's closing marker is no lag.
    await until_equal(lambda: worker.metric("streamapp_source_pending_messages"), 0)
    assert await worker.metric("streamapp_bridge_up") == 1
    assert await worker.metric("streamapp_pipeline_info", source="topic") == 1

    await site.cli("send", "feed", "-", "--key", "k", "--header", "A=b=c", input=b"1")
    [sent] = [envelope for envelope, body in await arrivals(site) if body == b"1"]
    assert (sent.subject, sent.source_key, sent.headers) == (topic, b"k", {"A": "b=c"})
    assert len(await site.records(topic)) == 4

    async with admin(site) as client:
        await client.delete_topics([topic])

    async def reasons():
        return " ".join((await worker.get("/readyz")).json().get("reasons", []))

    await until_equal(reasons, f"kafka: the topic {topic} is missing")
    assert await worker.stop() == 0
    async with admin(site) as client:
        assert topic not in await client.list_topics()


async def test_latest_is_resolved_once_and_new_partitions_are_read_whole(site, topic):
    configure(site, topic=topic, start="latest")
    await create_topic(site, topic)
    await site.produce(topic, [b"before"])
    async with provisioned(site):
        await site.produce(topic, [b"after"])
    async with running(site):
        await until_bridged(site, [b"after"])
        async with admin(site) as client:
            await client.create_partitions({topic: NewPartitions(2)})

        async def produce():
            try:
                await site.produce(topic, [b"added"], partition=1)
            except DependencyDown:
                return False
            return True

        await eventually(produce)
        await until_bridged(site, [b"after", b"added"])

    await forget_offsets(site)
    await site.produce(topic, [b"meanwhile"])
    async with running(site):
        await until_bridged(site, [b"after", b"added", b"meanwhile"])


async def test_nothing_is_committed_before_kafka_has_it_and_a_repeat_keeps_its_origin(site, topic):
    await create_topic(site, topic)
    async with running(site, kill=True) as (_, kafka):
        await site.produce(topic, [b"1"])
        await until_bridged(site, [b"1"])
        kafka.open.clear()
        await site.produce(topic, [b"2"])
        await eventually(lambda: kafka.waiting)
    async with running(site):
        await eventually(lambda: bodies_include(site, b"2"))
    await reset(site, TopicPartition(topic, 0))
    before = await arrivals(site)
    async with running(site):
        await until_bridged(site, [body for _, body in before] + [b"1", b"2"])
    assert len({(envelope.origin, body) for envelope, body in await arrivals(site)}) == 2


async def bodies_include(site, body):
    return body in [body for _, body in await arrivals(site)]


async def reset(site, partition):
    group = f"{site.name}.feed.source"
    async with AIOKafkaConsumer(bootstrap_servers=site.stack.kafka_brokers, group_id=group) as tool:
        tool.assign([partition])
        await tool.commit({partition: 0})


async def test_workers_share_the_partitions_and_keep_each_one_s_order(site, topic):
    await create_topic(site, topic, 2)
    sent = {0: [], 1: []}

    async def produce():
        for partition, bodies in sent.items():
            more = [b"%d:%d" % (partition, len(bodies) + number) for number in range(20)]
            await site.produce(topic, more, partition=partition, key=b"%d" % partition)
            bodies += more

    async with running(site) as (_, first):
        await produce()
        async with running(site) as (_, second):

            async def both_write():
                await produce()
                return all(kafka.sent[site.topics("feed").input] for kafka in (first, second))

            await eventually(both_write)
        await produce()

        async def first_arrivals():
            firsts = dict.fromkeys(body for _, body in await arrivals(site))
            return {key: [body for body in firsts if body[:1] == b"%d" % key] for key in sent}

        await until_equal(first_arrivals, sent)


async def test_records_that_expired_unread_and_a_recreated_topic_are_loud(site, topic, caplog):
    await create_topic(site, topic)
    async with provisioned(site), admin(site) as client:
        await site.produce(topic, [b"0", b"1", b"2", b"3"])
        await client.delete_records({TopicPartition(topic, 0): RecordsToDelete(3)})
    lost = metric("expired_records_total")
    async with running(site):
        await until_bridged(site, [b"3"])
    assert metric("expired_records_total") == lost + 3
    assert f"LOST: Kafka deleted offsets 0 to 2 of {topic} [0]" in caplog.text

    async with admin(site) as client:
        await client.delete_topics([topic])

        async def is_gone():
            return topic not in await client.list_topics()

        await eventually(is_gone)
    await create_topic(site, topic)
    await site.produce(topic, [b"anew"])
    async with running(site):
        await until_bridged(site, [b"3", b"anew"])
    assert "recreated or truncated" in caplog.text


async def test_a_missing_topic_is_never_created(site, topic):
    with pytest.raises(SetupError, match="streamapp only reads it: have its owner create it"):
        async with provisioned(site):
            pass
    async with admin(site) as client:
        assert topic not in await client.list_topics()
