import pytest

from tests.isolation.support import Shop


@pytest.fixture
async def shop(site):
    made = Shop(site)
    yield made
    await made.kafka.close()
