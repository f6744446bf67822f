"""examples/orders, which the README shows, in a real worker with its own settings."""

import json
import re
import subprocess
import sys
import tomllib

import pytest

from tests.support.site import ROOT
from tests.support.waiting import eventually, until_equal

EXAMPLE = ROOT / "examples" / "orders"
# The handler runs to its end, send and all, and only the commit fails.
NO_COMMIT = """
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no commit''; END';
CREATE CONSTRAINT TRIGGER refuse AFTER UPDATE ON orders INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.id = 'A') EXECUTE FUNCTION refuse();
"""


@pytest.fixture
async def shop(site):
    section = tomllib.loads((EXAMPLE / "streamapp.toml").read_text())["pipelines"]["orders"]
    site.configure({"pipelines.orders": section | {"exchange": site.name, "queue": site.name}})
    # Other tests share the broker, so the output's topic alone gets another name.
    source = (EXAMPLE / "orders.py").read_text().replace("shop.invoices", f"{site.name}.invoices")
    (site.directory / "orders.py").write_text(source)
    (site.directory / "migrations").symlink_to(EXAMPLE / "migrations")
    yield site
    await site.delete_queue()


async def test_events_apply_in_order_and_once_and_a_replay_rebuilds_them(shop):
    async def paid():
        return dict(await shop.sql("SELECT id, paid FROM orders"))

    async def invoices():
        records = await shop.records(f"{shop.name}.invoices")
        assert all(json.loads(it.value) == {"order": it.key.decode()} for it in records)
        return sorted(record.key.decode() for record in records)

    async def dead():
        letters = {letter["identity"][0]: letter for letter in await shop.dead_letters("orders")}
        return len(letters) == 2 and letters

    worker = await shop.worker()
    await shop.sql(NO_COMMIT)
    for event in ("placed", "paid"):
        await shop.cli("send", "orders", EXAMPLE / f"{event}.jsonl", "--subject", f"order.{event}")
    letters = await eventually(dead)
    assert "no commit" in letters["e3"]["error"]
    assert "orders_check" in letters["e4"]["error"]
    assert (await paid(), await invoices()) == ({"A": 0, "B": 0}, [])

    await shop.sql("DROP TRIGGER refuse ON orders;")
    (shop.directory / "edit.json").write_text('{"event_id": "e4", "order": "B", "cents": 200}')
    await shop.cli("dlq", "redrive", letters["e3"]["id"])
    await shop.cli("dlq", "redrive", letters["e4"]["id"], "--body-file", "edit.json")
    await until_equal(lambda: worker.metric("streamapp_messages_total", outcome="done"), 6)
    assert (await paid(), await invoices()) == ({"A": 1000, "B": 500}, ["A", "A", "B", "B"])

    await shop.cli("pause", "orders")
    await shop.sql("TRUNCATE orders, streamapp.inbox, streamapp.inbox_sends;")
    report = json.loads((await shop.cli("replay", "orders", "--from", "start", "--json")).stdout)
    assert (report["restored"], report["failed"]) == (6, 0)
    assert (await paid(), await invoices()) == ({"A": 1000, "B": 500}, ["A", "A", "B", "B"])


def test_the_readme_shows_its_code():
    [shown] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    source = (EXAMPLE / "orders.py").read_text()
    assert [part for part in shown.split("\n\n\n") if part not in source] == []


def test_its_own_tests_pass():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    result = subprocess.run(command, cwd=EXAMPLE, capture_output=True, text=True)
    assert "3 passed" in result.stdout, result.stdout + result.stderr
