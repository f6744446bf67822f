"""A URL that psql takes works, or is refused by naming the parameter."""

import asyncio
import socket
from urllib.parse import urlsplit

import pytest

from streamapp import Postgres, SetupError
from streamapp.connections.postgres.url import read_url
from tests.postgres.support import problem
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


async def ask(url, query="SELECT current_database()"):
    database = Postgres(url)
    try:
        return await database.fetchval(query)
    finally:
        await database.close()


def place(url):
    return urlsplit(url).netloc.rpartition("@")[2]


async def test_parameters_of_the_client_do_not_reach_the_server(site):
    parameters = (
        "connect_timeout=3&keepalives=1&keepalives_idle=31&keepalives_interval=5&keepalives_count=3"
        "&tcp_user_timeout=9000&channel_binding=prefer&gssencmode=disable&sslcompression=0"
        "&sslsni=1&sslcertmode=allow&load_balance_hosts=random&client_encoding=auto"
        "&replication=false&target_session_attrs=prefer-standby&fallback_application_name=shop&"
    )
    database = Postgres(f"{site.postgres_url}?{parameters}")
    async with database.connection() as connection:
        assert await connection.fetchval("SHOW application_name") == "shop"
        link = connection._transport.get_extra_info("socket")
        assert link.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 31
    await database.close()


@pytest.mark.parametrize("query", ["options=-c%20search_path%3Dx", "search_path=x"])
async def test_the_servers_settings_do(site, query):
    assert await ask(f"{site.postgres_url}?{query}", "SHOW search_path") == "x"


async def test_a_plus_is_no_space(site):
    url = f"{site.postgres_url}?options=-c%20TimeZone=Etc/GMT+5&application_name=a+b"
    query = "SELECT current_setting('TimeZone') || ' ' || current_setting('application_name')"
    assert await ask(url, query) == "Etc/GMT+5 a+b"


async def test_the_first_releases_plus_between_options_still_serves(site):
    url = f"{site.postgres_url}?options=-c+search_path=x+-c+jit=off"
    assert await ask(url, "SHOW search_path") == "x"


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PGCHANNELBINDING", "require"),
        ("PGGSSENCMODE", "require"),
        ("PGREQUIREAUTH", "scram-sha-256"),
        ("PGREQUIREPEER", "postgres"),
        ("PGSSLCERTMODE", "require"),
        ("PGSSLCRLDIR", "/etc"),
    ],
)
def test_a_variable_that_asks_for_more_security_is_refused_by_name(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(SetupError, match=variable):
        read_url("postgresql://db/shop", "postgres")


def test_variables_count_where_the_url_is_silent(monkeypatch, tmp_path):
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    monkeypatch.setenv("PGGSSENCMODE", "prefer")
    monkeypatch.setenv("PGREQUIRESSL", "1")
    url = "postgresql://db/shop?channel_binding=disable"
    assert "sslmode=require" in read_url(url, "postgres").dsn
    (tmp_path / "services").write_text("[shop]\nsslmode=verify-full")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    monkeypatch.setenv("PGSERVICE", "shop")
    assert "sslmode=verify-full" in read_url(url, "postgres").dsn


async def test_variables_reach_the_server_unless_the_url_overrides_them(site, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c search_path=x")
    monkeypatch.setenv("PGAPPNAME", "theirs")
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "9")
    query = "SELECT current_setting('search_path') || ' ' || current_setting('application_name')"
    assert await ask(f"{site.postgres_url}?application_name=ours", query) == "x ours"
    assert read_url(site.postgres_url, "postgres").connect_timeout == 9
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "9s")
    with pytest.raises(SetupError, match="PGCONNECT_TIMEOUT must be a whole number"):
        read_url(site.postgres_url, "postgres")


