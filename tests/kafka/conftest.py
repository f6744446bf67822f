import pytest

from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.layout import TopicLayout
from streamapp.dependency import ensure
from tests.engine.conftest import jobs  # noqa: F401


@pytest.fixture
async def kafka(site, jobs):  # noqa: F811
    """A client in this process, with the topics of `jobs` provisioned."""
    client = Kafka(site.settings.kafka)
    await ensure("kafka", TopicLayout(site.plan("jobs"), client).survey)
    yield client
    await client.close()
