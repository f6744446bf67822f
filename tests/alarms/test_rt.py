"""What is particular to Request Tracker, with faults injected by a proxy."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from agents.alarms import Note, NotWritten
from agents.alarms.desks import rt as rt_desk
from agents.alarms.desks.rt import RtDesk
from agents.alarms.errors import UnclearOutcome
from agents.alarms.settings import RtSettings
from streamapp import DependencyDown, TransientError
from tests.alarms.rt_site import RIGHTS
from tests.alarms.support import RtOffice, body
from tests.support.proxy import Proxy

pytestmark = pytest.mark.xdist_group("rt")


@pytest.fixture
def office(site, rt):
    return RtOffice(site, rt)


@pytest.fixture
def proxy(rt):
    with Proxy(rt.server.url) as proxy:
        yield proxy


@pytest.fixture
async def bench(office, start, proxy):
    return await start({"rt.url": proxy.url})


async def survey(office, **changes):
    desk = RtDesk(RtSettings(**office.settings | changes))
    try:
        return {finding.resource: finding for finding in await desk.survey()}
    finally:
        await desk.close()


@pytest.mark.parametrize("comment", [False, True])
async def test_a_write_whose_reply_is_lost_is_found(bench, office, proxy, comment):
    work = await office.plan() if comment else None
    proxy.lose_reply(when=b"/comment " if comment else b"POST /REST/2.0/ticket ")
    with pytest.raises(UnclearOutcome):
        await bench.handle()
    ticket = await bench.handle(attempt=2)
    assert ticket == (work or ticket)
    assert len(await office.notes(ticket)) == 1
    assert len(await office.tickets()) == (0 if comment else 1)


async def test_a_desk_that_stops_just_before_the_write_causes_a_hold(bench, office, proxy):
    maintenance = bench.desk.maintenance

    async def then_stop(start, end):
        bench.desk.maintenance = maintenance
        found = await maintenance(start, end)
        await bench.desk.close()
        proxy.refuse()
        return found

    bench.desk.maintenance = then_stop
    for _ in ("at the write", "at the search"):
        with pytest.raises(DependencyDown):
            await bench.handle()
    proxy.heal()
    await bench.handle()
    assert len(await office.tickets()) == 1


async def test_a_refused_create_is_not_unclear(bench, office, start):
    wrong = await start({"rt.queue": "No such queue"})
    with pytest.raises(DependencyDown, match="403"):
        await wrong.handle()
    await bench.handle()
    assert len(await office.tickets()) == 1


async def test_a_merged_ticket_leads_to_its_survivor(bench, office, rt):
    absorbed = await bench.handle(body(description="Zürich " * 60))
    survivor = await bench.handle(body(8))
    rt.call("PUT", f"/ticket/{absorbed}", json={"MergeInto": survivor})
    assert await bench.desk.find(bench.marker()) == survivor


async def test_the_best_match_may_be_on_a_later_page(bench, office, monkeypatch):
    monkeypatch.setattr(rt_desk, "_PAGE", 2)
    for _ in range(4):
        await office.plan()
    best = await office.plan(equipment=["rt1.ams"])
    assert await bench.handle() == best


async def test_a_dropped_marker_is_reported_and_the_subject_serves(office, start, rt, caplog):
    token = rt.account("limited", RIGHTS.replace("ModifyCustomField", ""))
    bench = await start({"rt.token": token})
    ticket = await bench.handle()
    assert "ModifyCustomField" in caplog.text
    assert await bench.desk.find(bench.marker()) == ticket


async def test_the_survey_names_what_is_wrong(office, rt):
    found = await survey(office, url=f"{rt.server.api_url}/", equipment_field="Gear")
    assert next(iter(found)).endswith("account streamapp (time zone: Pacific/Auckland)")
    assert [name for name, it in found.items() if it.state != "ok"] == ["RT field Gear"]

    found = await survey(office, queue="Nowhere")
    assert "pipelines.alarms.rt.queue" in found["RT queue Nowhere"].detail

    found = await survey(office, token=rt.account("reader", "SeeQueue"))
    assert "CreateTicket" in found[f"RT queue {office.settings['queue']}"].detail

    with pytest.raises(DependencyDown, match="401"):
        await survey(office, token="1-1-0123456789abcdef")


@pytest.mark.parametrize(
    ("status", "certain"), [(400, True), (429, True), (200, False), (500, False), (503, False)]
)
async def test_only_a_4xx_proves_that_nothing_was_written(status, certain):
    """The answers of a gateway in front of RT, which RT itself cannot be made to give."""

    async def answer(request):
        return web.Response(status=status, text="<html>", headers={"Retry-After": "7"})

    gateway = web.Application()
    gateway.router.add_post("/REST/2.0/ticket", answer)
    async with TestServer(gateway) as server:
        desk = RtDesk(RtSettings(url=str(server.make_url("")), token="token"))
        with pytest.raises(NotWritten if certain else (TransientError, DependencyDown)) as raised:
            await desk.create(Note("marker", "subject", "text"))
        await desk.close()
    if certain:
        assert raised.value.error.retry_after == (7 if status == 429 else 0)
