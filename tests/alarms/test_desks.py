"""The contract that every desk keeps, and the pipeline on each."""

from datetime import timedelta

import pytest

from agents.alarms.testing import DeskContract
from tests.alarms.support import BEGAN, HOUR, SERVERS, BuiltinOffice, RtOffice, body, ticket_ref
from tests.alarms.znuny_office import ZnunyOffice

SECOND = timedelta(seconds=1)


@pytest.fixture(params=["builtin", *SERVERS])
def office(request, site):
    if request.param == "znuny":
        return ZnunyOffice(site, request.getfixturevalue("znuny"))
    if request.param == "rt":
        return RtOffice(site, request.getfixturevalue("rt"))
    return BuiltinOffice(site)


@pytest.fixture
async def bench(office, start):
    return await start()


class TestContract(DeskContract):
    @pytest.fixture
    def desk(self, bench):
        return bench.desk


async def forget(site):
    """As after restoring a backup from before the alarm was handled."""
    await site.sql("UPDATE dashboard_alarm SET ticket_ref = NULL; DELETE FROM alarm_intents;")


async def test_a_ticket_is_found_by_its_marker_alone_even_when_closed(bench, office, site):
    await bench.desk.check()
    assert {finding.state for finding in await bench.desk.survey()} == {"ok"}
    ticket = await bench.handle()
    subject = f"CRITICAL alarm 7: Link down [{bench.marker()}]"
    assert await ticket_ref(site) == ticket
    assert await bench.desk.find(bench.marker(8)) is None
    assert (await bench.desk.describe(ticket)).endswith(subject)
    assert await bench.desk.describe("no such/ticket") is None

    await office.close(ticket)
    await forget(site)
    assert await bench.handle() == ticket
    assert await office.tickets() == [(ticket, subject)]


async def test_a_comment_is_found_after_its_ticket_closed_and_another_matches(bench, office, site):
    first = await office.plan()
    assert await bench.handle() == first
    await office.close(first)
    better = await office.plan(equipment=["rt1.ams"])
    await forget(site)

    assert await bench.handle() == first
    [(subject, text)] = await office.notes(first)
    assert bench.marker() in subject
    assert "Link down" in text
    assert await office.notes(better) == await office.tickets() == []


async def test_maintenance_must_be_open_and_overlap_in_time_and_name(bench, office):
    await office.plan(BEGAN + SECOND, BEGAN + HOUR)
    await office.plan(BEGAN - HOUR, BEGAN - SECOND)
    await office.plan(services=["GEANT-IP-2", "rt1.ams"])
    await office.close(await office.plan())
    ticket = await bench.handle()
    assert [id for id, _ in await office.tickets()] == [ticket]

    exact = await office.plan(BEGAN, BEGAN, services=[], equipment=["ÉCOLE"])
    assert await bench.handle(body(8, equipment=["école"])) == exact


async def test_open_ended_maintenance_matches(bench, office):
    work = await office.plan(BEGAN - 900 * HOUR, None)
    assert await bench.handle() == work


async def test_alarm_text_stays_text(bench, office, site):
    name = "O'Brien \\ \"x\" %_ ') OR Status = 'new"
    text = "<b>{{ 7 * 7 }}</b> '; -- \x00\r\nBcc: x@example.invalid " + "Zürich—日本語 " * 40
    work = await office.plan(services=[name])
    assert await bench.handle(body(services=[name], description=text)) == work
    ticket = await bench.handle(body(8, services=["O"], description=f"{bench.marker(9)} {text}"))

    for id, written in ((7, work), (8, ticket)):
        [(subject, content)] = await office.notes(written)
        assert len(subject) <= 200
        assert "<b>{{ 7 * 7 }}</b> '; --" in content
        assert content.count("Zürich—日本語") == 40
        assert await bench.desk.find(bench.marker(id)) == written
    assert await bench.desk.find(bench.marker(9)) is None


async def test_installations_do_not_take_each_others_tickets(bench, office, site, start):
    ours = await bench.handle()
    await site.sql("UPDATE dashboard_alarm SET ticket_ref = NULL")
    staging = await start({"installation": f"{site.name}-staging"})
    assert await staging.handle() != ours
    assert len(await office.tickets()) == 2
