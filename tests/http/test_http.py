import asyncio
import base64
import gzip
import ssl
import subprocess
import time
from email.utils import formatdate

import httpx
import pytest
from aiohttp import web

from streamapp import DependencyDown, Http, PermanentError, Pipeline, SetupError, TransientError
from streamapp.connections import http as module
from streamapp.redaction import redact
from streamapp.testing import Harness
from tests.support.outages import assert_all_done, assert_held
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


class Service:
    """A real server on loopback. A test sets `answer`, and `health` for GET /health."""

    def __init__(self):
        self.health, self.requests, self.clients = 200, [], []
        self.answers(200)

    def answers(self, status, **options):
        async def answer(request):
            return web.Response(status=status, **options)

        self.answer = answer

    async def handle(self, request):
        if request.path == "/health":
            return web.Response(status=self.health)
        self.requests.append((request.method, request.path_qs, await request.read()))
        return await self.answer(request)

    async def listen(self, tls=None):
        await web.TCPSite(self.runner, "127.0.0.1", 0, ssl_context=tls, backlog=512).start()
        return f"{'https' if tls else 'http'}://127.0.0.1:{self.runner.addresses[-1][1]}"

    def client(self, url=None, **options):
        self.clients.append(Http(url or self.url, **options))
        return self.clients[-1]


@pytest.fixture
async def service():
    made = Service()
    server = web.Server(made.handle, handler_cancellation=True)
    made.runner = web.ServerRunner(server, shutdown_timeout=0.1)
    await made.runner.setup()
    made.url = await made.listen()
    yield made
    for client in made.clients:
        await client.close()
    await made.runner.cleanup()


async def failure(call, kind):
    with pytest.raises(kind) as caught:
        await call
    return caught.value


@pytest.mark.parametrize("method", ["get", "post", "put", "patch", "delete"])
async def test_calls_beneath_the_base_url(service, method):
    service.answers(201, body=gzip.compress(b'{"id": 7}'), headers={"Content-Encoding": "gzip"})
    call = getattr(service.client(f"{service.url}/api"), method)

    response = await call("/things", params={"q": "a b"}, json=[1])

    assert (response.status_code, response.json()) == (201, {"id": 7})
    assert service.requests == [(method.upper(), "/api/things?q=a+b", b"[1]")]


@pytest.mark.parametrize(
    ("kind", "statuses"),
    [
        (PermanentError, [301, 303, 400, 403, 404, 410, 413, 422]),
        (TransientError, [408, 409, 425, 429, 500, 501, 507, 599]),
        (DependencyDown, [401, 407, 502, 503, 504]),
    ],
)
async def test_sorts_statuses(service, kind, statuses):
    client = service.client()
    for status in statuses:
        service.answers(status, text="no")
        error = await failure(client.post("/charges"), kind)
        assert f"POST /charges answered {status}" in str(error)
        assert error.__cause__.response.text == "no"
        assert (await client.post("/charges", accept=[status])).status_code == status


@pytest.mark.parametrize("status", [302, 403, 404])
async def test_the_check_decides_whether_a_refusal_concerns_every_message(service, status):
    client = service.client(check="/health")
    service.answers(status, headers={"Location": "/login"})
    await failure(client.get("/a"), PermanentError)

    service.health = status
    error = await failure(client.get("/a"), DependencyDown)

    assert error.__cause__.request.url.path == "/a"


async def test_an_accepted_404_is_believed_only_if_the_check_passes(service):
    client = service.client(check="/health")
    service.answers(404)
    assert (await client.delete("/a", accept=[404])).status_code == 404
    service.health = 404
    await failure(client.delete("/a", accept=[404]), DependencyDown)


async def test_a_refusal_from_an_outage_that_has_just_ended_is_not_permanent(service):
    client = service.client(check="/health")

    async def answer(request):
        service.health = 404
        await failure(client.check(), DependencyDown)
        service.health = 200
        return web.Response(status=404)

    service.answer = answer
    await failure(client.get("/a"), DependencyDown)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("1.5", 1.5),
        ("9" * 400, 3600),
        ("Sun, 06 Nov 1994 08:51:07 GMT", 90),
        ("Sun Nov  6 08:51:07 1994", 90),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 0),
        *[(nonsense, 0) for nonsense in ("", "-5", "nan", "soon", "Sun, 99 Nov 1994 08:51:07")],
    ],
)
async def test_reads_retry_after_against_the_servers_clock(service, header, seconds):
    service.answers(429, headers={"Retry-After": header, "Date": "Sun, 06 Nov 1994 08:49:37 GMT"})
    assert (await failure(service.client().get("/"), TransientError)).retry_after == seconds


