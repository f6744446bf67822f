"""The HTTP source."""

import asyncio
import gzip
import socket
import ssl

import httpx
import pytest

from streamapp import DependencyDown, SetupError
from streamapp.bridges.http import bridge as http_bridge
from streamapp.bridges.http import listener
from streamapp.bridges.sources import bridge_for
from streamapp.stack.ports import claim
from tests.security.certificates import Certificates
from tests.sources.rig import arrivals, configure, metric, running
from tests.support.waiting import eventually, until_equal

TOKEN = "a-token-that-is-secret"
LOGIN = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def port(site):
    configure(site, source="http", token=TOKEN)
    site.configure({"ingress.addr": f"127.0.0.1:{(port := claim(site.directory))}"})
    return port


@pytest.fixture
async def post(port):
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=30) as client:

        async def post(body=b"{}", headers=LOGIN, name="feed"):
            url = f"http://127.0.0.1:{port}/pipelines/{name}"
            return await client.post(url, content=body, headers=headers)

        yield post


async def raw(port, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(request.encode())
        return await reader.readline()
    finally:
        writer.close()


async def test_a_worker_takes_each_pipeline_s_messages_once(site, port, post):
    configure(site, "other", source="http", token="another")
    site.configure({"log.level": "debug"})
    worker = await site.worker()
    keyed = LOGIN | {"Idempotency-Key": "7", "Cookie": TOKEN, "X-Event": "paid"}
    replies = [await post(body, keyed) for body in (b"1", b"1", b"2")]
    replies += [await post(gzip.compress(b"3"), LOGIN | {"Content-Encoding": "gzip"})]
    replies += [await post(b'{"order": 1}', {"Authorization": "bearer another"}, "other")]
    assert [reply.status_code for reply in replies] == [202] * 5
    first, repeat, changed, packed, _ = (reply.json()["origin"] for reply in replies)
    assert first == repeat != changed

    found = {envelope.origin: (envelope, body) for envelope, body in await arrivals(site)}
    assert (found[first][0].headers["X-Event"], found[first][0].transport_id) == ("paid", "7")
    assert gzip.decompress(found[packed][1]) == b"3"
    await until_equal(lambda: worker.metric("streamapp_messages_total", outcome="done"), 4)
    await until_equal(lambda: worker.metric("streamapp_messages_total", outcome="replayed"), 1)

    for headers in ({}, {"Authorization": TOKEN}, {"Authorization": b"Bearer \xff"}):
        assert (await post(headers=headers)).status_code == 401
    assert (await post(name="other")).status_code == 401
    assert (await post(name="absent")).status_code == 404
    assert b" 404 " in await raw(port, "GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n")
    assert b" 400 " in await raw(port, f"POST / HTTP/1.1\r\nAuthorization: {TOKEN}\0\r\n\r\n")
    assert await worker.metric("streamapp_ingress_requests_total", status="401") == 4
    assert await worker.metric("streamapp_bridged_total") == 5
    assert await worker.stop() == 0
    assert TOKEN not in worker.log + repr(await arrivals(site))
    assert "Traceback" not in worker.log


async def test_a_worker_that_starts_without_kafka_answers_503(site, post):
    site.configure({"kafka.brokers": [f"127.0.0.1:{claim(site.directory)}"]})
    worker = site.launch()

    async def status():
        try:
            return (await post()).status_code
        except httpx.ConnectError:
            return None

    assert await eventually(status) == 503
    assert await worker.status("/readyz") == 503


async def test_202_waits_for_kafka_and_requests_in_flight_are_bounded(site, post, monkeypatch):
    site.configure({"ingress.max_requests": 1})
    async with running(site) as (_, kafka):
        kafka.open.clear()
        waiting = asyncio.create_task(post(b"1"))
        await eventually(lambda: kafka.waiting)
        crowded = await post(b"2")
        assert (crowded.status_code, crowded.headers["Retry-After"]) == (503, "1")
        assert not waiting.done()
        kafka.open.set()
        assert (await waiting).status_code == 202

        errors = metric("bridge_errors_total")
        kafka.refusal = DependencyDown("kafka", "it is away")
        assert (await post(b"3")).status_code == 503
        kafka.open.clear()
        monkeypatch.setattr(http_bridge, "TIMEOUT", 0.1)
        assert (await post(b"4")).status_code == 503
        assert metric("bridge_errors_total") == errors + 2
    assert [body for _, body in await arrivals(site)] == [b"1"]


async def test_bodies_and_connections_are_bounded(site, port, post, monkeypatch):
    site.configure({"ingress.max_body": 10})

    async def chunks():
        yield b"x" * 6
        yield b"x" * 6

    async with running(site):
        replies = [await post(body) for body in (b"x" * 10, b"x" * 11, chunks())]
        assert [reply.status_code for reply in replies] == [202, 413, 413]
        monkeypatch.setattr(http_bridge, "_BODY_TIMEOUT", 0.1)
        head = f"POST /pipelines/feed HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\n"
        assert b" 408 " in await raw(port, head + "Content-Length: 5\r\n\r\nab")
        monkeypatch.setattr(listener, "_MOST_CONNECTIONS", 0)
        assert await raw(port, "") == b""
    assert len(await arrivals(site)) == 1


async def test_https(site, port):
    files = Certificates(site.directory)
    site.configure({"ingress.cert_file": files.server})
    trust = ssl.create_default_context(cafile=files.ca)
    async with running(site), httpx.AsyncClient(trust_env=False, verify=trust) as client:
        reply = await client.post(f"https://127.0.0.1:{port}/pipelines/feed", headers=LOGIN)
    assert reply.status_code == 202


async def test_a_port_in_use_and_an_exposed_token_are_named(site, port):
    with socket.create_server(("127.0.0.1", port)), pytest.raises(SetupError, match="own ingress"):
        async with bridge_for(site.plan("feed")).standing_by():
            pass
    site.configure({"ingress.addr": f":{port}"})
    [finding] = await bridge_for(site.plan("feed")).survey()  # which does not listen
    assert finding.state == "warning" and "unencrypted" in finding.detail