async def test_every_way_to_name_the_database_serves(site, tmp_path, monkeypatch):
    url = urlsplit(site.postgres_url)
    login = f"user={url.username}&password={url.password}&dbname={site.name}"
    services = tmp_path / "services"
    services.write_text(f"[shop]\nhost={url.hostname}\nport={url.port}\n[bound]\nrequire_auth=gss")
    monkeypatch.setenv("PGSERVICEFILE", str(services))
    for form in [
        f"postgresql://?host={url.hostname}&port={url.port}&{login}",
        f"postgresql://?host={url.hostname}:{url.port}&{login}",
        f"postgresql:///?hostaddr={url.hostname}&port={url.port}&{login}",
        f"postgres://nobody@{url.hostname}/other?port={url.port}&{login}",
        f"postgresql://?service=shop&{login}",
    ]:
        assert await ask(form) == site.name
    with pytest.raises(SetupError, match="require_auth"):
        await ask(f"{site.postgres_url}?service=bound")


def test_addresses_and_passwords_are_read_as_libpq_does():
    url = read_url("postgresql://[::1]:5433,a,%2Frun%2Fpg:1/db?password=a+b", "postgres")
    assert url.hosts == [("::1", 5433), ("a", None), ("/run/pg", 1)]
    assert "password=a%2Bb" in url.dsn
    assert read_url("postgresql://?host=fe80::1", "postgres").hosts == [("fe80::1", None)]


@pytest.mark.parametrize(
    "parameter",
    [
        "channel_binding=require",
        "gssencmode=require",
        "require_auth=scram-sha-256",
        "requirepeer=postgres",
        "sslcertmode=require",
        "sslcrldir=/etc",
        "sslcrl=/absent",
        "sslrootcert=system&sslmode=require",
        "sslmode=verify",
        "oauth_client_secret=hush",
        "connect_timeout=hush",
        "hostaddr=127.0.0.1",
        "port=0",
        "service=absent",
        "target_session_attrs=hush",
        "conect_timeout=3",
        "options=-c%20work_mem%3Dmuch",
    ],
)
async def test_what_cannot_be_honoured_is_refused_by_name(site, parameter):
    with pytest.raises(SetupError, match=parameter.partition("=")[0]) as refusal:
        await Postgres(f"{site.postgres_url}?{parameter}").check()
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("parameter", ["ssl=true", "requiressl=1", "sslmode=require"])
async def test_a_demand_for_tls_is_kept(site, parameter):
    assert "rejected SSL" in await problem(Postgres(f"{site.postgres_url}?{parameter}"))


async def test_a_silent_host_is_passed_over_and_not_tried_first_again(site):
    with Proxy(site.postgres_url) as first, Proxy(site.postgres_url) as second:
        hosts = f"{place(first.url)},{place(second.url)}"
        url = site.postgres_url.replace(place(site.postgres_url), hosts)
        database = Postgres(f"{url}?connect_timeout=2")
        first.swallow()
        await database.check()
        await asyncio.gather(*(database.execute("SELECT 1") for _ in range(3)))
        assert first.connections == 1

        # Now the second goes silent, under a call and under checks with a short deadline.
        first.heal()
        second.swallow()
        call = asyncio.create_task(database.execute("SELECT 1"))

        async def passes():
            check = asyncio.wait_for(database.check(), 0.5)
            return await asyncio.gather(check, return_exceptions=True) == [None]

        await eventually(passes)
        assert await database.fetchval("SELECT 1") == 1
        call.cancel()
        await asyncio.wait([call])
        assert await problem(database) == f"{place(second.url)} did not answer"
        await database.close()


async def test_each_host_that_fails_is_named(site):
    with Proxy(site.postgres_url) as closed:
        closed.refuse()
        url = site.postgres_url.replace("@", f"@{place(closed.url)},")
        assert await ask(url) == site.name
        assert await problem(Postgres(f"{url}?target_session_attrs=standby")) == (
            f"cannot connect to {place(closed.url)}: Connection refused; "
            f"{place(site.postgres_url)} is not standby, as target_session_attrs asks"
        )
