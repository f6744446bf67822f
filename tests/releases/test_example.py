"""A release's examples/orders stands for a team's program, and runs unchanged on today's code."""

import runpy
import subprocess
import sys
import tomllib

import pytest
from aiohttp.test_utils import TestServer

from tests.releases.support import counted


@pytest.fixture
def example(release):
    return release / "examples" / "orders"


@pytest.fixture
async def billing(example):
    service = runpy.run_path(example / "billing.py")["Billing"]()
    async with TestServer(service.app) as server:
        service.url = f"http://127.0.0.1:{server.port}"
        yield service


@pytest.fixture
async def shop(site, example, billing):
    section = tomllib.loads((example / "streamapp.toml").read_text())["pipelines"]["orders"]
    section |= {"billing_url": billing.url, "exchange": site.name, "queue": site.name}
    site.configure({"pipelines.orders": section})
    site.environment["PYTHONPATH"] += f":{example}"
    yield site
    await site.delete_queue()


def test_its_own_tests_pass(example):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    result = subprocess.run(command, cwd=example, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


async def test_it_runs_in_a_worker(shop, example, billing):
    worker = await shop.worker()

    await shop.cli("send", "orders", example / "orders.jsonl")

    await counted(worker, "orders", done=2, duplicate=1, dead=1)
    assert await shop.sql("SELECT id, cents FROM orders ORDER BY id") == [(1, 1250), (2, 499)]
    assert billing.calls == 3
