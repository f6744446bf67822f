"""A frozen worker loses its locks wherever it stops, and nobody else does."""

import asyncio
import uuid
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest

from agents.alarms.desks.builtin import BuiltinDesk
from agents.alarms.desks.protocol import Note
from streamapp import DependencyDown, Pipeline, Postgres
from streamapp.connections.postgres import database, schema
from streamapp.connections.postgres.connection import Connection
from streamapp.connections.postgres.leases import end_expired, lease
from streamapp.deadletters import index
from streamapp.deadletters.database import IndexDatabase
from streamapp.inbox import InboxRow
from streamapp.testing import Harness
from tests.postgres.pgbouncer import pgbouncer
from tests.postgres.support import is_up, provision
from tests.support.waiting import eventually, until_equal

pytestmark = pytest.mark.timeout(90)

UPDATE = "UPDATE orders SET note = $1"
WAITING_FOR = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = $1"
LEASE = 3
SILENT = f"""
SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
AND xact_start < now() - interval '{LEASE} s'
AND wait_event_type = 'Client' AND state_change < now() - interval '1 s'
"""


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    for module in (database, schema, index):
        monkeypatch.setattr(module, "LEASE_SECONDS", LEASE)


class Freezer:
    """Runs work that stops at a chosen point, as the server sees a frozen process."""

    def __init__(self, monkeypatch):
        self.tasks = []
        self.thaw = asyncio.Event()
        self._frozen = asyncio.Event()
        self._monkeypatch = monkeypatch

    async def here(self):
        self._frozen.set()
        await self.thaw.wait()

    async def start(self, work):
        self._frozen.clear()
        self.tasks.append(task := asyncio.create_task(work))
        await eventually(lambda: self._frozen.is_set() or (task.done() and task.result()))
        return task

    async def on_preparing(self, text, work):
        prepare = Connection._get_statement

        async def stopping(connection, query, *arguments, **options):
            statement = await prepare(connection, query, *arguments, **options)
            if text in query and not self._frozen.is_set() and connection.is_in_transaction():
                await self.here()
            return statement

        self._monkeypatch.setattr(Connection, "_get_statement", stopping)
        await self.start(work)


@pytest.fixture
async def freezer(monkeypatch):
    yield (freezer := Freezer(monkeypatch))
    for task in freezer.tasks:
        task.cancel()
    await asyncio.gather(*freezer.tasks, return_exceptions=True)


@pytest.fixture
async def orders(site, open_database, folder):
    await provision(opened := open_database(folder))
    await site.sql("INSERT INTO orders VALUES (1);")
    return opened


@asynccontextmanager
async def call(worker, timeout):
    """A handler's transaction, with nothing to time it out."""
    inbox = worker._inbox("test", "orders", timeout)
    await provision(worker)
    row = InboxRow("input:0:0", 0, 0, uuid.uuid4().hex)
    async with inbox.begin(0, {row.call.encode(): row}) as transaction:
        async with worker.connection() as connection:
            yield connection
        await transaction.commit({}, None)


async def sweep(worker):
    async with worker._catalogue() as connection:
        await end_expired(connection)


async def between_statements(connection, freeze):
    await freeze()


async def after_preparing(connection, freeze):
    await connection.prepare("SELECT 1", name="")
    await freeze()


async def in_a_copy(connection, freeze):
    async def lines():
        yield b"2\n"
        await freeze()

    await connection.copy_to_table("orders", columns=["id"], source=lines())


async def before_a_large_result(connection, freeze):
    connection._transport.pause_reading()
    query = "SELECT repeat('x', 100000) FROM generate_series(1, 1000)"
    await asyncio.gather(connection.execute(query), freeze())


async def frozen_call(worker, freezer, stop=after_preparing, timeout=LEASE - 1):
    async def work():
        async with call(worker, timeout) as connection:
            await connection.execute(UPDATE, "frozen")
            await stop(connection, freezer.here)

    task = await freezer.start(work())
    worker._link.obstacles.close()  # the rest of its process is frozen too
    return task


@pytest.mark.parametrize(
    "stop", [between_statements, after_preparing, in_a_copy, before_a_large_result]
)
async def test_a_frozen_call_gives_way(site, orders, open_database, freezer, stop):
    await frozen_call(open_database(), freezer, stop)
    await orders.execute(UPDATE, "next owner")
    assert await site.sql("SELECT id, note FROM orders") == [(1, "next owner")]
    assert await site.count("streamapp.inbox") == 0


async def test_a_frozen_call_gives_way_behind_pgbouncer(
    site, orders, open_database, freezer, tmp_path
):
    with pgbouncer(site.postgres_url, tmp_path) as url:
        await eventually(lambda: is_up(open_database(url=url, pgbouncer=True)))
        await frozen_call(open_database(), freezer)
        await open_database().execute(UPDATE, "next owner")
    assert await site.sql("SELECT note FROM orders") == [("next owner",)]


async def test_a_plain_login_ends_its_own_sessions_and_no_other_ends_them(
    site, role, orders, open_database, freezer, caplog
):
    await site.sql(
        f"GRANT CREATE ON DATABASE {site.name} TO {site.name};"
        f"GRANT ALL ON SCHEMA streamapp TO {site.name};"
        f"GRANT ALL ON orders, streamapp.migrations TO {site.name};"
    )
    task = await frozen_call(open_database(url=role), freezer)
    await until_equal(lambda: site.sql(SILENT), [(1,)])
    await sweep(orders)
    assert await site.sql(SILENT) == [(1,)]

    await site.sql(f"GRANT pg_read_all_data TO {site.name};")
    await sweep(open_database(url=f"{role}?role=pg_read_all_data"))
    assert "its worker may be frozen" in caplog.text
    await until_equal(lambda: site.sql(SILENT), [(0,)])
    freezer.thaw.set()
    with pytest.raises(DependencyDown):  # so waking costs its message no attempt
        await task
    assert await site.count("streamapp.inbox") == 0


