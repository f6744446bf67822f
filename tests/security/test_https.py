"""Request Tracker and `Http` behind a private authority. A TLS proxy stands for the web server."""

import asyncio
import contextlib

import pytest

from agents.alarms.desks.rt import RtDesk
from agents.alarms.settings import RtSettings
from streamapp import DependencyDown, Http, SetupError
from tests.security.support import assert_hidden

pytestmark = pytest.mark.xdist_group("security")


@pytest.fixture
async def front(rt, certificates):
    """The URL of RT behind TLS, with a client certificate required."""

    async def copy(reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(reader, writer):
        replies, requests = await asyncio.open_connection("127.0.0.1", rt.server.port)
        await asyncio.gather(copy(reader, requests), copy(replies, writer), return_exceptions=True)

    tls = certificates.server_context(verify=True)
    async with await asyncio.start_server(relay, "127.0.0.1", 0, ssl=tls) as server:
        yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def reason(dependency, call="check"):
    try:
        with pytest.raises(DependencyDown) as down:
            await getattr(dependency, call)()
    finally:
        await dependency.close()
    return down.value.reason


async def test_the_desk_works_over_tls_and_names_each_mistake(rt, front, certificates):
    right = rt.queues("secured") | certificates.tls | {"url": front}
    desk = RtDesk(RtSettings(**right))
    assert {finding.state for finding in await desk.survey()} == {"ok"}
    assert await desk.find("no-such-marker") is None
    await desk.close()

    for change, cause in [
        ({"ca_file": certificates.other_ca}, "is not trusted"),
        ({"ca_file": None}, "is not trusted"),
        ({"url": front.replace("127.0.0.1", "localhost")}, "is for another host"),
        ({"cert_file": None, "key_file": None}, "client certificate"),
        ({"token": "1-14-wrong"}, "401"),
    ]:
        for call in ("check", "survey"):
            said = await reason(RtDesk(RtSettings(**right | change)), call)
            assert cause in said
            assert_hidden([rt.token, "1-14-wrong", "\n"], said)


async def test_http_presents_its_certificate(rt, front, certificates):
    options = {"check": "/REST/2.0/rt", "headers": {"Authorization": f"token {rt.token}"}}
    service = Http(front, **options, **certificates.tls)
    assert (await service.get("/REST/2.0/rt")).json()["Version"].startswith("5.")
    await service.close()
    assert "client certificate" in await reason(Http(front, **options, ca_file=certificates.ca))


def test_an_authority_with_a_plain_url_is_refused(certificates):
    with pytest.raises(SetupError, match="must be https"):
        Http("http://127.0.0.1:1", ca_file=certificates.ca)
