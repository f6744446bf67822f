import gc

import pytest

from tests.rabbitmq.rig import Rig


@pytest.fixture
def broker_url(stack):
    return stack.rabbitmq_url


@pytest.fixture
async def rig(site, broker_url, caplog):
    gc.collect()  # what earlier tests have left
    made = Rig(site, broker_url)
    yield made
    await made.close()
    gc.collect()  # A task's unread exception is logged only when the task is freed.
    records = caplog.get_records("call") + caplog.records
    assert [it.getMessage() for it in records if it.exc_info and "aiokafka" not in it.name] == []
