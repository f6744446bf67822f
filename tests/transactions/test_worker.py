"""A counter stays exact through faults, on real workers."""

import json
import signal
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from streamapp.records import done_key
from tests.postgres.pgbouncer import pgbouncer
from tests.support.waiting import eventually, until_equal


class Ledger:
    def __init__(self, site):
        self.site = site
        section = {"module": "tests.transactions.ledger", "retry": {"backoff": ["100ms"]}}
        site.configure({"pipelines.ledger": section})

    async def send(self, *entries):
        lines = "\n".join(json.dumps(entry) for entry in entries)
        await self.site.cli("send", "ledger", "-", input=lines.encode())

    async def histories(self):
        return dict(await self.site.sql("SELECT name, history FROM accounts"))

    async def asleep(self):
        query = "SELECT FROM pg_stat_activity WHERE datname = $1 AND query = $2"
        return await self.site.sql(query, self.site.name, "SELECT 'asleep'")

    async def settled(self):
        [status] = json.loads((await self.site.cli("status", "--json")).stdout)
        return not (status["lag"] or status["retries_waiting"])

    async def lose(self, ids):
        """As a backup from before these messages would."""
        kept = "ARRAY(SELECT id FROM unnest(history) id WHERE id <> ALL($1))"
        await self.site.sql(f"UPDATE accounts SET history = {kept}", list(ids))
        keys = [done_key((str(id),), "") for id in ids]
        await self.site.sql("DELETE FROM streamapp.inbox WHERE key = ANY($1)", keys)

    async def replay(self, *options, expect=0):
        result = await self.site.cli("replay", "ledger", "--json", *options, expect=expect)
        return json.loads(result.stdout) if result.stdout else result.stderr


@pytest.fixture
def ledger(site):
    return Ledger(site)


def entries(ids):
    return [{"id": n, "account": "abcd"[n % 4], "fail": int(n % 50 == 7)} for n in ids]


def expected(ids):
    return {name: [n for n in ids if n % 4 == place] for place, name in enumerate("abcd")}


@pytest.mark.timeout(480)
async def test_the_count_is_exact_after_a_kill_a_freeze_a_wiped_table_and_a_rewind(site, ledger):
    site.configure({"kafka.session_timeout": "2s", "pipelines.ledger.timeout": "6s"})
    worker = await site.worker()
    await ledger.send(
        *entries(range(100)), {"id": 100, "account": "a", "sleep": 5}, *entries(range(101, 200))
    )
    await eventually(lambda: site.sql("SELECT FROM accounts WHERE name = 'a' AND total = 25"))
    await eventually(ledger.asleep)
    await worker.kill()

    frozen = await site.worker()
    await eventually(ledger.asleep)
    frozen.process.send_signal(signal.SIGSTOP)
    worker = await site.worker(HURRY="1")
    await until_equal(ledger.histories, expected(range(200)))
    frozen.process.send_signal(signal.SIGCONT)
    await frozen.ready()
    await ledger.send(*entries(range(190, 204)))
    await until_equal(ledger.histories, expected(range(204)))
    assert (await frozen.stop(), await worker.stop()) == (0, 0)

    await site.delete_topics(site.topics("ledger").changelog)
    await site.rewind()
    worker = await site.worker(HURRY="1")
    await eventually(lambda: worker.metric("streamapp_messages_total", outcome="done"))
    await eventually(ledger.settled)
    assert await ledger.histories() == expected(range(204))
    assert await site.dead_letters("ledger") == []


async def test_a_replay_rebuilds_a_restored_database_in_the_order_that_it_had(site, ledger):
    site.configure({"kafka.partitions": 1})
    await site.worker()
    await ledger.send(
        {"id": 1}, {"id": 2, "bad": True}, {"id": 3}, {"id": 9, "account": "b", "bad": True}
    )
    await until_equal(lambda: site.count("accounts"), 1)
    await eventually(lambda: _both(site))
    [bad] = [entry for entry in await site.dead_letters("ledger") if entry["identity"] == ["2"]]
    await ledger.send({"id": 4}, {"id": 1})
    (site.directory / "edit.json").write_text('{"id": 20}')
    await site.cli("dlq", "redrive", bad["id"], "--body-file", "edit.json")
    await until_equal(ledger.histories, {"a": [1, 20, 3, 4]})
    await eventually(ledger.settled)

    await ledger.lose([20, 3, 4])
    assert "run `streamapp pause ledger` first" in await ledger.replay("--from", "start", expect=1)
    await site.cli("pause", "ledger")
    await ledger.send({"id": 5})
    report = await ledger.replay("--from", "start")
    assert (report["restored"], report["already_present"], report["not_yet_handled"]) == (3, 1, 1)
    assert await ledger.histories() == {"a": [1, 20, 3, 4]}
    assert (await ledger.replay("--from", "start"))["restored"] == 0

    # A row that was pruned is not lost.
    await site.sql("DELETE FROM streamapp.inbox;")
    await site.sql(
        "INSERT INTO streamapp.inbox_pruned VALUES ($1, 'ledger', $2)",
        site.name,
        int(time.time()) + 9,
    )
    assert (await ledger.replay("--from", "start"))["unknown"] == 4
    assert await ledger.histories() == {"a": [1, 20, 3, 4]}


