"""The check fails while the work could not succeed, and only then."""

import asyncio

import asyncpg
import pytest

from streamapp import DependencyDown, Message, PermanentError, Postgres, TransientError
from streamapp.connections.postgres import blame
from streamapp.delivery.limits import HandlerTimeout
from streamapp.errors import Unavailable
from streamapp.review import reviewed
from tests.postgres.pgbouncer import pgbouncer
from tests.postgres.support import holding, is_up, problem, provision
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, until_equal

INSERT = "INSERT INTO shop.orders (customer, note) VALUES (1, $1)"
WAITING = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = $1"
SHOP = """
CREATE SCHEMA shop;
CREATE TABLE shop.customers (id int PRIMARY KEY);
CREATE TABLE shop.orders (id serial, customer int REFERENCES shop.customers, note text UNIQUE);
CREATE TABLE shop.audit (id int);
CREATE TABLE shop.unused (id int);
INSERT INTO shop.customers VALUES (1);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN INSERT INTO shop.audit VALUES (NEW.id); RETURN NEW; END';
CREATE TRIGGER audit AFTER INSERT ON shop.orders FOR EACH ROW EXECUTE FUNCTION audit();
ALTER TABLE shop.orders ENABLE ROW LEVEL SECURITY;
CREATE POLICY polite ON shop.orders USING (note <> 'rude');
GRANT USAGE ON SCHEMA shop TO {role};
GRANT INSERT (customer, note) ON shop.orders TO {role};
GRANT INSERT ON shop.audit TO {role};
GRANT USAGE ON shop.orders_id_seq TO {role};
"""


@pytest.fixture
async def shop(site, role, open_database):
    """A `Postgres()` without migrations, with the least rights for `INSERT`."""
    await site.sql(SHOP.format(role=site.name))
    database = open_database(url=role)
    await database.execute(INSERT, "first")
    return database


@pytest.fixture
def asking(monkeypatch):
    """Every check asks the server, however lately the obstacle was met."""
    monkeypatch.setattr(blame, "CERTAIN_SECONDS", 0)


async def run(statement, until=None):
    """As a handler's call, which times out once `until` gives something true."""

    async def call():
        task = asyncio.create_task(statement)
        if until:
            await eventually(until)
            task.cancel()
        await asyncio.wait([task])
        return HandlerTimeout("too slow") if task.cancelled() else task.exception()

    if error := await reviewed(call(), [Message("shop", b"", "origin", 0)]):
        raise error


async def interrupt(site, statement, wait_event):
    with pytest.raises((HandlerTimeout, Unavailable)):
        await run(statement, lambda: site.sql(WAITING, wait_event))


async def stall(database):
    """Until the pool has seen which lock the statement waits for."""
    with pytest.raises(Unavailable):
        await run(database.execute(INSERT, "a"), lambda: database._link.obstacles._awaited)


@pytest.mark.parametrize(
    "right", ["USAGE ON SCHEMA shop", "INSERT (note) ON shop.orders", "ALL ON shop.orders"]
)
async def test_a_revoked_right_fails_it_until_it_is_granted(site, shop, asking, right):
    await site.sql(f"REVOKE {right} FROM {site.name};")
    with pytest.raises(Unavailable, match="permission denied"):
        await run(shop.execute(INSERT, "a"))
    for _ in range(2):
        assert "permission denied" in await problem(shop)
    await site.sql(f"GRANT {right} TO {site.name};")
    await shop.check()
    assert await site.count("shop.orders") == 1


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("REVOKE USAGE ON shop.orders_id_seq FROM {role}", "denied for sequence"),
        ("REVOKE INSERT ON shop.audit FROM {role}", "denied for table audit"),
        (
            "SELECT setval('shop.orders_id_seq', 2147483647)",
            "max",
        ),
        (
            "CREATE OR REPLACE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql "
            "AS 'BEGIN RAISE disk_full; END'",
            "disk_full",
        ),
    ],
)
async def test_what_only_a_write_meets_fails_it_for_a_while(site, shop, monkeypatch, fault, reason):
    monkeypatch.setattr(blame, "CERTAIN_SECONDS", 600)
    await site.sql(fault.format(role=site.name) + ";")
    with pytest.raises(Unavailable):
        await run(shop.execute(INSERT, "a"))
    assert reason in await problem(shop)
    monkeypatch.setattr(blame, "CERTAIN_SECONDS", 0)
    await shop.check()