async def test_reads_a_retry_after_date_against_our_clock_otherwise(service):
    service.answers(429, headers={"Retry-After": formatdate(time.time() + 600), "Date": "-"})
    assert 500 < (await failure(service.client().get("/"), TransientError)).retry_after <= 600


async def test_a_503_keeps_the_check_failing_until_its_retry_after(service):
    client = service.client(check="/health")
    service.answers(503, headers={"Retry-After": "1"})
    before = time.monotonic()
    await failure(client.get("/"), DependencyDown)

    async def passes():
        [error] = await asyncio.gather(client.check(), return_exceptions=True)
        return error is None

    await eventually(passes)
    assert time.monotonic() - before >= 1


@pytest.mark.parametrize("status", [429, 503])
async def test_retry_after_lengthens_a_retry(service, status):
    client, pipeline = service.client(), Pipeline("calls")
    service.answers(status, headers={"Retry-After": "40"})

    @pipeline.handler
    async def call(message):
        await client.get("/")

    harness = Harness(pipeline, hold_on_outage=False, retry={"max_deliver": 2})
    assert await harness.send({}) == ["retry", "dead"]
    assert harness.delays == [40]


@pytest.mark.parametrize("check", [None, "/health"])
async def test_a_refused_connection_is_down_and_certainly_sent_nothing(service, check):
    with Proxy(service.url) as proxy:
        client = service.client(proxy.url, check=check, name="billing")
        await client.check()
        proxy.refuse()
        await client.close()
        for call in (client.post("/"), client.check()):
            error = await failure(call, DependencyDown)
            assert str(error).startswith("billing is down: ")
            assert str(error).endswith("cannot connect: Connection refused")
            assert isinstance(error.__cause__, httpx.ConnectError)
        proxy.heal()
        await client.check()
    assert service.requests == []


@pytest.mark.parametrize(("hang", "cause"), [(False, httpx.ReadError), (True, httpx.ReadTimeout)])
async def test_a_lost_reply_is_transient_and_is_not_repeated(service, hang, cause):
    with Proxy(service.url) as proxy:
        proxy.lose_reply(hang=hang)
        call = service.client(proxy.url).post("/", timeout=0.5 if hang else 30)
        assert isinstance((await failure(call, TransientError)).__cause__, cause)
    assert len(service.requests) == 1


@pytest.mark.parametrize("status", [404, 429, 500])
async def test_a_check_passes_only_on_success(service, status):
    service.health = status
    error = await failure(service.client(check="/health").check(), DependencyDown)
    assert f"GET /health answered {status}" in error.reason


@pytest.mark.parametrize(
    ("chunk", "pause", "kind"), [(b"x" * 65536, 0, PermanentError), (b"x", 0.02, TransientError)]
)
async def test_an_endless_reply_is_cut_off(service, monkeypatch, chunk, pause, kind):
    async def endless(request):
        await (response := web.StreamResponse()).prepare(request)
        while True:
            await response.write(chunk)
            await asyncio.sleep(pause)

    monkeypatch.setattr(module, "MAX_REPLY", 1 << 20)
    service.answer = endless
    await failure(service.client(timeout=0.5 if pause else 30).get("/"), kind)


async def test_the_pool_does_not_limit_concurrency(service):
    together = asyncio.Barrier(120)  # httpx's own limit is 100.

    async def answer(request):
        await together.wait()
        return web.Response()

    service.answer, client = answer, service.client(timeout=30)
    responses = await asyncio.gather(*(client.get("/") for _ in range(120)))
    assert {response.status_code for response in responses} == {200}


