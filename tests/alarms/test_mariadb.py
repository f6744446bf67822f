"""A dashboard in a real MariaDB."""

import asyncio
import json
from contextlib import asynccontextmanager
from urllib.parse import quote

import pytest

from agents.alarms.dashboard import DashboardAlarm, dashboard_for, mysql_client
from agents.alarms.settings import DashboardSettings
from streamapp import DependencyDown, PermanentError, SetupError, Unavailable
from streamapp.redaction import redact
from tests.alarms.support import BuiltinOffice, body
from tests.security.certificates import Certificates
from tests.support.mariadb import mariadb
from tests.support.outages import assert_all_done, assert_held
from tests.support.proxy import Proxy

pytestmark = pytest.mark.xdist_group("mariadb")

PASSWORD = "pä@ss/w#rd:1234"
TABLE = "CREATE TABLE dashboard_alarm (id bigint PRIMARY KEY, ticket_ref varchar(20))"
REFERENCES = "SELECT id, ticket_ref FROM dashboard_alarm ORDER BY id"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def server(tmp_path_factory, certificates):
    # An old installation's defaults, under which a value that does not fit is cut in silence.
    options = ["--sql-mode=NO_BACKSLASH_ESCAPES", "--log-bin=log", "--binlog-format=STATEMENT"]
    options += [f"--ssl-{it}={certificates.server}" for it in ("cert", "key")]
    with mariadb(tmp_path_factory.mktemp("mariadb"), *options, f"--ssl-ca={certificates.ca}") as it:
        yield it


@pytest.fixture
async def root(server, site):
    """Runs SQL in the test's own database, for which there is an account with no rights yet."""
    async with server.session() as run:
        await run(f"CREATE DATABASE {site.name}; USE {site.name}")
        await run(f"CREATE USER {site.name} IDENTIFIED BY '{PASSWORD}'")
        yield run
        await run("UNLOCK TABLES; SET GLOBAL read_only = 0")


@pytest.fixture
def url(server, site):
    return f"mariadb://{site.name}:{quote(PASSWORD, safe='')}@127.0.0.1:{server.port}/{site.name}"


@pytest.fixture
async def granted(root, site):
    await root(f"{TABLE}; INSERT INTO dashboard_alarm (id) VALUES (0), (7), (8), (9), (10)")
    await root(
        f"GRANT SELECT (id, ticket_ref), UPDATE (ticket_ref) ON dashboard_alarm TO {site.name}"
    )


@asynccontextmanager
async def opened(url, **settings):
    dashboard = dashboard_for(DashboardSettings(url=url, **settings))
    try:
        yield dashboard
    finally:
        await dashboard.close()


async def test_each_missing_table_column_and_right_is_named_with_sql_that_mends_it(root, site, url):
    async def mend(dashboard, expected):
        [finding] = await dashboard.survey()
        assert expected in finding.detail
        with pytest.raises(DependencyDown, match="table dashboard_alarm"):
            await dashboard.check()
        await root(f"USE mysql; {finding.detail.partition('run: ')[2]}; USE {site.name}")
        await dashboard.check()

    await root(f"GRANT SELECT, UPDATE ON {site.name}.* TO {site.name}")
    async with opened(url) as dashboard:
        await mend(dashboard, "correct pipelines.alarms.dashboard.table")
        await root("ALTER TABLE dashboard_alarm DROP ticket_ref")
        await mend(dashboard, "it has no column `ticket_ref`")
    await root(f"REVOKE ALL ON {site.name}.* FROM {site.name}")
    await root(f"GRANT SELECT (id) ON dashboard_alarm TO {site.name}")
    async with opened(url) as dashboard:
        await mend(dashboard, "for column 'ticket_ref'")
        await root(f"REVOKE UPDATE (ticket_ref) ON dashboard_alarm FROM {site.name}")
        await mend(dashboard, "UPDATE command denied")
        position = await root("SHOW MASTER STATUS")
        await dashboard.check()
        assert await root("SHOW MASTER STATUS") == position


async def test_a_trial_creates_its_table_if_it_may(root, site, url):
    await root(f"GRANT SELECT, UPDATE ON {site.name}.* TO {site.name}")
    async with opened(url.replace("mariadb:", "mysql:"), create=True) as dashboard:
        [finding] = await dashboard.survey()
        with pytest.raises(SetupError, match="have an administrator run CREATE TABLE"):
            await finding.create()
        await root(f"GRANT CREATE ON {site.name}.* TO {site.name}")
        await finding.create()
        await dashboard.check()


async def test_an_id_matches_only_its_own_row_and_a_reference_is_never_cut(root, granted, url):
    large = 2**53
    await root(f"INSERT INTO dashboard_alarm VALUES ({large}, ' ')")
    async with opened(url) as dashboard:
        for id in ("7-b", "seven", "7.0", "7e0", "7 OR 1", str(large + 1), "9" * 200):
            assert (await dashboard.row(id), await dashboard.link(id, "1")) == (None, False)
        assert await dashboard.row("007") == DashboardAlarm("7", "")
        with pytest.raises(PermanentError, match="too long"):
            await dashboard.link("7", "1" * 21)
        assert [await dashboard.link(str(large), it) for it in ("41", "42")] == [True, False]
    assert [row for row in await root(REFERENCES) if row[1]] == [(large, "41")]


