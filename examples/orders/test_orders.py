"""The pipeline's own tests, on a PostgreSQL of their own and no broker: run `pytest` here."""

import pytest
from orders import db, orders

from streamapp.stack import Stack
from streamapp.testing import Harness


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), ["postgres"]) as stack:
        yield stack.postgres_url


@pytest.fixture
async def harness(database):
    async with Harness(orders, database=database, retry={"max_deliver": 2}) as harness:
        await db.execute("DELETE FROM orders")
        await harness.send({"event_id": 0, "order": "A", "total": 1000}, subject="order.placed")
        yield harness


def payment(event_id, cents):
    return {"event_id": event_id, "order": "A", "cents": cents}


async def pay(harness, event_id, cents):
    return await harness.send(payment(event_id, cents), subject="order.paid")


async def test_a_repeated_payment_counts_once(harness):
    assert await pay(harness, 1, 400) == ["done"]
    assert await pay(harness, 1, 400) == ["duplicate"]
    assert await db.fetchval("SELECT paid FROM orders") == 400
    assert [(sent.key, sent.json) for sent in harness.sent] == [("A", {"order": "A"})]


async def test_later_payments_wait_for_one_that_failed(harness):
    assert await pay(harness, 1, 2000) == ["retry", "dead"]
    assert await pay(harness, 2, 300) == ["parked"]
    assert harness.sent == []

    await harness.redrive(harness.dead_letters[0], body=payment(1, 200))
    assert await db.fetchval("SELECT paid FROM orders") == 500
    assert len(harness.sent) == 2


async def test_a_payment_that_does_not_fit_its_type_names_the_field(harness):
    assert await pay(harness, 1, "a lot") == ["dead"]
    assert "$.cents" in harness.dead_letters[0].error
