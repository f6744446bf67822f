"""TLS and logins on real servers: what works, and what each mistake is called."""

import asyncio
import json
from urllib.parse import quote

import pytest

from streamapp import SetupError
from tests.security.servers import PASSWORDS
from tests.security.support import assert_hidden, trouble
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("security")

SERVERS = ["kafka", "nats", "postgres", "rabbitmq"]
WRONG = "wr@ng/1"
BAD_LOGIN = {
    "kafka": "the login of streamapp was refused",
    "nats": "the login was refused",
    "postgres": "password authentication failed",
    "rabbitmq": "Login was refused",
}


def mistaken(servers, server, mistake):
    """A section with this mistake, and the words that must name it."""
    files = servers.certificates
    stranger = {"cert_file": files.stranger, "key_file": files.stranger}
    changes, cause = {
        "authority": ({"tls": files.tls | {"ca_file": files.other_ca}}, "is not trusted"),
        "host": ({"host": "localhost"}, "is for another host"),
        "password": ({"password": WRONG}, BAD_LOGIN[server]),
        "no certificate": ({"tls": {"ca_file": files.ca}}, "client certificate"),
        "foreign certificate": ({"tls": files.tls | stranger}, "client certificate"),
    }[mistake]
    if server == "kafka" and "certificate" in mistake:
        changes["listener"] = "mutual"
    return getattr(servers, server)(**changes), cause


@pytest.mark.parametrize("server", SERVERS)
async def test_right_settings_connect(servers, server):
    assert await trouble(server, getattr(servers, server)()) is None


@pytest.mark.parametrize("server", SERVERS[1:])
async def test_a_password_may_stand_encoded_in_the_url(servers, server):
    section = getattr(servers, server)()
    scheme, _, rest = section["url"].replace("streamapp@", "").partition("://")
    section = {key: value for key, value in section.items() if key == "tls"}
    section["url"] = f"{scheme}://streamapp:{quote(PASSWORDS[server], safe='')}@{rest}"
    assert await trouble(server, section) is None


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize(
    "mistake", ["authority", "host", "password", "no certificate", "foreign certificate"]
)
async def test_a_mistake_is_named_in_one_line(servers, server, mistake):
    section, cause = mistaken(servers, server, mistake)
    reason = await trouble(server, section)
    assert cause in reason
    assert len(reason) < 250
    assert_hidden(["\n", "_ssl.c", WRONG, *PASSWORDS.values()], reason)


@pytest.mark.parametrize("mistake", ["authority", "password", "no certificate"])
async def test_check_the_log_and_readiness_all_name_the_cause(servers, site, mistake):
    causes = {}
    for server in SERVERS:
        section, causes[server] = mistaken(servers, server, mistake)
        site.configure({server: section})
    site.configure({"pipelines.telegrams.subject": "telegram.serial", "pipelines.alarms": {}})
    site.configure({"log.level": "debug"})
    worker = site.launch()
    checked = (await site.cli("check", "--json", expect=1)).stdout
    details = {line["resource"]: line["detail"] for line in json.loads(checked)}

    async def readiness_names_them():
        if await worker.status("/livez"):
            found = (await worker.get("/readyz")).json()["dependencies"]
            return all(cause in found[server]["status"] for server, cause in causes.items())
        return False

    await eventually(readiness_names_them)
    for server, cause in causes.items():
        assert cause in details[server]
        assert any(f"{server} is " in it and cause in it for it in worker.log.splitlines())
    ready = (await worker.get("/readyz")).text
    assert_hidden([WRONG, *PASSWORDS.values(), "Traceback"], checked + worker.log + ready)


@pytest.mark.parametrize("server", SERVERS)
async def test_a_closed_port_reads_well(servers, server):
    place = f"127.0.0.1:{servers.stack.port('unused')}"
    schemes = {"nats": "nats", "postgres": "postgresql", "rabbitmq": "amqp"}
    section = {"brokers": place} if server == "kafka" else {"url": f"{schemes[server]}://{place}"}
    reason = await trouble(server, section)
    assert reason.replace("nats://", "") == f"cannot connect to {place}: Connection refused"


