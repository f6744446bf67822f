"""A cluster of three with one broker down."""

import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.layout import TopicLayout
from streamapp.connections.kafka.replicas import default_replicas
from streamapp.stack.servers.kafka import KAFKA_CLUSTER
from tests.support.waiting import eventually, until_equal


@pytest.mark.long
async def test_topics_get_three_replicas_and_refused_commits_are_loud(site, jobs, own_stack):
    own_stack.up(KAFKA_CLUSTER)
    own_stack.stop("kafka3")
    site.configure({"kafka.brokers": own_stack.kafka_brokers[:2]})
    kafka = Kafka(site.settings.kafka)
    async with kafka.admin() as admin:

        async def brokers():
            return len((await admin.describe_cluster())["brokers"])

        async def limit_offset_records(size):
            limit = {"max.message.bytes": str(size)}
            topic = ConfigResource(ConfigResourceType.TOPIC, "__consumer_offsets", limit)
            await admin.alter_configs([topic])

        await until_equal(brokers, 2)
        assert await default_replicas(admin, [], jobs.topics.input) == 3  # with no topic to go by
        worker = await site.worker()
        layout = TopicLayout(site.plan("jobs"), kafka)
        await layout.survey()
        assert {
            (topic.replicas, topic.config["min.insync.replicas"]) for topic in layout.found.values()
        } == {(3, "2")}

        async def refused():
            await jobs.send({"id": 1})
            return "ERROR - 3 commits in a row have failed" in worker.log

        await limit_offset_records(20)
        await eventually(refused)
        assert "offsets cannot be committed" in (await worker.get("/readyz")).text
        assert await worker.metric("streamapp_commit_failures_total") >= 3
        await limit_offset_records(2**20)
        await worker.ready()
