"""The pipeline's own tests. They need no server: run `pytest` in this folder."""

from unittest.mock import AsyncMock

import httpx
import pytest
from charges import Settings, build

from streamapp import PermanentError, TransientError
from streamapp.testing import Harness

ORDER = {"id": 1, "placed_at": "2026-04-02T10:15:30Z", "cents": 1250}
CHARGED = httpx.Response(201, json={"charge": "ch_1"})


@pytest.fixture
def pipeline():
    return build(Settings(billing_url="http://billing.test"))


@pytest.fixture
def post(pipeline):
    billing, _ = pipeline.needs
    billing.post = AsyncMock(return_value=CHARGED)
    return billing.post


@pytest.fixture
def rows(pipeline):
    table = set()

    async def insert(query, *row):
        new = row not in table
        table.add(row)
        return new

    _, db = pipeline.needs
    db.fetchval = insert
    return table


@pytest.fixture
def harness(pipeline, post, rows):
    return Harness(pipeline, retry={"backoff": ["1s", "1m"], "max_deliver": 4})


async def test_a_repeated_order_is_charged_once(harness, post, rows):
    assert await harness.send(ORDER, ORDER) == ["done", "duplicate"]
    assert post.await_count == 1
    assert rows == {(1, "2026-04-02T10:15:30Z", 1250, "ch_1")}


async def test_retries_carry_the_same_idempotency_key(harness, post):
    post.side_effect = [TransientError("busy", retry_after=20), TransientError("busy"), CHARGED]

    assert await harness.send(ORDER) == ["retry", "retry", "done"]
    assert harness.delays == [20, 60]
    assert len({call.kwargs["headers"]["Idempotency-Key"] for call in post.await_args_list}) == 1


async def test_a_refused_order_can_be_redriven(harness, post):
    post.side_effect = [PermanentError("no such card"), CHARGED]

    assert await harness.send(ORDER) == ["dead"]
    assert await harness.redrive(harness.dead_letters[0]) == ["done"]


async def test_a_malformed_order_is_not_charged(harness, post):
    assert await harness.send({"id": "one"}, b"{") == ["dead", "dead"]
    assert [entry.kind for entry in harness.dead_letters] == ["poison", "poison"]
    assert post.await_count == 0


async def test_a_replay_restores_the_row_without_a_second_charge(harness, post, rows):
    await harness.send(ORDER)
    rows.clear()

    assert await harness.replay() == ["replayed"]
    assert rows == {(1, "2026-04-02T10:15:30Z", 1250, "ch_1")}
    assert post.await_count == 1