@pytest.mark.parametrize(
    "listener, sasl",
    [
        ("tls", {}),
        ("mutual", {}),
        ("login", {"mechanism": "SCRAM-SHA-256"}),
        ("login", {"mechanism": "scram-sha-512"}),
        ("bare", {"allow_plaintext": True}),
    ],
)
async def test_every_kind_of_kafka_listener_serves(servers, listener, sasl):
    assert await trouble("kafka", servers.kafka(listener, **sasl)) is None


async def test_settings_for_another_kind_of_listener_are_explained(servers):
    async def explained(meant, reached, **sasl):
        brokers = servers.kafka(reached)["brokers"]
        return await trouble("kafka", servers.kafka(meant, **sasl) | {"brokers": brokers})

    plain = {"allow_plaintext": True}
    assert "may want TLS" in await explained("bare", "login", **plain)
    assert "not speak TLS" in await explained("login", "bare")
    assert "a login (kafka.sasl)" in await explained("tls", "login")
    assert "takes no SASL login" in await explained("login", "tls")
    assert "not offer SCRAM-SHA-512" in await explained(
        "bare", "bare", mechanism="SCRAM-SHA-512", **plain
    )
    wrong = servers.kafka(mechanism="SCRAM-SHA-256", password=WRONG)
    assert BAD_LOGIN["kafka"] in await trouble("kafka", wrong)


@pytest.mark.parametrize("tls", [{}, {"tls": {"enabled": False}}])
async def test_sasl_without_tls_is_refused(servers, tls):
    with pytest.raises(SetupError, match="SASL would travel unencrypted"):
        await trouble("kafka", servers.kafka("bare") | tls)


@pytest.mark.parametrize("listener, encrypted", [("bare", False), ("bare", True), ("login", True)])
async def test_the_password_is_on_the_wire_only_where_that_is_allowed(servers, listener, encrypted):
    sent = bytearray()

    async def copy(reader, writer, record):
        while data := await reader.read(65536):
            record += data
            writer.write(data)
        writer.close()

    async def tap(reader, writer):
        port = servers.stack.port(f"kafka.{listener}")
        replies, requests = await asyncio.open_connection("127.0.0.1", port)
        both = copy(reader, requests, sent), copy(replies, writer, bytearray())
        await asyncio.gather(*both, return_exceptions=True)

    async with await asyncio.start_server(tap, "127.0.0.1", 0) as wiretap:
        section = servers.kafka() if encrypted else servers.kafka("bare", allow_plaintext=True)
        section["brokers"] = f"127.0.0.1:{wiretap.sockets[0].getsockname()[1]}"
        failed = await trouble("kafka", section)
    assert bool(failed) == (encrypted and listener == "bare")
    assert sent
    assert (PASSWORDS["kafka"].encode() in sent) != encrypted


async def test_rabbitmq_never_falls_back_or_skips_verification(servers):
    plain = servers.rabbitmq() | {"url": servers.stack.rabbitmq_url}
    assert "does not speak TLS" in await trouble("rabbitmq", plain)
    trusting_the_system = servers.rabbitmq(tls={})
    assert "is not trusted" in await trouble("rabbitmq", trusting_the_system)
    trusting_the_system["url"] += "?no_verify_ssl=1"
    with pytest.raises(SetupError, match="remove no_verify_ssl"):
        await trouble("rabbitmq", trusting_the_system)


async def test_naming_an_authority_makes_postgres_verify_the_host(servers):
    section = servers.postgres(host="localhost")
    section["url"] = section["url"].replace("sslmode=verify-full&", "")
    assert "is for another host" in await trouble("postgres", section)


@pytest.mark.parametrize("server", SERVERS)
async def test_a_missing_file_is_named(servers, server, tmp_path):
    section = getattr(servers, server)(tls={"ca_file": str(tmp_path / "absent.pem")})
    with pytest.raises(SetupError, match=r"absent\.pem"):
        await trouble(server, section)


async def test_a_key_without_its_certificate_is_refused(servers):
    with pytest.raises(SetupError, match="set cert_file"):
        await trouble("kafka", servers.kafka(tls={"key_file": servers.certificates.key}))
