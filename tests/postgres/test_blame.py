"""A forbidden or locked table is an outage only for calls that fail with it, and never chose it."""

import asyncio
import contextlib
import json

import asyncpg
import pytest

from streamapp import Pipeline, Postgres, SetupError, testing
from streamapp.testing import Harness
from tests.postgres.support import holding, problem
from tests.support.outages import assert_held
from tests.support.waiting import eventually, until_equal

TABLES = """
CREATE TABLE open (id int); CREATE TABLE forbidden (id int); CREATE TABLE locked (id int);
GRANT INSERT ON open, locked TO {role};
"""
REFUNDS = """
CREATE TABLE refunds (id int);
CREATE TABLE role (); CREATE TABLE migration ();  -- words that the reasons have too
CREATE TABLE public.receipts (id int, number serial);
GRANT INSERT ON receipts TO {role};
GRANT USAGE ON SCHEMA streamapp TO {role};
GRANT SELECT ON refunds, role, migration, streamapp.migrations TO {role};
"""
TENANTS = """
from streamapp import Pipeline, Postgres

db = Postgres()

def build(settings):
    pipeline = Pipeline("tenants", identity=lambda m: m.json["id"], needs=[db])
    pipeline.{step}({step})
    return pipeline

async def handler(message):
    await db.execute(f"INSERT INTO {{message.json['table']}} VALUES ($1)", message.json["id"])

async def batch_handler(messages):
    async with db.transaction() as connection:
        for m in messages:
            await connection.execute(f"INSERT INTO {{m.json['table']}} VALUES ($1)", m.json["id"])
"""


@pytest.fixture
async def tables(site, role):
    await site.sql(TABLES.format(role=site.name))
    async with holding(site.postgres_url, "LOCK locked"):
        yield role


@pytest.mark.parametrize(("step", "table"), [("handler", "locked"), ("batch_handler", "forbidden")])
async def test_a_message_that_chose_the_table_is_a_dead_letter_once_others_succeed(
    site, tables, step, table
):
    async def send(*jobs):
        bodies = [json.dumps({"id": id, "table": table}).encode() for id, table in jobs]
        await site.produce(site.topics("tenants").input, bodies)

    (site.directory / "tenants.py").write_text(TENANTS.format(step=step))
    section = {"module": "tenants", "timeout": "2s", "concurrency": 1}
    site.configure({"postgres.url": tables, "pipelines.tenants": section})
    site.configure({"pipelines.tenants.retry": {"backoff": ["100ms"], "max_deliver": 2}})
    worker = await site.worker()
    await send((0, table))
    await assert_held(worker, table)  # alone, it cannot be told from an outage

    await send(*((id, "open") for id in range(1, 20)))
    [letter] = await eventually(lambda: site.dead_letters("tenants"))
    assert (letter["identity"], letter["kind"]) == (["0"], "exhausted")
    await until_equal(lambda: site.count("open"), 19)
    await worker.ready()


@pytest.mark.parametrize("table", ["forbidden", "locked"])
async def test_an_error_that_the_handler_catches_is_no_obstacle(tables, table):
    db = Postgres()
    pipeline = Pipeline("tenants", needs=[db])

    @pipeline.handler
    async def work(message):
        with contextlib.suppress(asyncpg.InsufficientPrivilegeError, TimeoutError):
            async with asyncio.timeout(0.7):
                await db.execute(f"INSERT INTO {table} VALUES (1)")
        if message.text == "bug":
            raise KeyError("unrelated")

    async with Harness(pipeline, database=tables, retry={"max_deliver": 1}) as harness:
        assert await harness.send("bug") == ["dead"]
        assert await problem(db) is None
        assert await harness.send("fine") == ["done"]
        assert await problem(db) is None


@pytest.mark.parametrize(
    ("table", "own"),
    [
        ("refunds", True),
        ("REFUNDS", True),
        ('public."refunds"', True),
        ("receipts", True),  # whose sequence is denied
        ("refunds_2", False),
        ("tenant.refunds", False),
        ("forbidden SELECT id FROM refunds UNION", False),
        ("locked SELECT id FROM refunds UNION", False),
    ],
)
async def test_a_table_of_the_migrations_is_nobodys_choice_though_it_has_never_worked(
    site, tables, tmp_path, monkeypatch, table, own
):
    monkeypatch.setattr(testing, "_LONGEST_HOLD", 0)
    await site.sql("CREATE TABLE refunds_2 (id int); CREATE SCHEMA tenant CREATE TABLE refunds ();")
    (folder := tmp_path / "migrations").mkdir()
    (folder / "0001_refunds.sql").write_text(REFUNDS.format(role=site.name))
    db = Postgres(migrations=folder)
    pipeline = Pipeline("tenants", needs=[db])

    @pipeline.handler
    async def work(message):
        await db.execute(f"INSERT INTO {message.text} VALUES (1)")

    async with Harness(pipeline, database=site.postgres_url):
        pass  # migrates as the owner
    async with Harness(pipeline, database=tables, retry={"max_deliver": 1}, timeout=3) as harness:
        assert await harness.send("open") == ["done"]
        if own:
            with pytest.raises(SetupError, match=r"on hold: .*permission denied"):
                await harness.send(table)
        else:
            assert await harness.send(table) == ["dead"]


@pytest.mark.parametrize(
    ("locked", "options"), [("lines", ""), ("lines", "?lock_timeout=100"), ("orders", "")]
)
async def test_a_lock_on_a_table_of_the_migrations_is_nobodys_choice(
    site, folder, monkeypatch, locked, options
):
    """Also if the wait is too short to see which table it was, or a foreign key leads there."""
    monkeypatch.setattr(testing, "_LONGEST_HOLD", 0)
    (folder / "0003_lines.sql").write_text("CREATE TABLE lines (id int REFERENCES orders)")
    db, url = Postgres(migrations=folder), site.postgres_url + options
    pipeline = Pipeline("orders", needs=[db])

    @pipeline.handler
    async def work(message):
        await db.execute(f"INSERT INTO {message.text} VALUES (1)")

    async with Harness(pipeline, database=url, retry={"max_deliver": 1}, timeout=4) as harness:
        assert await harness.send("orders") == ["done"]
        async with holding(site.postgres_url, f"LOCK {locked}"):
            with pytest.raises(SetupError, match=r"on hold: .*is locked"):
                await harness.send("lines")


async def test_the_harness_names_a_hold_that_does_not_end(tables, monkeypatch):
    monkeypatch.setattr(testing, "_LONGEST_HOLD", 0)
    db = Postgres()
    pipeline = Pipeline("tenants", needs=[db])

    @pipeline.handler
    async def work(message):
        await db.execute("INSERT INTO forbidden VALUES (1)")

    async with Harness(pipeline, database=tables) as harness:
        with pytest.raises(SetupError, match=r"on hold: .*permission denied"):
            await harness.send("one")