async def test_a_column_that_vanishes_fails_it_until_it_is_back(site, shop, asking):
    await site.sql("ALTER TABLE shop.orders RENAME note TO remark;")
    with pytest.raises(Unavailable):
        await run(shop.execute(INSERT, "a"))
    assert "does not exist" in await problem(shop)
    await site.sql("ALTER TABLE shop.orders RENAME remark TO note;")
    await shop.check()


@pytest.mark.parametrize(
    "lock", ["orders", "orders IN SHARE MODE", "customers IN EXCLUSIVE MODE", "audit"]
)
async def test_a_locked_table_fails_it_until_it_is_free(site, shop, asking, lock):
    async with holding(site.postgres_url, f"LOCK shop.{lock}"):
        await stall(shop)
        assert f"shop.{lock.split()[0]} is locked" in await problem(shop)
    await until_equal(lambda: problem(shop), None)


async def test_a_lock_timeout_of_the_server_is_no_different(site, shop, role, open_database):
    impatient = open_database(url=f"{role}?options=-c%20lock_timeout%3D1")
    async with holding(site.postgres_url, "LOCK shop.orders"):
        with pytest.raises(Unavailable):
            await run(impatient.execute(INSERT, "a"))
        assert "is locked" in await problem(impatient)
        await shop.check()  # its pipeline has not needed the table
    await until_equal(lambda: problem(impatient), None)


async def test_a_lock_is_seen_through_pgbouncer(site, shop, open_database, asking, tmp_path):
    with pgbouncer(site.postgres_url, tmp_path) as url:
        pooled = open_database(url=url, pgbouncer=True)
        await eventually(lambda: is_up(pooled))
        async with holding(site.postgres_url, "LOCK shop.audit"):
            await stall(pooled)
            assert "shop.audit is locked" in await problem(pooled)
        async with holding(site.postgres_url, "LOCK shop.orders"):
            await interrupt(site, pooled.execute(INSERT, "b"), "relation")
            assert "is locked" in await problem(pooled)
        await until_equal(lambda: problem(pooled), None)


async def test_what_a_message_causes_does_not_fail_it(site, shop):
    [(huge,)] = await site.sql("SELECT string_agg(md5(n::text), '') FROM generate_series(1, 999) n")
    locks = "LOCK shop.unused; INSERT INTO shop.orders VALUES (9, 1, 'b')"
    async with holding(site.postgres_url, locks):
        with pytest.raises(PermanentError, match="index row"):
            await run(shop.execute(INSERT, huge))
        with pytest.raises(asyncpg.InsufficientPrivilegeError, match="row-level security"):
            await run(shop.execute(INSERT, "rude"))
        with pytest.raises(asyncpg.UndefinedColumnError):
            await run(shop.execute("INSERT INTO shop.orders (from_the_message) VALUES (1)"))
        await interrupt(site, shop.execute(INSERT, "b"), "transactionid")
        async with shop.connection() as connection:
            with pytest.raises(asyncpg.InsufficientPrivilegeError):
                await connection.execute("TABLE shop.customers")
        await shop.check()


@pytest.mark.parametrize("view", ["pg_stat_activity", "pg_locks", "pg_database"])
async def test_a_view_that_the_role_may_not_see_is_no_outage(site, shop, asking, view):
    async with holding(site.postgres_url, "LOCK shop.audit"):
        await stall(shop)
        await site.sql(f"REVOKE SELECT ON {view} FROM PUBLIC;")  # in this database alone
        assert "denied" not in (await problem(shop) or "")
    await until_equal(lambda: problem(shop), None)
    async with holding(site.postgres_url, "LOCK shop.orders"):
        await interrupt(site, shop.execute(INSERT, "b"), "relation")
        assert "is locked" in await problem(shop)


async def test_what_has_worked_is_an_outage_while_others_succeed_but_not_for_ever(
    site, shop, asking, monkeypatch
):
    await site.sql(f"REVOKE ALL ON shop.orders FROM {site.name};")
    await run(shop.execute("SELECT 1"))
    with pytest.raises(Unavailable):
        await run(shop.execute(INSERT, "a"))
    assert "permission denied" in await problem(shop)
    monkeypatch.setattr(blame, "PATIENCE_SECONDS", 0)
    await shop.check()
    with pytest.raises(TransientError, match="permission denied"):
        await run(shop.execute(INSERT, "a"))