async def test_any_names_and_types_serve(root, site, url):
    id = "é\\'7 %s"
    await root(f"""
        CREATE TABLE `a``; %s` (`Key` varchar(9) CHARSET latin1 PRIMARY KEY, `order` integer);
        INSERT INTO `a``; %s` (`Key`) VALUES ('é\\''7 %s'), ('other');
        GRANT SELECT, UPDATE ON {site.name}.* TO {site.name}
    """)
    names = {"table": f"{site.name}.a`; %s", "id_column": "KEY", "ticket_column": "order"}
    async with opened(url, **names) as dashboard:
        await dashboard.check()
        for other in ("0", "日本", f"{id}-longer", "' OR ''='"):
            assert await dashboard.row(other) is None
        assert await dashboard.link(id, "41")
        assert await dashboard.row(id) == DashboardAlarm(id, "41")
        assert await dashboard.row("other") == DashboardAlarm("other", "")
        [(plan,)] = await root(
            f"EXPLAIN FORMAT=JSON SELECT * FROM `a``; %s` WHERE {await dashboard._is(id)}"
        )
    assert json.loads(plan)["query_block"]["nested_loop"][0]["table"]["key"] == "PRIMARY"


async def test_a_locked_row_fails_no_check_and_a_full_server_is_nobodys_fault(
    root, granted, site, url, monkeypatch
):
    impatient = f"{mysql_client._SESSION}, innodb_lock_wait_timeout = 0"
    monkeypatch.setattr(mysql_client, "_SESSION", impatient)
    await root("BEGIN; SELECT * FROM dashboard_alarm WHERE id = 7 FOR UPDATE")
    async with opened(url) as dashboard:
        with pytest.raises(DependencyDown, match="Lock wait timeout"):
            await dashboard.link("7", "41")
        await root(f"ROLLBACK; ALTER USER {site.name} WITH MAX_USER_CONNECTIONS 1")
        await root(f"KILL USER {site.name}")
        await dashboard.check()
        results = await asyncio.gather(*map(dashboard.row, "789"), return_exceptions=True)
    assert Unavailable in set(map(type, results))


async def test_tls_verifies_both_sides(root, granted, site, url, certificates):
    await root(f"ALTER USER {site.name} REQUIRE X509")
    ours = f"ssl-cert={certificates.cert}&ssl_key={certificates.key}"
    async with opened(f"{url}?ssl_ca={certificates.ca}&{ours}&charset=utf8") as dashboard:
        await dashboard.check()
    for query, reason in {
        "": "Access denied",
        f"?ssl_ca={certificates.other_ca}&{ours}": "certificate verify failed",
        f"?ssl=true&{ours}": "certificate verify failed",
    }.items():
        async with opened(url + query) as dashboard:
            with pytest.raises(DependencyDown, match=reason):
                await dashboard.check()


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        ("noc:hidden#1@db/alarms", "percent-encoded"),
        ("noc:hidden/1@db/alarms", "percent-encoded"),
        ("noc:hidden@db", "DATABASE"),
        ("noc:hidden@db/alarms?sslmode=require", "sslmode is unknown"),
        ("noc:hidden@db/alarms?ssl=maybe", "true or false"),
        ("noc:hidden@db/alarms?ssl_ca=/no/such.pem", "cannot load /no/such.pem"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(rest, reason):
    with pytest.raises(SetupError, match=reason) as refusal:
        dashboard_for(DashboardSettings(url=f"mariadb://{rest}"))
    assert "hidden" not in str(refusal.value)


def test_the_password_is_masked_and_a_missing_driver_is_named(monkeypatch):
    settings = DashboardSettings(url="mysql://noc:a-long-password@db/alarms")
    assert redact("refused a-long-password") == "refused ***"
    monkeypatch.setattr("agents.alarms.dashboard.find_spec", lambda name: None)
    with pytest.raises(SetupError, match=r"pip install 'streamapp\[mysql\]'"):
        dashboard_for(settings)


async def test_a_worker_holds_through_outages_and_a_replay_restores(root, granted, site, url):
    topic, office = site.topics("alarms").input, BuiltinOffice(site)
    with Proxy(url) as proxy:
        options = {"source": "kafka", "dashboard": {"url": proxy.url}}
        site.configure({"pipelines.alarms": options})
        worker = await site.worker()

        async def held(count, id, reason, end):
            await site.produce(topic, [body(id)])
            await assert_held(worker, reason)
            await end()
            await assert_all_done(site, worker, "alarms", count)

        proxy.lose_reply(when=b"WHERE `id` = 0 AND")
        await site.produce(topic, [body(0)])
        await assert_all_done(site, worker, "alarms", 1)
        assert proxy.lost_replies == 1
        proxy.refuse()
        await held(2, 7, "Can't connect", lambda: asyncio.to_thread(proxy.heal))
        await root("SET GLOBAL read_only = 1")
        await held(3, 8, "read-only", lambda: root("SET GLOBAL read_only = 0"))
        await root("LOCK TABLES dashboard_alarm READ")
        await held(4, 9, "Lock wait timeout", lambda: root("UNLOCK TABLES"))

        references = await root(REFERENCES)
        assert sorted(it for _, it in references if it) == [it for it, _ in await office.tickets()]
        await root("UPDATE dashboard_alarm SET ticket_ref = NULL")
        await site.cli("replay", "alarms", "--from", "start")
    assert await root(REFERENCES) == references
    assert await site.count("desk_tickets") == 4
    assert PASSWORD not in worker.log
