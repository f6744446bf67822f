"""examples/charges in a real worker, with its own settings and its stand-in billing service."""

import json
import runpy
import subprocess
import sys
import tomllib

import nats
import pytest
from aiohttp.test_utils import TestServer

from streamapp.bridges.sources import bridge_for
from tests.support.proxy import Proxy
from tests.support.site import ROOT
from tests.support.waiting import eventually, until_equal

EXAMPLE = ROOT / "examples" / "charges"
SAMPLES = (EXAMPLE / "orders.jsonl").read_bytes().splitlines()


def order(number):
    return json.dumps({"id": number, "placed_at": "2026-04-02T11:00:00Z", "cents": 100}).encode()


@pytest.fixture
async def billing():
    service = runpy.run_path(EXAMPLE / "billing.py")["Billing"]()
    async with TestServer(service.app) as server:
        with Proxy(f"http://127.0.0.1:{server.port}") as service.proxy:
            yield service


@pytest.fixture
async def shop(site, billing, source, monkeypatch):
    section = tomllib.loads((EXAMPLE / "streamapp.toml").read_text())["pipelines"]["orders"]
    section |= {"source": source, "billing_url": billing.proxy.url}
    section |= dict.fromkeys(["exchange", "queue", "subject", "stream"], site.name)
    site.configure({"pipelines.orders": section})
    site.environment["PYTHONPATH"] += f":{EXAMPLE}"
    monkeypatch.syspath_prepend(EXAMPLE)
    yield site
    for worker in site.workers:
        await worker.kill()  # It would create its queue or stream again.
    if source == "rabbitmq":
        await site.delete_queue()
    if source == "nats":
        async with await nats.connect(site.stack.nats_url) as client:
            await client.jetstream().delete_stream(site.name)


async def send(site, bodies):
    if bridge := bridge_for(site.plan("orders")):
        await bridge.send(bodies)
        await bridge.close()
    else:
        await site.produce(site.topics("orders").input, bodies)


async def outcomes(worker, *names):
    return [await worker.metric("streamapp_messages_total", outcome=name) for name in names]


@pytest.mark.parametrize("source", ["nats", "kafka"])
async def test_runs_unchanged_on_another_source(shop, billing):
    worker = await shop.worker()

    await send(shop, SAMPLES)

    await until_equal(lambda: outcomes(worker, "done", "duplicate", "dead"), [2, 1, 1])
    assert await shop.sql("SELECT id, cents FROM orders ORDER BY id") == [(1, 1250), (2, 499)]
    assert billing.calls == 3


@pytest.mark.parametrize("source", ["rabbitmq"])
async def test_outlasts_an_outage_and_restores_its_rows_on_a_replay(shop, billing):
    worker = await shop.worker()
    await send(shop, SAMPLES)
    await until_equal(lambda: outcomes(worker, "done", "duplicate", "dead"), [2, 1, 1])
    [entry] = await shop.dead_letters("orders")
    assert entry["error"].startswith("POST /charges answered 422")
    assert (entry["subject"], entry["consumer"]) == ("order.placed", shop.name)

    billing.proxy.refuse()
    await send(shop, [order(number) for number in range(10, 40)])
    await eventually(lambda: worker.metric("streamapp_hold_seconds"))
    assert await worker.status("/readyz") == 503
    billing.proxy.heal()
    await until_equal(lambda: outcomes(worker, "done", "retry", "dead"), [32, 0, 1])
    assert (billing.calls, len(billing.charges)) == (33, 32)

    rows = await shop.sql("SELECT * FROM orders ORDER BY id")
    assert await worker.stop() == 0
    assert "Traceback" not in worker.log
    await shop.sql("DELETE FROM orders WHERE id <> 2")
    await shop.rewind()
    worker = await shop.worker()

    await until_equal(lambda: worker.metric("streamapp_restored_total"), 31)
    assert await shop.sql("SELECT * FROM orders ORDER BY id") == rows
    assert billing.calls == 33
    assert len(await shop.dead_letters("orders")) == 1


def test_its_own_tests_pass():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    result = subprocess.run(command, cwd=EXAMPLE, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
