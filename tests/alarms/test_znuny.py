"""What is particular to Znuny, and an alarm's life on it."""

import pytest

from agents.alarms.desks.znuny import ZnunyDesk
from agents.alarms.desks.znuny import desk as znuny_desk
from agents.alarms.desks.znuny.service import Service, article
from agents.alarms.errors import UnclearOutcome
from agents.alarms.settings import ZnunySettings
from streamapp import DependencyDown, TransientError
from tests.alarms.support import Bench, body, ticket_ref
from tests.alarms.znuny_office import ZnunyOffice
from tests.support.outages import assert_all_done
from tests.support.proxy import Proxy
from tests.support.znuny import PASSWORD

pytestmark = pytest.mark.xdist_group("znuny")

LIFE = {"on_clear": "resolve", "on_escalate": "priority", "on_refire": "reopen"}


@pytest.fixture
def office(site, znuny):
    return ZnunyOffice(site, znuny)


@pytest.fixture
def proxy(znuny):
    with Proxy(znuny.url) as proxy:
        yield proxy


@pytest.fixture
async def bench(office, start, proxy):
    return await start({"znuny.url": proxy.url})


async def faults(office, **changes):
    desk = ZnunyDesk(ZnunySettings(**office.settings | changes))
    try:
        return {it.resource: it.detail for it in await desk.survey() if it.state != "ok"}
    finally:
        await desk.close()


async def headings(office, ticket):
    return [subject.partition(":")[0] for subject, _ in (await office.notes(ticket))[1:]]


async def test_the_survey_names_what_is_wrong_and_leaves_nothing_behind(office, znuny):
    for key in ("queue", "customer", "state", "priority"):
        [detail] = (await faults(office, **{key: "Nope"})).values()
        assert detail.endswith(f"pipelines.alarms.znuny.{key}")
    keys = "resolved_state", "maintenance_queue", "marker_field", "end_field"
    found = await faults(office, **{key: f"No{n}" for n, key in enumerate(keys)})
    assert [detail.rpartition(".")[2] for detail in found.values()] == list(keys)
    for key in ("queue", "maintenance_queue"):
        assert "grant" in (await faults(office, **{key: "Private"}))["Znuny queue Private"]
    with pytest.raises(DependencyDown, match="is the web service imported"):
        await faults(office, url=f"{znuny.url}-other")
    with pytest.raises(DependencyDown, match="refuses the login"):
        await faults(office, password=f"not {PASSWORD}")

    assert await office.tickets() == []
    logged = await znuny.sql("SELECT content FROM gi_debugger_entry_content")
    assert logged and "znuny-test" not in str(logged)


async def test_a_server_that_takes_the_survey_s_create_gets_only_one(office, monkeypatch):
    call = Service.call

    async def lenient(self, operation, **data):
        return await call(self, operation, **data | {"Attachment": None})

    monkeypatch.setattr(Service, "call", lenient)
    [detail] = (await faults(office)).values()
    [(ticket, _)] = await office.tickets()
    assert f"opened ticket {ticket}" in detail


@pytest.mark.parametrize("key", ["queue", "marker_field", "password"])
async def test_a_refusal_inside_a_200_holds_and_is_not_unclear(office, start, site, key):
    right = await start()
    site.configure({f"pipelines.alarms.znuny.{key}": "Nope"})
    wrong = Bench(site)  # as a worker that started while all was well
    with pytest.raises((TransientError, DependencyDown), match="Znuny refuses") as refusal:
        await wrong.handle()
    assert not isinstance(refusal.value, UnclearOutcome)
    with pytest.raises(DependencyDown, match=r"correct pipelines\.alarms\.znuny"):
        await wrong.desk.check()
    await wrong.close()
    assert [await right.handle()] == [ticket for ticket, _ in await office.tickets()]


@pytest.mark.parametrize("comment", [False, True])
async def test_a_write_whose_reply_is_lost_is_found(bench, office, proxy, comment):
    work = await office.plan() if comment else None
    proxy.lose_reply(when=b"/TicketUpdate " if comment else b"/TicketCreate ")
    with pytest.raises(UnclearOutcome):
        await bench.handle()
    ticket = await bench.handle(attempt=2)
    assert ticket == (work or ticket)
    assert len(await office.notes(ticket)) == 1
    assert len(await office.tickets()) == (0 if comment else 1)


async def test_a_desk_that_stops_just_before_a_comment_causes_a_hold(bench, office, proxy):
    work, survivor = await office.plan(), bench.desk._survivor

    async def then_stop(ticket):
        bench.desk._survivor = survivor
        await bench.desk.close()
        proxy.refuse()
        return ticket

    bench.desk._survivor = then_stop
    with pytest.raises(DependencyDown):
        await bench.handle()
    proxy.heal()
    assert await bench.handle() == work
    assert len(await office.notes(work)) == 1


