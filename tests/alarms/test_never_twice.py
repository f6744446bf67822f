"""Each way in which a second ticket could arise, on a desk that would gladly make one."""

import asyncio
from types import SimpleNamespace

import pytest

from agents.alarms import Note, NotWritten, TicketError, writing
from agents.alarms.errors import UnclearOutcome
from streamapp import DependencyDown, TransientError
from streamapp.testing import Harness
from tests.alarms.support import BuiltinOffice, Gate, body, failing, ticket_ref
from tests.support.proxy import Proxy

LOST = failing(TimeoutError())


@pytest.fixture
def office(site):
    return BuiltinOffice(site)


@pytest.fixture
async def bench(start, site):
    return await start({"desk": "tests.alarms.support:PlainDesk", "installation": site.name})


async def unclear(bench, data=None, **details):
    with pytest.raises(UnclearOutcome) as raised:
        await bench.handle(data, **details)
    return str(raised.value)


async def held_at(point, bench, **details):
    gate = Gate()
    setattr(bench.desk, point, gate)
    task = asyncio.create_task(bench.handle(**details))
    await gate.reached.wait()
    return task, gate


@pytest.mark.parametrize("comment", [False, True])
async def test_a_write_whose_reply_is_lost_is_only_searched_for(bench, office, site, comment):
    work = await office.plan() if comment else None
    bench.desk.after, bench.desk.blind = LOST, True
    await unclear(bench)
    text = await unclear(bench, attempt=2)
    assert bench.marker() in text
    assert ("a comment on ticket" in text) == comment
    await unclear(bench, body(init_time="2026-04-02T10:16:00"), origin="b")

    bench.desk.blind = False
    ticket = await bench.handle(attempt=3)
    assert ticket == await ticket_ref(site) == (work or ticket)
    assert len(await office.notes(ticket)) == 1
    assert len(await office.tickets()) == (0 if comment else 1)


@pytest.mark.parametrize(("point", "tickets"), [("before", 0), ("after", 1)])
async def test_a_cancelled_write_is_not_repeated(bench, office, point, tickets):
    bench.desk.blind = True
    task, _ = await held_at(point, bench)
    task.cancel()
    await asyncio.wait([task])
    await unclear(bench)
    assert len(await office.tickets()) == tickets


async def test_a_write_that_certainly_failed_is_repeated_by_any_worker(bench, start, office):
    bench.desk.before = failing(NotWritten(DependencyDown("desk", "refused")))
    with pytest.raises(DependencyDown):
        await bench.handle()
    await (await start()).handle()
    assert len(await office.tickets()) == 1


async def test_a_redrive_permits_one_write_however_it_and_its_siblings_are_read(bench, office):
    bench.desk.after, bench.desk.blind = LOST, True
    await unclear(bench)
    await unclear(bench, origin="b")
    bench.desk.after = LOST
    await unclear(bench, redrive=1)
    assert len(await office.tickets()) == 2

    for origin, redrive in [("a", 0), ("b", 0), ("a", 1), ("b", 1), ("c", 5)] * 2:
        await unclear(bench, origin=origin, redrive=redrive)
    assert len(await office.tickets()) == 2

    await bench.handle(redrive=2)
    await bench.handle(origin="b", redrive=2)
    assert len(await office.tickets()) == 3


async def test_a_redrive_searches_first(bench, office):
    bench.desk.after = LOST
    await unclear(bench)
    ticket = await bench.handle(redrive=1)
    assert [id for id, _ in await office.tickets()] == [ticket]


async def test_a_redrive_that_is_refused_keeps_its_permit(bench, office):
    bench.desk.before = LOST
    await unclear(bench)
    bench.desk.before = failing(NotWritten(TransientError("429")))
    with pytest.raises(TransientError, match="429"):
        await bench.handle(redrive=1)
    await bench.handle(redrive=1, attempt=2)
    assert len(await office.tickets()) == 1


async def test_a_failing_search_does_not_hide_that_the_outcome_is_unclear(bench):
    bench.desk.before = LOST
    await unclear(bench)
    bench.desk.searched = failing(TransientError("answered 500"))
    assert "answered 500" in await unclear(bench)
    bench.desk.searched = failing(DependencyDown("desk", "refused"))
    with pytest.raises(DependencyDown):
        await bench.handle()


