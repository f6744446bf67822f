"""A team's own desk, which has only the methods that a desk must have."""

import pytest
from aiohttp import web

from agents.alarms import Desk
from agents.alarms.errors import UnclearOutcome
from streamapp import DependencyDown, Http, PermanentError, SetupError, TransientError
from tests.alarms.noc import COMMENTS, GROUPED, Noc


class HttpDesk(Desk):
    """It wraps no error. Its search finds nothing, so only an intent prevents a second write."""

    def __init__(self, url="http://127.0.0.1:9", first=None):
        self.http, self.first = Http(url), first

    async def check(self):
        pass

    async def close(self):
        await self.http.close()

    async def find(self, marker):
        return None

    async def maintenance(self, start, end):
        return []

    async def create(self, note):
        if self.first:
            await self.http.request(self.first, "/first")
        return await self.comment("1", note)

    async def comment(self, ticket, note):
        await self.http.post("/notes", content=note.subject)
        return ticket


OWN = {"desk": f"{__name__}:HttpDesk", "installation": "test"}


class System:
    def __init__(self):
        self.refusals, self.subjects = [], []

    async def handle(self, request):
        if request.path == "/notes":
            if self.refusals:
                return web.Response(status=self.refusals.pop())
            self.subjects.append(await request.text())
        return web.Response()


@pytest.fixture
async def system():
    made = System()
    runner = web.ServerRunner(web.Server(made.handle), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    made.settings = OWN | {"desk_options.url": f"http://127.0.0.1:{runner.addresses[0][1]}"}
    yield made
    await runner.cleanup()


async def test_it_takes_groups_and_every_comment(start, system):
    noc = Noc(await start(system.settings | COMMENTS | GROUPED), None)
    for step in (noc.fire(7), noc.fire(8, "CRITICAL"), noc.clear(7), noc.clear(8), noc.fire(7)):
        assert await step == "1"
    headings = [subject.partition(":")[0] for subject in system.subjects]
    assert headings == ["MAJOR alarm 7", "Joined", "Escalated", "Cleared", "Fired again"]


@pytest.mark.parametrize(
    ("status", "error"), [(429, TransientError), (400, PermanentError), (401, DependencyDown)]
)
async def test_a_definite_refusal_counts_as_not_written(start, system, status, error):
    bench = await start(system.settings | {"desk_options.first": "GET"})
    system.refusals.append(status)
    with pytest.raises(error) as raised:
        await bench.handle()
    assert not isinstance(raised.value, UnclearOutcome)
    assert await bench.handle() == "1"
    assert len(system.subjects) == 1


@pytest.mark.parametrize(("first", "status"), [("GET", 500), ("GET", 409), ("POST", 429)])
async def test_any_other_failure_is_unclear(start, system, first, status):
    bench = await start(system.settings | {"desk_options.first": first})
    system.refusals.append(status)
    for _ in range(2):
        with pytest.raises(UnclearOutcome):
            await bench.handle()
    assert system.subjects == []


@pytest.mark.parametrize(
    ("key", "action", "method"),
    [
        ("on_clear", "resolve", "resolve"),
        ("on_refire", "reopen", "reopen"),
        ("on_escalate", "priority", "prioritise"),
    ],
)
async def test_a_key_that_it_cannot_serve_is_refused(start, key, action, method):
    with pytest.raises(SetupError, match=f'{key} = "{action}" needs a desk with .* {method}: '):
        await start(OWN | {key: action})


async def test_that_stops_the_worker_in_one_line(site):
    site.configure({"pipelines.alarms": OWN | {"on_clear": "resolve"}})
    worker = site.launch()
    assert await worker.exited() != 0
    [line] = worker.log.splitlines()
    assert 'or set on_clear = "comment"' in line
