import asyncio

import pytest

from streamapp import DependencyDown, SetupError
from tests.postgres.support import provision

VERSIONS = "SELECT version FROM streamapp.migrations ORDER BY 1"


async def test_workers_that_start_together_apply_each_file_once(site, open_database, folder):
    workers = [open_database(folder) for _ in range(6)]
    [finding] = await workers[0].survey()
    assert (finding.state, finding.detail) == (
        "missing",
        "to apply: 0001_orders.sql, 0002_total.sql",
    )

    await asyncio.gather(*map(provision, workers))
    assert await site.sql(VERSIONS) == [(1,), (2,)]
    assert await site.sql("SELECT id, note, total FROM orders") == []


async def test_pipelines_that_share_migrations_are_warned(site, open_database, folder):
    database = open_database(folder)
    database.configure(site.settings, "invoices")
    *_, warning = await database.survey()
    assert warning.state == "warning"
    assert "recorded for the last, invoices" in warning.detail


async def test_a_vanished_table_fails_the_check_and_comes_back(site, open_database, folder):
    database = open_database(folder)
    await provision(database)
    for loss in ("DROP TABLE orders;", "DROP TABLE orders; DROP SCHEMA streamapp CASCADE;"):
        await site.sql(loss)
        with pytest.raises(DependencyDown, match="schema"):
            await database.check()
        await provision(database)
        await database.check()
        assert await site.sql("SELECT total FROM orders") == []


async def test_an_older_worker_accepts_a_newer_database(site, open_database, folder):
    older = open_database(folder)
    (folder / "0003_rename.sql").write_text("ALTER TABLE orders RENAME TO sales;", "utf-8-sig")
    newer = open_database(folder)
    await provision(newer)
    await newer.check()
    assert [finding.state for finding in await older.survey()] == ["ok"]


async def test_a_file_is_recorded_with_its_name_and_only_real_tables(site, open_database, folder):
    name = "0003_o\\'clock $1.sql"
    (folder / name).write_text(
        "SET standard_conforming_strings = off;"
        "DO $$ BEGIN EXECUTE format('CREATE TABLE IF NOT EXISTS %I ()', 'made'); END $$"
    )
    await provision(database := open_database(folder))
    assert await site.sql("SELECT file FROM streamapp.migrations WHERE version = 3") == [(name,)]
    assert database._own_tables() == ["orders"]


async def test_a_failing_file_is_named_and_leaves_nothing(site, open_database, folder):
    (folder / "0003_typo.sql").write_text("CREATE TABLE half (id int); SELEC 1")
    with pytest.raises(SetupError, match=r"0003_typo\.sql.*syntax error"):
        await provision(open_database(folder))
    assert await site.sql(VERSIONS) == [(1,), (2,)]
    assert await site.sql("SELECT to_regclass('half')") == [(None,)]


async def test_a_role_without_rights_is_told_what_to_provision(site, open_database, folder):
    owner = open_database(folder)
    role = site.name
    await site.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'plain';")
    try:
        url = f"postgresql://{role}@{site.postgres_url.partition('@')[2]}"
        worker = open_database(folder, url=url, password="plain")
        with pytest.raises(SetupError, match=r"streamapp provision.*DELETE on orders"):
            await provision(worker)

        await provision(owner)
        [finding] = await worker.survey()
        assert finding.state == "wrong"
        assert "SELECT on streamapp.migrations" in finding.detail

        await site.sql(
            f"GRANT USAGE ON SCHEMA streamapp TO {role};"
            f"GRANT SELECT ON streamapp.migrations TO {role};"
        )
        await worker.check()
    finally:
        await site.sql(f"DROP OWNED BY {role}; DROP ROLE {role};")


@pytest.mark.parametrize(
    ("name", "complaint"), [("orders.sql", "named like"), ("2_again.sql", "share a number")]
)
async def test_a_misnamed_file_is_refused(open_database, folder, name, complaint):
    (folder / name).touch()
    with pytest.raises(SetupError, match=complaint):
        open_database(folder)


async def test_what_could_harm_data_is_left_to_a_person(site, open_database, folder):
    (folder / "0005_cents.sql").write_text(
        "CREATE TABLE refunds (id int);\nUPDATE orders SET total = total * 100;"
    )
    await provision(open_database(folder))
    (folder / "0004_late.sql").touch()
    database = open_database(folder)
    [finding] = await database.survey()
    assert (finding.state, finding.detail.endswith("renumber it")) == ("wrong", True)

    await site.sql("DROP TABLE refunds;")
    [finding] = await database.survey()
    assert (finding.state, finding.detail.startswith("refunds vanished")) == ("wrong", True)