async def test_a_handler_that_never_waits_long_gets_its_way_too(
    site, orders, open_database, freezer
):
    db = Postgres(f"{site.postgres_url}?lock_timeout=1")
    pipeline = Pipeline("orders", needs=[db])

    @pipeline.handler
    async def work(message):
        if message.attempt > 1:  # the session has been told to end, and takes a moment
            await site.sql("SELECT FROM orders FOR UPDATE")
        await db.execute(UPDATE, message.text)

    await frozen_call(open_database(), freezer)
    await until_equal(lambda: site.sql(SILENT), [(1,)])
    async with Harness(pipeline) as harness:
        assert await harness.send("next owner") == ["retry", "done"]
    assert await site.sql("SELECT note FROM orders") == [("next owner",)]


async def test_only_a_silent_transaction_past_its_lease_is_ended(
    site, orders, open_database, freezer
):
    async def without_a_lease():
        async with open_database().transaction() as connection:
            await connection.execute("SELECT pg_advisory_xact_lock_shared(1, 1)")
            await after_preparing(connection, freezer.here)

    async def at_work():
        async with open_database().transaction() as connection:
            await connection.execute(
                f"{lease(LEASE)}; UPDATE orders SET note = note || ' and more'"
            )

    within = await frozen_call(open_database(), freezer, timeout=600)
    waiting = asyncio.create_task(at_work())
    await eventually(lambda: site.sql(WAITING_FOR, "transactionid"))
    unleased = await freezer.start(without_a_lease())
    await until_equal(lambda: site.sql(SILENT), [(2,)])
    await sweep(orders)
    freezer.thaw.set()
    await asyncio.gather(within, waiting, unleased)
    assert await site.sql("SELECT note FROM orders") == [("frozen and more",)]


async def test_a_wait_for_a_lock_counts_towards_the_lease(
    site, orders, open_database, freezer, caplog
):
    """Or a frozen worker's calls for one row would keep it for a whole timeout each."""

    async def after_a_wait(connection, freeze):
        await connection.execute(f"SELECT pg_sleep({LEASE})")
        await after_preparing(connection, freeze)

    await frozen_call(open_database(), freezer, after_a_wait)
    await until_equal(lambda: site.sql(SILENT), [(1,)])
    await sweep(orders)
    assert "Ended PostgreSQL session" in caplog.text


async def test_a_frozen_migration_gives_way(site, open_database, folder, freezer):
    frozen = open_database(folder)
    await freezer.on_preparing("pg_tables", provision(frozen))
    frozen._link.obstacles.close()
    await provision(open_database(folder))
    assert await site.count("streamapp.migrations") == 2


async def test_a_migration_that_freezes_after_its_file_gives_way(
    site, open_database, folder, freezer, monkeypatch
):
    (folder / "0000_dump.sql").write_text("SET idle_in_transaction_session_timeout = 0")
    execute = Connection.execute

    async def stopping(connection, query, *arguments, **options):
        if "INSERT INTO streamapp.migrations" in query and asyncio.current_task() in freezer.tasks:
            await freezer.here()
        return await execute(connection, query, *arguments, **options)

    monkeypatch.setattr(Connection, "execute", stopping)
    await freezer.start(provision(open_database(folder)))
    await provision(open_database(folder))
    assert await site.count("streamapp.migrations") == 3


async def test_a_migration_may_be_slow_to_send_its_rows(site, open_database, folder):
    rows = f"SELECT repeat('x', 100000) FROM pg_sleep({LEASE}), generate_series(1, 1000)"
    (folder / "0003_backfill.sql").write_text(rows)
    worker = open_database(folder)
    migrating = asyncio.create_task(provision(worker))
    await eventually(lambda: site.sql(WAITING_FOR, "PgSleep"))
    [connection] = worker._link.pool.busy
    connection._transport.pause_reading()
    await eventually(lambda: site.sql(WAITING_FOR, "ClientWrite"))
    await sweep(open_database())
    connection._transport.resume_reading()
    await migrating
    assert await site.count("streamapp.migrations") == 3


async def test_a_frozen_index_gives_way(site, freezer):
    databases = [IndexDatabase(site.settings) for _ in range(2)]
    frozen, other = (index.Index(it, site.topics("orders")) for it in databases)
    await databases[0].prepare()
    place = await frozen.place()
    await freezer.on_preparing("DELETE", frozen.prune(datetime.now(UTC)))
    databases[0]._link.obstacles.close()
    await other.start_afresh(place)
    assert await site.count("streamapp.dlq_topics") == 0
    for it in databases:
        await it.close()


async def test_a_frozen_write_to_the_desk_gives_way(site, freezer):
    frozen, other = desks = BuiltinDesk(), BuiltinDesk()
    for desk in desks:
        desk.configure(site.settings, "alarms")
    await provision(frozen)
    note = Note("marker", "Link down marker", "")
    await freezer.on_preparing("INSERT", frozen.create(note))
    frozen._link.obstacles.close()
    ticket = await other.create(note)
    assert await site.sql("SELECT id::text FROM desk_tickets") == [(ticket,)]
    for desk in desks:
        await desk.close()