async def test_an_error_is_one_short_line_without_secrets(service):
    basic = base64.b64encode(b"ann:short").decode()
    echo = f"bad\r\n\x1b[0m short {basic} key-0123456789 per-call\n{'x' * 5000}"
    service.answers(400, text=echo)
    client = service.client(auth=("ann", "short"), headers={"X-Api-Key": "key-0123456789\n"})

    call = client.get("/a?email=someone", headers={"X-Token": "per-call"})
    text = str(await failure(call, PermanentError))

    assert text.startswith("GET /a answered 400 Bad Request: bad [0m *** *** *** *** xxx")
    assert len(text) < 250
    assert redact(f"{basic} key-0123456789") == "*** ***"


async def test_a_request_that_cannot_be_made_is_permanent(service):
    client, elsewhere = service.client(), await service.listen()
    for path, options in [
        ("/", {"headers": {"X-Token": "hush\r\nX-Other: 1"}}),
        ("/", {"headers": {"X-Name": "Zürich"}}),
        ("/", {"json": float("nan")}),
        ("/a\nb", {}),
        (f"{elsewhere}/next", {}),
    ]:
        assert "hush" not in str(await failure(client.post(path, **options), PermanentError))
    assert service.requests == []
    await client.get(f"{service.url}/next")


@pytest.mark.parametrize("url", ["", "billing", "ftp://h", "http://", "http://h:x", "http://h?a=1"])
def test_refuses_a_base_url_that_cannot_work(url):
    with pytest.raises(SetupError, match="expected one such as"):
        Http(url)


async def test_trusts_the_given_authority_and_is_down_without_it(service, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1"
    options = ["-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    url = await service.listen(tls)

    trusting, wary = service.client(url, ca_file=certificate), service.client(url)

    await trusting.check()
    await trusting.get("/")
    for call in (wary.check(), wary.get("/")):
        assert "is not trusted" in (await failure(call, DependencyDown)).reason
    with pytest.raises(SetupError, match="cannot load the TLS files"):
        Http(url, ca_file=tmp_path / "absent.pem").configure(None, "orders")


async def test_an_ingress_that_answers_404_to_everything_holds_a_worker(site, service):
    taken = []

    async def answer(request):
        if service.health == 404 or (body := await request.read()) == b"unknown":
            return web.Response(status=404)
        taken.append(body)
        return web.Response()

    service.answer = answer
    site.configure({"pipelines.forwarding.module": "tests.http.forwarding"})
    worker = await site.worker(SERVICE_URL=service.url)
    topic, bodies = site.topics("forwarding").input, [b"%03d" % n for n in range(200)]
    service.health = 404
    await site.produce(topic, bodies)
    await assert_held(worker, "answered 404")
    service.health = 200
    await assert_all_done(site, worker, "forwarding", 200)
    assert sorted(taken) == bodies

    await site.produce(topic, [b"unknown"])
    [letter] = await eventually(lambda: site.dead_letters("forwarding"))
    assert letter["kind"] == "permanent"


async def test_without_a_base_url_each_host_stands_alone(service):
    other, anywhere, seen, release = await service.listen(), Http(), [], asyncio.Event()
    service.clients.append(anywhere)

    async def answer(request):
        seen.append((request.headers.get("Cookie"), request.headers.get("Authorization")))
        if request.path == "/hang":
            await release.wait()
        busy = {"status": 503, "headers": {"Retry-After": "120", "Set-Cookie": "session=1"}}
        return web.Response(**busy if request.path == "/busy-secret" else {})

    service.answer = answer
    with pytest.raises(DependencyDown) as down:
        await anywhere.post(f"{service.url}/busy-secret", headers={"Authorization": "Bearer a"})
    assert (down.value.dependency, down.value.retry_after) == (service.url[7:], 120)
    assert "secret" not in str(down.value)
    hanging = [asyncio.create_task(anywhere.get(f"{service.url}/hang")) for _ in range(120)]
    await eventually(lambda: len(seen) == 121)
    await anywhere.check()
    assert (await anywhere.post(f"{other}/hook")).status_code == 200
    assert set(seen[1:]) == {(None, None)}
    release.set()
    await asyncio.gather(*hanging)

    for url in ("/hook", "", "ftp://127.0.0.1/", "http://127.0.0.1:99999/", "http://"):
        with pytest.raises(PermanentError, match="whole URL"):
            await anywhere.get(url)
    for shared in ({"auth": ("a", "b")}, {"headers": {"X-Api-Key": "k"}}, {"check": "/health"}):
        with pytest.raises(SetupError, match="without a base URL"):
            Http(**shared)