async def test_a_burst_on_two_workers_makes_one_ticket(bench, start, office):
    benches = [bench, await start()]
    calls = [benches[n % 2].handle(origin=str(n)) for n in range(12)]
    results = await asyncio.gather(*calls, return_exceptions=True)
    [(ticket, _)] = await office.tickets()
    assert all(it == ticket or isinstance(it, TransientError) for it in results)


async def test_a_worker_frozen_after_its_search_loses_the_claim(bench, start, office):
    frozen, gate = await held_at("searched", bench)
    successor = await start()
    successor.desk.after = LOST
    await unclear(successor)
    gate.open.set()
    with pytest.raises(TransientError, match="another worker"):
        await frozen
    assert len(await office.tickets()) == 1


async def test_a_worker_frozen_after_its_claim_does_not_send(bench, office, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(writing, "time", SimpleNamespace(time=iter([0, 60]).__next__))
        with pytest.raises(TransientError, match="stalled"):
            await bench.handle()
    assert await office.tickets() == []
    await bench.handle()


async def test_a_write_that_lands_after_its_redrive_is_reported(bench, start, site, caplog):
    frozen, gate = await held_at("before", bench)
    successor = await start()
    await unclear(successor)
    ticket = await successor.handle(redrive=1)
    gate.open.set()
    assert await frozen == ticket == await ticket_ref(site)
    assert "merge them" in caplog.text


async def test_a_claim_whose_reply_is_lost_is_known_to_be_unsent(bench, start, office, site):
    with Proxy(site.postgres_url) as proxy:
        site.configure({"postgres.url": proxy.url})
        bench = await start()

        async def cut_off_at_the_commit():
            # The claim is committed unheard, and the release cannot connect.
            proxy.lose_reply(when=bench.marker().encode())
            proxy.refuse(cut=False)

        bench.desk.searched = cut_off_at_the_commit
        with pytest.raises(DependencyDown):
            await bench.handle()
        assert await site.sql("SELECT state FROM alarm_intents") == [("sending",)]
        proxy.heal()
        await bench.handle()
    assert len(await office.tickets()) == 1


@pytest.mark.parametrize(("point", "tickets"), [("searched", 0), ("after", 1)])
async def test_an_operators_ticket_is_never_overwritten(bench, office, site, point, tickets):
    task, gate = await held_at(point, bench)
    await site.sql("UPDATE dashboard_alarm SET ticket_ref = '555'")
    gate.open.set()
    assert await task == await ticket_ref(site) == "555"
    assert len(await office.tickets()) == tickets


async def test_an_alarm_deleted_during_the_search_gets_no_ticket(bench, office, site):
    task, gate = await held_at("searched", bench)
    await site.sql("DELETE FROM dashboard_alarm")
    gate.open.set()
    with pytest.raises(TicketError):
        await task
    assert await office.tickets() == []


async def test_a_cleared_reference_gets_the_same_ticket_back(bench, office, site):
    ticket = await bench.handle()
    await site.sql("UPDATE dashboard_alarm SET ticket_ref = ''")
    bench.desk.blind = True
    assert await bench.handle(body("007", init_time="2026-05-01T00:00:00")) == ticket
    assert len(await office.tickets()) == 1


async def test_the_builtin_desk_needs_no_person_after_an_unclear_write(start, office, site):
    bench = await start()
    note = Note(bench.marker(8), "subject", "text")
    work = await office.plan(services=["other"])
    writes = [bench.desk.create(note), bench.desk.comment(work, note), bench.desk.create(note)]
    assert len(set(await asyncio.gather(*writes))) == 1

    await bench.intents.claim((await bench.intents.read("7")).successor(None))
    assert await bench.handle() == await ticket_ref(site)


async def test_an_outcome_that_stays_unclear_becomes_a_dead_letter_to_redrive(bench, office):
    harness = Harness(bench.plan.pipeline)
    bench.desk.before = LOST
    assert await harness.send(body()) == ["retry"] * 5 + ["dead"]
    assert harness.delays == [1, 2, 4, 8, 16]
    [letter] = harness.dead_letters
    assert letter.error_type == "UnclearOutcome"
    assert bench.marker() in letter.error
    assert letter.error.endswith("permits one more write")
    assert await office.tickets() == []

    assert await harness.redrive(letter) == ["done"]
    await harness.replay()
    assert len(await office.tickets()) == 1