async def test_a_call_that_fails_as_an_outage_ends_is_not_blamed_for_it(site, shop):
    async def work():
        try:
            await shop.execute("TABLE shop.unused")
        finally:
            await site.sql(f"GRANT SELECT ON shop.unused TO {site.name};")
            await run(shop.execute("TABLE shop.unused"))

    with pytest.raises(Unavailable):
        await run(work())


async def test_a_lock_that_has_used_up_a_calls_time_is_an_outage(site, shop):
    inserted = asyncio.Event()

    async def work():
        await shop.execute(INSERT, "a")
        inserted.set()
        await asyncio.Event().wait()

    async with holding(site.postgres_url, "LOCK shop.orders"):
        call = asyncio.create_task(run(work(), inserted.is_set))
        await eventually(lambda: shop._link.obstacles._awaited)
    with pytest.raises(Unavailable):
        await call


async def test_ten_new_messages_in_a_row_are_an_outage_despite_an_earlier_success(shop):
    await run(shop.execute("SELECT 1"))
    for error in [TransientError] * 9 + [Unavailable]:
        await shop.check()
        with pytest.raises(error):
            await run(shop.execute("TABLE shop.unused"))
    assert "permission denied" in await problem(shop)


async def test_it_never_runs_a_statement(site, open_database):
    database = open_database()
    await site.sql("CREATE SEQUENCE runs;")
    script = "SELECT 1; COMMIT; SELECT nextval('runs'); SELECT pg_sleep(600)"
    await interrupt(site, database.execute(script), "PgSleep")
    await database.check()
    assert await site.sql("SELECT last_value FROM runs") == [(1,)]


async def test_one_pipelines_closed_schema_is_no_concern_of_another(site, role, folder, tmp_path):
    (other := tmp_path / "other").mkdir()
    (other / "1_closed.sql").write_text("CREATE SCHEMA closed; CREATE TABLE closed.things ()")

    def both(url):
        for name, migrations in (("a", folder), ("b", other)):
            database = Postgres(url, migrations=migrations)
            database.configure(site.settings, name)
            yield database

    for owner in both(site.postgres_url):
        await provision(owner)
        await owner.close()
    await site.sql(
        f"GRANT USAGE ON SCHEMA streamapp TO {site.name};"
        f"GRANT SELECT ON streamapp.migrations TO {site.name};"
    )
    first, second = both(role)
    problems = await asyncio.gather(problem(first), problem(second))
    await first.close()
    assert problems[0] is None
    assert "denied for schema closed" in problems[1]


async def test_a_synchronous_standby_that_is_gone_or_silent_fails_it(own_stack, tmp_path):
    own_stack.up(["postgres"])
    url = own_stack.postgres_url
    database = Postgres(url)
    await database.execute("CREATE TABLE orders (id int)")

    async def demand(standbys):
        await database.execute(f"ALTER SYSTEM SET synchronous_standby_names = '{standbys}'")
        await database.execute("SELECT pg_reload_conf()")

    await demand("*")
    assert "none is connected" in await eventually(lambda: problem(database))

    [(programs,)] = await database.fetch("SELECT setting FROM pg_config WHERE name = 'BINDIR'")
    with Proxy(url) as proxy:
        standby = await asyncio.create_subprocess_exec(
            f"{programs}/pg_receivewal", "--synchronous", "-D", tmp_path, "-d", proxy.url
        )
        try:
            await until_equal(lambda: problem(database), None)
            await database.execute("INSERT INTO orders VALUES (1)")
            proxy.swallow()
            call = asyncio.create_task(database.execute("INSERT INTO orders VALUES (2)"))
            await eventually(lambda: problem(database))
            call.cancel()
            await asyncio.wait([call])
            with pytest.raises(DependencyDown, match="waiting for a synchronous standby"):
                await database.check()
        finally:
            standby.kill()
            await standby.wait()
    await database.execute(
        "SET synchronous_commit = local; CREATE ROLE blind LOGIN PASSWORD 'plain';"
        "REVOKE SELECT ON pg_stat_activity, pg_stat_replication FROM PUBLIC"
    )
    blind = Postgres(f"postgresql://blind:plain@{url.partition('@')[2]}")
    assert await problem(blind) is None  # it cannot tell
    await blind.close()
    await demand("")
    await until_equal(lambda: problem(database), None)
    await database.close()