async def test_half_a_ticket_behind_a_500_is_found(bench, office, monkeypatch):
    monkeypatch.setattr(znuny_desk, "_article", lambda note: article("x" * 5000, note.text))
    with pytest.raises(UnclearOutcome, match="500"):
        await bench.handle()
    [(ticket, _)] = await office.tickets()
    assert not any("Body" in it for it in office.read(ticket).get("Article", []))
    assert await bench.handle(attempt=2) == ticket
    assert len(await office.tickets()) == 1


async def test_a_search_that_matches_every_ticket_finds_none(bench, office, start, monkeypatch):
    await office.plan()
    other = await bench.handle(body(8, services=[]))
    search = Service.search

    async def careless(self, limit, **conditions):
        return await search(self, limit, DynamicField_Unknown={"Equals": "x"})

    with monkeypatch.context() as patch:
        patch.setattr(Service, "search", careless)
        assert await bench.desk.find(bench.marker(7)) is None
        assert await bench.desk.find(bench.marker(8)) == other
    for reference in ("", "*", f"{other[:-1]}_", f"{other} "):
        assert await bench.desk.ticket_state(reference) is None

    wrong = await start({"znuny.start_field": "Nope"})
    with pytest.raises(TransientError, match="no dynamic field Nope"):
        await wrong.handle()
    assert len(await office.tickets()) == 1


async def test_a_long_marker_outlives_an_edited_title_and_the_archive(office, start, site, znuny):
    bench, id = await start(), 10**18
    await site.sql("INSERT INTO dashboard_alarm VALUES ($1)", id)
    ticket = await bench.handle(body(id))
    assert len(bench.marker(id)) > 30
    office.change(ticket, Title="Fibre cut", State="closed successful")
    flag = f"TicketID => {office.read(ticket)['TicketID']}, ArchiveFlag => 'y', UserID => 1"
    znuny.perl(f"the('Ticket')->TicketArchiveFlagSet({flag}) or die")
    assert await bench.desk.find(bench.marker(id)) == ticket


async def test_a_multiselect_field_can_list_the_services(office, start):
    bench = await start({"znuny.services_field": "Circuits"})
    work = await office.plan(services=[], Circuits=["a, b", "c"])
    assert await bench.handle(body(services=["A, B"])) == work


async def test_an_alarm_s_life_which_no_customer_sees(office, start):
    bench = await start(LIFE)
    seen = []
    for step in ("ACTIVE MAJOR", "ACTIVE CRITICAL", "CLEAR CRITICAL", "ACTIVE CRITICAL"):
        status, severity = step.split()
        for repeat in "ab":
            origin = f"{len(seen)}{repeat}"
            ticket = await bench.handle(body(status=status, severity=severity), origin)
        seen.append((office.read(ticket)["State"], office.read(ticket)["Priority"]))
    assert seen == [
        ("new", "4 high"),
        ("new", "5 very high"),
        ("closed successful", "5 very high"),
        ("open", "5 very high"),
    ]
    assert await headings(office, ticket) == ["Escalated", "Cleared", "Fired again"]
    assert {int(it["IsVisibleForCustomer"]) for it in office.read(ticket)["Article"]} == {0}


async def test_a_ticket_in_another_closed_state_is_never_reopened(office, start):
    bench = await start({"on_refire": "reopen"})
    ticket = await bench.handle()
    await bench.handle(body(status="CLEAR"), "b")
    office.change(ticket, State="closed unsuccessful")
    await bench.handle(body(), "c")
    assert office.read(ticket)["State"] == "closed unsuccessful"
    assert await headings(office, ticket) == ["Fired again"]


async def test_a_worker_gives_a_storm_one_ticket(office, start, site):
    await start(LIFE | {"source": "kafka", "group.by": ["equipment"]})
    await site.sql("INSERT INTO dashboard_alarm SELECT generate_series(101, 200)")
    worker, topic = await site.worker(), site.topics("alarms").input
    for done, status in ((100, "ACTIVE"), (200, "CLEAR")):
        for partition in (0, 1):
            alarms = [body(id, status=status) for id in range(101 + partition, 201, 2)]
            await site.produce(topic, alarms, partition=partition)
        await assert_all_done(site, worker, "alarms", done)

    [(ticket, _)] = await office.tickets()
    assert await ticket_ref(site, 101) == ticket
    assert await site.count(f"dashboard_alarm WHERE ticket_ref = '{ticket}'") == 100
    assert await headings(office, ticket) == ["Joined"] * 10 + ["Cleared"]
    assert office.read(ticket)["State"] == "closed successful"
    assert PASSWORD not in worker.log
