import asyncio

import asyncpg
import pytest
from prometheus_client import REGISTRY

from streamapp import DependencyDown, PermanentError, Postgres, SetupError
from tests.postgres.pgbouncer import pgbouncer
from tests.postgres.support import is_up, provision
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, until_equal


async def test_errors_are_sorted_and_transactions_are_atomic(site, open_database, folder):
    database = open_database(folder)
    await provision(database)
    async with database.transaction() as connection:
        await connection.execute("INSERT INTO orders VALUES (1)")
    with pytest.raises(asyncpg.UniqueViolationError):
        async with database.transaction() as connection:
            await connection.execute("INSERT INTO orders VALUES (2)")
            await connection.execute("INSERT INTO orders VALUES (1)")
    for query, value in [
        ("INSERT INTO orders VALUES (3, $1)", "a\0b"),
        ("INSERT INTO orders VALUES (3, $1)", "\ud800"),
        ("SELECT $1::jsonb", '"\\u0000"'),
        ("SELECT $1::int", 2**40),
    ]:
        with pytest.raises(PermanentError, match="refuses the data"):
            await database.execute(query, value)
    with pytest.raises(FileNotFoundError):  # the handler's own error is no outage
        async with database.connection():
            raise FileNotFoundError
    with pytest.raises(DependencyDown, match="disk"):
        await database.execute("DO $$ BEGIN RAISE disk_full; END $$")

    assert [tuple(row) for row in await database.fetch("SELECT id FROM orders")] == [(1,)]
    labels = {"pipeline": site.name, "dependency": "postgres"}
    assert REGISTRY.get_sample_value("streamapp_database_errors_total", labels) == 7
    gauge = "streamapp_database_connections"
    assert REGISTRY.get_sample_value(gauge, labels | {"state": "in_use"}) == 0


async def test_a_server_that_cannot_be_used_is_down_and_says_why(site):
    login = site.postgres_url.partition("@")[0]
    with Proxy(site.postgres_url) as proxy:
        proxy.refuse()
        for url, reason in [
            (proxy.url, "Connect"),
            (site.postgres_url.replace(login, "postgresql://postgres:not-it"), "password"),
            (site.postgres_url + "x", "does not exist"),
        ]:
            with pytest.raises(DependencyDown, match=reason) as down:
                await Postgres(url).check()
            assert "not-it" not in str(down.value)
    with pytest.raises(SetupError, match="percent-encoded") as wrong:
        await Postgres("postgresql://user:se/cret@127.0.0.1:1/db").check()
    assert "cret" not in str(wrong.value)


async def test_a_read_only_database_is_down_until_it_is_writable(site, open_database, folder):
    await provision(earlier := open_database(folder))
    await earlier.close()  # the setting reaches only new sessions
    read_only = f"ALTER DATABASE {site.name} SET default_transaction_read_only"
    await site.sql(f"{read_only} = on;")
    database = open_database(folder)
    with pytest.raises(DependencyDown, match="read-only"):
        await database.check()
    with pytest.raises(DependencyDown, match="read-only"):
        await database.execute("INSERT INTO orders VALUES (1)")

    await site.sql(f"BEGIN READ WRITE; {read_only} = off; COMMIT;")
    await database.check()
    assert await database.execute("INSERT INTO orders VALUES (1)") == "INSERT 0 1"


async def test_the_pool_is_bounded_and_a_busy_one_passes_its_check(site, open_database):
    database = open_database(max_conns=2)

    async def sleeping():
        query = "SELECT FROM pg_stat_activity WHERE datname = $1 AND wait_event = 'PgSleep'"
        return len(await site.sql(query, site.name))

    users = [asyncio.create_task(database.execute("SELECT pg_sleep(600)")) for _ in range(5)]
    await until_equal(sleeping, 2)
    await database.check()
    assert await sleeping() == 2

    for user in users:
        user.cancel()
    await asyncio.wait(users)
    await until_equal(sleeping, 0)  # the server gave up the abandoned queries
    assert await database.fetchval("SELECT 1") == 1


async def test_nothing_waits_on_a_black_hole_and_the_pool_refills(site, open_database):
    """MagicStack/asyncpg#1326 and #1356: cancelling and closing wait for a silent server."""
    with Proxy(site.postgres_url) as proxy:
        database = open_database(url=proxy.url, max_conns=4)
        await asyncio.gather(*(database.execute("SELECT pg_sleep(0.05)") for _ in range(4)))
        await database.check()

        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as deadline, database.transaction() as connection:
                proxy.swallow()
                deadline.reschedule(asyncio.get_running_loop().time() + 0.3)
                await connection.execute("SELECT 1")

        for use in (database.check, lambda: database.fetchval("SELECT 1")):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(use(), 0.3)

        proxy.heal(reset=False)
        await database.check()
        answers = await asyncio.gather(*(database.fetchval("SELECT 1") for _ in range(8)))
        assert answers == [1] * 8

        proxy.lose_reply(b"cut here")
        with pytest.raises(DependencyDown):
            await database.execute("SELECT 'cut here'")

        async with database.connection() as connection:
            proxy.swallow()
            waiting = asyncio.create_task(connection.execute("SELECT 1"))
            await asyncio.sleep(0)
            await database.close()
            await asyncio.wait([waiting])
            assert waiting.exception()


async def test_workers_migrate_and_write_through_pgbouncer(site, open_database, folder, tmp_path):
    """MagicStack/asyncpg#1058 and #945: prepared statements clash behind a pooler."""
    insert = "INSERT INTO orders SELECT $1, ($2::uuid[])[1], ($3::numeric[])[1] RETURNING id"
    with pgbouncer(site.postgres_url, tmp_path) as url:
        await eventually(lambda: is_up(open_database(url=url, pgbouncer=True)))
        for start in (0, 200):  # the second round is a restart, on the same server connections
            workers = [open_database(folder) for _ in range(4)]
            await asyncio.gather(*map(provision, workers))
            ids = list(range(start, start + 200))
            writes = (workers[n % 4].fetchval(insert, n, [f"{n:032}"], [n]) for n in ids)
            assert await asyncio.gather(*writes) == ids
            for worker in workers:
                await worker.check()
                await worker.close()
    assert await site.count("orders") == 400
    assert await site.count("streamapp.migrations") == 2