async def test_a_replay_puts_back_the_effects_of_an_unsent_dead_letter_and_keeps_its_sends(
    site, ledger
):
    await site.worker()
    await ledger.send({"id": 1, "unsendable": True})
    [entry] = await eventually(lambda: site.dead_letters("ledger"))
    assert entry["kind"] == "unsent"
    await site.cli("pause", "ledger")
    await site.sql("TRUNCATE accounts, streamapp.inbox, streamapp.inbox_sends;")
    assert (await ledger.replay("--from", "start"))["restored"] == 1
    (site.directory / "invoices").touch()
    (site.directory / "edit.json").write_text('{"id": 2}')
    refusal = await site.cli("dlq", "redrive", entry["id"], "--body-file", "edit.json", expect=1)
    assert "takes no edit" in refusal.stdout
    await site.cli("resume", "ledger")
    await site.cli("dlq", "redrive", entry["id"])
    await until_equal((site.directory / "invoices").read_text, "1")
    assert await ledger.histories() == {"a": [1]}


async def _both(site):
    return len(await site.dead_letters("ledger")) == 2


async def test_old_rows_are_pruned_unless_a_dead_letter_or_a_parked_message_needs_them(
    site, ledger
):
    site.configure({"kafka.partitions": 1})
    worker = await site.worker()
    await ledger.send({"id": 1}, {"id": 2}, {"id": 3, "bad": True}, {"id": 4})
    [dead] = await eventually(lambda: site.dead_letters("ledger"))
    await eventually(ledger.settled)
    assert await worker.stop() == 0
    parked = json.loads(
        dict((await site.records(site.topics("ledger").input))[3].headers)["streamapp"]
    )
    # As if their commits had gone through unanswered, long ago.
    for key, origin in ((b"dead", dead["origin"]), (b"parked", parked["origin"])):
        await site.sql(
            "INSERT INTO streamapp.inbox SELECT 5, gen_random_uuid(), 0, 0, false, $1, $2, $3, $4",
            site.name,
            "ledger",
            key,
            origin.encode(),
        )
    await site.sql("UPDATE streamapp.inbox SET applied_at = 5 WHERE key = $1", b'["1"]')
    await site.sql("INSERT INTO streamapp.inbox_sends SELECT call, key FROM streamapp.inbox;")

    await site.worker()
    kept = [(b'["2"]',), (b"dead",), (b"parked",)]
    await until_equal(lambda: site.sql("SELECT key FROM streamapp.inbox ORDER BY 1"), kept)
    assert await site.sql("SELECT sends FROM streamapp.inbox_sends ORDER BY 1") == kept


async def test_it_works_behind_pgbouncer_with_more_calls_than_connections(site, ledger, tmp_path):
    with pgbouncer(site.postgres_url, tmp_path) as url:
        site.configure({"postgres.url": url, "postgres.pgbouncer": True, "postgres.max_conns": 4})
        site.configure({"pipelines.ledger.concurrency": 50})
        await site.worker()
        await ledger.send(*({"id": n, "account": str(n), "fail": n % 2} for n in range(60)))
        await until_equal(ledger.histories, {str(n): [n] for n in range(60)})
    assert await site.dead_letters("ledger") == []


CALLS_OUT = """
from streamapp import Http, Pipeline, Postgres

db, billing = Postgres(), Http("{url}")
calls = Pipeline("calls", transaction=db, replayable=True, needs=[db, billing])

@calls.handler
async def work(message):
    await billing.post("/charges")
"""


async def test_a_replay_refuses_a_second_http_call(site):
    charges, app = [], web.Application()

    async def charge(request):
        charges.append(request.path)
        return web.Response()

    app.router.add_post("/charges", charge)
    async with TestServer(app) as server:
        (site.directory / "calls.py").write_text(CALLS_OUT.format(url=server.make_url("")))
        site.configure({"pipelines.calls.module": "calls"})
        worker = await site.worker()
        await site.cli("send", "calls", "-", input=b"{}")
        await eventually(lambda: worker.metric("streamapp_messages_total", outcome="done"))
        await site.cli("pause", "calls")
        await site.sql("DELETE FROM streamapp.inbox;")
        result = await site.cli("replay", "calls", "--from", "start", expect=1)
    assert "a replay must not call" in result.stdout
    assert (charges, await site.count("streamapp.inbox")) == (["/charges"], 0)
