"""examples/faust_table: a real worker feeds a plain Faust app."""

import subprocess
import sys
from pathlib import Path

import httpx

from streamapp.stack.ports import claim
from tests.support.site import ROOT
from tests.support.waiting import eventually, until_equal

EXAMPLE = ROOT / "examples" / "faust_table"


async def test_the_table_holds_each_sale_once(site):
    topic, port = f"{site.name}-clean", claim(site.directory)
    site.configure({"pipelines.sales": {"module": "sales", "clean_topic": topic}})
    site.environment["PYTHONPATH"] += f":{EXAMPLE}"
    await site.worker()
    broker = f"kafka://{site.stack.kafka_brokers[0]}"
    app = subprocess.Popen(
        [Path(sys.executable).with_name("faust"), "-A", "totals", "worker", f"--web-port={port}"],
        cwd=site.directory,
        env=site.environment | {"TOPIC": topic, "PARTITIONS": "2", "BROKER_URL": broker},
    )

    async def totals():
        assert app.poll() is None
        async with httpx.AsyncClient(trust_env=False, verify=False) as client:
            try:
                pages = [f"http://127.0.0.1:{port}/totals/{name}" for name in ("ada", "bob")]
                return [(await client.get(page)).json()["cents"] for page in pages]
            except httpx.TransportError:
                return None

    try:
        await site.cli("send", "sales", EXAMPLE / "sales.jsonl")
        await until_equal(totals, [1500, 500])
    finally:
        app.kill()
        app.wait()
    assert len(await site.records(topic)) == 3
    [letter] = await eventually(lambda: site.dead_letters("sales"))
    assert letter["kind"] == "poison"
