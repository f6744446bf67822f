"""Clears, escalations, refires and groups."""

import asyncio

import pytest

from agents.alarms.errors import TicketError, UnclearOutcome
from streamapp import TransientError
from tests.alarms.noc import ACTIONS, COMMENTS, GROUPED, NO_DASHBOARD, Noc
from tests.alarms.support import SERVERS, BuiltinOffice, RtOffice, failing, ticket_ref
from tests.alarms.znuny_office import ZnunyOffice

PLAIN = {"desk": "tests.alarms.support:PlainDesk", "installation": "test"}
FORGET = "TRUNCATE alarm_incidents, alarm_states, alarm_intents CASCADE;"

on_each_desk = pytest.mark.parametrize("office", ["builtin", *SERVERS], indirect=True)


@pytest.fixture
def office(request, site):
    if getattr(request, "param", None) == "rt":
        return RtOffice(site, request.getfixturevalue("rt"))
    if getattr(request, "param", None) == "znuny":
        return ZnunyOffice(site, request.getfixturevalue("znuny"))
    return BuiltinOffice(site)


@pytest.fixture
def noc_with(start, office):
    async def make(settings):
        return Noc(await start(settings), office)

    return make


@on_each_desk
async def test_the_ticket_follows_its_alarm(noc_with, office, site):
    noc = await noc_with(ACTIONS)
    priorities = noc.bench.desk.priorities
    ticket = await noc.fire()
    assert await noc.priority(ticket) == priorities["MAJOR"]

    for severity in ("MAJOR", "CRITICAL", "HIGH", "CRITICAL"):
        await noc.fire(severity=severity)
    assert await noc.priority(ticket) == priorities["CRITICAL"]

    for _ in range(2):
        assert await noc.clear() == ticket
    assert await noc.status(ticket) == "closed"

    assert await noc.fire() == ticket == await ticket_ref(site)
    assert await noc.status(ticket) == "open"
    for message in noc.history[:]:
        await noc.deliver(message)
    assert await noc.status(ticket) == "open"
    assert await noc.comments(ticket) == ["Cleared", "Escalated", "Fired again"]
    assert len(await office.tickets()) == 1


async def test_a_refire_at_a_higher_severity_reopens_and_raises(noc_with):
    noc = await noc_with(ACTIONS)
    ticket = await noc.fire()
    await noc.clear()
    await noc.fire(severity="CRITICAL")
    assert (await noc.status(ticket), await noc.priority(ticket)) == ("open", 4)


async def test_comment_changes_nothing_else(noc_with):
    noc = await noc_with(COMMENTS)
    ticket = await noc.fire()
    await noc.fire(severity="CRITICAL")
    await noc.clear()
    assert (await noc.status(ticket), await noc.priority(ticket)) == ("open", 0)
    await noc.fire(minute=5)
    assert await noc.comments(ticket) == ["Cleared", "Escalated", "Fired again"]


@pytest.mark.parametrize(
    ("key", "heading"),
    [("on_clear", "Cleared"), ("on_escalate", "Escalated"), ("on_refire", "Fired again")],
)
async def test_each_key_works_alone(noc_with, key, heading):
    noc = await noc_with({key: "comment"})
    ticket = await noc.fire()
    await noc.fire(severity="CRITICAL")
    await noc.clear()
    await noc.fire()
    assert await noc.comments(ticket) == [heading]


async def test_a_clear_without_a_ticket_does_nothing(noc_with, office, site):
    noc = await noc_with(ACTIONS)
    assert await noc.clear() is await noc.clear(99) is None
    assert await office.tickets() == []
    assert await ticket_ref(site) is None
    assert await noc.comments(await noc.fire(minute=1)) == []


async def test_an_unknown_severity_is_no_rise_and_none_rises_from_it(noc_with):
    noc = await noc_with(ACTIONS | {"rules.severity": []})
    known, unknown = await noc.fire(7), await noc.fire(8, "DIRE")
    await noc.fire(7, "DIRE")
    await noc.fire(8, "MINOR")
    assert await noc.comments(known) == await noc.comments(unknown) == []


async def test_a_late_message_undoes_no_newer_one(noc_with):
    noc = await noc_with(ACTIONS)
    ticket = await noc.fire()
    late_firing = noc.firing(severity="CRITICAL")
    await noc.clear()
    await noc.deliver(late_firing)
    assert await noc.status(ticket) == "closed"

    late_clear = noc.clearing()
    await noc.fire(minute=5)
    await noc.deliver(late_clear)
    await noc.clear(minute=0)  # received last, but about the earlier firing
    assert await noc.status(ticket) == "open"
    assert await noc.comments(ticket) == ["Cleared", "Fired again"]


async def test_a_firing_redriven_after_its_clear_gets_a_resolved_ticket(noc_with):
    noc = await noc_with(ACTIONS)
    dead = noc.firing()
    await noc.clear()
    ticket = await noc.deliver(dead)
    assert (await noc.status(ticket), await noc.comments(ticket)) == ("closed", ["Cleared"])


async def test_a_failed_change_is_made_by_the_retry_unless_it_is_out_of_date(noc_with):
    noc = await noc_with(ACTIONS)
    ticket, desk = await noc.fire(), noc.bench.desk

    async def failed_clear():
        desk.resolve = lambda _: failing(TransientError("busy"))()
        with pytest.raises(TransientError):
            await noc.deliver(clear := noc.clearing())
        del desk.resolve
        return clear

    await noc.deliver(await failed_clear())
    assert await noc.status(ticket) == "closed"
    await noc.fire()
    outdated = await failed_clear()
    await noc.fire()
    await noc.deliver(outdated)
    assert await noc.status(ticket) == "open"
    assert (await noc.comments(ticket)).count("Cleared") == 1


async def test_messages_from_before_a_key_was_on_cause_no_action(noc_with):
    before = await noc_with({})
    ticket = await before.fire()
    old = [(message.body, message.received) for message in (before.clearing(), before.firing())]

    noc = await noc_with(ACTIONS)
    for number, (data, received) in enumerate(old):
        await noc.bench.handle(data, f"old{number}", received=received)
        assert (await noc.status(ticket), await noc.comments(ticket)) == ("open", [])
    await noc.clear()
    assert (await noc.status(ticket), await noc.comments(ticket)) == ("closed", ["Cleared"])


async def test_a_comment_whose_reply_is_lost_is_only_searched_for(noc_with):
    noc = await noc_with(COMMENTS | PLAIN)
    ticket, desk, clear = await noc.fire(), noc.bench.desk, noc.clearing()
    desk.after, desk.blind = failing(TimeoutError()), True
    for _ in range(2):
        with pytest.raises(UnclearOutcome, match=f"a comment on ticket {ticket}"):
            await noc.deliver(clear)
    desk.blind = False
    await noc.deliver(clear)
    assert await noc.comments(ticket) == ["Cleared"]


@pytest.mark.parametrize("settings", [{}, GROUPED | NO_DASHBOARD], ids=["dashboard", "grouped"])
@pytest.mark.parametrize("step", ["handler", "restore"])
async def test_a_restored_database_repeats_nothing(noc_with, office, site, settings, step):
    noc = await noc_with(COMMENTS | PLAIN | settings)
    ticket = await noc.fire()
    await noc.fire(8)
    await noc.fire(severity="CRITICAL")
    await noc.clear()
    await noc.clear(8)
    tickets, notes = await office.tickets(), await office.notes(ticket)

    await site.sql(FORGET if settings else f"UPDATE dashboard_alarm SET ticket_ref = NULL;{FORGET}")
    if step == "restore":
        assert await noc.bench.plan.steps.restore(noc.history) == len(noc.history)
    for message in noc.history[:]:
        await noc.deliver(message)
    assert (await office.tickets(), await office.notes(ticket)) == (tickets, notes)
    assert await noc.fire() == ticket
    assert (await noc.comments(ticket)).count("Fired again") == 1


async def test_what_a_restored_database_forgot_doing_is_not_taken_for_a_persons(noc_with, site):
    noc = await noc_with(ACTIONS)
    ticket = await noc.fire()
    await site.sql("CREATE TABLE i AS TABLE alarm_incidents; CREATE TABLE s AS TABLE alarm_states;")
    await noc.fire(severity="HIGH")
    await noc.clear()
    await site.sql(
        f"{FORGET} INSERT INTO alarm_incidents TABLE i; INSERT INTO alarm_states TABLE s;"
    )

    await noc.bench.plan.steps.restore(noc.history)
    await noc.fire(severity="CRITICAL")
    assert (await noc.status(ticket), await noc.priority(ticket)) == ("open", 4)


@pytest.mark.parametrize("step", [0, 1], ids=["one init_time", "a new one each time"])
async def test_an_alarm_that_flaps_100_times_gets_six_comments(noc_with, step):
    noc = await noc_with(ACTIONS)
    for flap in range(100):
        ticket = await noc.fire(minute=flap * step)
        await noc.clear(minute=flap * step)
    assert await noc.comments(ticket) == [*3 * ["Cleared"], *2 * ["Fired again"], "Flapping"]
    assert await noc.status(ticket) == "open"

    noc.wait(hours=25)
    await noc.fire(minute=1500)
    await noc.clear(minute=1500)
    assert await noc.status(ticket) == "closed"


@on_each_desk
async def test_a_persons_close_and_priority_stand(noc_with, office):
    noc = await noc_with(ACTIONS)
    ticket = await noc.fire()
    await noc.bench.desk.prioritise(ticket, 1)
    await noc.fire(severity="CRITICAL")
    await office.close(ticket)
    await noc.clear()
    await noc.fire()
    assert (await noc.status(ticket), await noc.priority(ticket)) == ("closed", 1)
    assert await noc.comments(ticket) == ["Cleared", "Escalated", "Fired again"]


async def test_a_ticket_that_a_person_reopened_stays_open(noc_with):
    noc = await noc_with(ACTIONS)
    ticket = await noc.fire()
    await noc.clear()
    await noc.bench.desk.reopen(ticket)
    await noc.fire()
    await noc.clear()
    assert await noc.status(ticket) == "open"


async def test_where_only_people_close_tickets_their_second_close_stands(noc_with, office):
    noc = await noc_with({"on_refire": "reopen"})
    ticket = await noc.fire()
    for expected in ("open", "closed"):
        await noc.clear()
        await office.close(ticket)
        await noc.fire()
        assert await noc.status(ticket) == expected


@pytest.mark.parametrize("office", SERVERS, indirect=True)
async def test_a_merged_ticket_only_gets_comments(noc_with, office):
    noc = await noc_with(ACTIONS)
    absorbed, survivor = await noc.fire(7), await noc.fire(8)
    await office.merge(absorbed, survivor)
    priority = await noc.priority(survivor)
    await noc.fire(severity="CRITICAL")
    await noc.clear()
    assert (await noc.status(survivor), await noc.priority(survivor)) == ("open", priority)
    assert await noc.comments(survivor) == ["Cleared", "Escalated"]


@on_each_desk
async def test_a_maintenance_ticket_only_gets_comments(noc_with, office):
    noc = await noc_with(ACTIONS)
    work = await office.plan()
    priority = await noc.priority(work)
    assert await noc.fire() == work
    await noc.fire(severity="CRITICAL")
    await noc.clear()
    assert (await noc.status(work), await noc.priority(work)) == ("open", priority)
    assert {"Cleared", "Escalated"} <= set(await noc.comments(work))
    assert (await noc.trace(noc.history[0])).startswith(f"joined ticket {work} ")


async def test_without_a_dashboard_a_much_later_firing_has_its_own_ticket(noc_with, site):
    noc = await noc_with(ACTIONS | NO_DASHBOARD | {"reopen_within": "2h"})
    first = await noc.fire("a")
    await noc.clear("a", clear_time="2026-04-02T10:20:30")
    assert await noc.fire("a", minute=120) == first
    await noc.clear("a", minute=120, clear_time="2026-04-02T12:20:30")

    second = await noc.fire("a", minute=250)
    assert (await noc.status(first), await noc.status(second)) == ("closed", "open")
    assert await noc.clear("a", minute=250) == second
    assert await noc.status(second) == "closed"
    assert await site.sql("SELECT to_regclass('dashboard_alarm')") == [(None,)]


async def test_a_late_firing_of_an_earlier_occurrence_opens_nothing(noc_with, office):
    noc = await noc_with(ACTIONS | NO_DASHBOARD)
    await noc.fire()
    late = noc.firing()
    await noc.clear(clear_time="2026-04-02T10:20:30")
    second = await noc.fire(minute=3000)
    await noc.deliver(late)
    assert len(await office.tickets()) == 2
    assert await noc.comments(second) == []


async def test_a_group_shares_its_fields_and_its_window(noc_with):
    noc = await noc_with(GROUPED | NO_DASHBOARD)
    first = await noc.fire(1)
    assert await noc.fire(2, minute=10, equipment=["RT1.AMS"]) == first
    assert await noc.fire(3, minute=-10) == first
    others = [
        await noc.fire(4, minute=11),
        await noc.fire(5, equipment=["rt2.ams"]),
        await noc.fire(6, equipment=[]),
        await noc.fire(7, equipment=[]),
    ]
    assert len({first, *others}) == 5
    assert await noc.comments(first) == ["Joined", "Joined"]
    opener, joiner = [await noc.trace(message) for message in noc.history[:2]]
    assert opener.startswith(f"opened ticket {first}, which has 3 alarms (open: MAJOR alarm 1")
    assert joiner.startswith(f"joined ticket {first}, which has 3 alarms")


async def test_a_group_is_resolved_only_while_all_its_alarms_are_clear(noc_with):
    noc = await noc_with(GROUPED | NO_DASHBOARD | {"on_clear": "resolve"})
    ticket = await noc.fire(1)
    await noc.fire(2)
    await noc.clear(1)
    assert await noc.status(ticket) == "open"
    await noc.clear(2)
    assert await noc.status(ticket) == "closed"
    assert await noc.fire(3) == ticket
    assert await noc.status(ticket) == "open"


async def test_a_template_that_fails_for_one_alarm_costs_its_group_nothing(noc_with):
    noc = await noc_with(GROUPED | NO_DASHBOARD | {"templates.joined": "{{ 1 / message.n }}"})
    ticket = await noc.fire(0)
    calls = (noc.fire(id, n=id - 4) for id in range(1, 9))
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert isinstance(results.pop(3), TicketError)
    assert results == 7 * [ticket]
    assert await noc.comments(ticket) == 7 * ["Joined"]


@on_each_desk
async def test_three_workers_give_a_storm_one_ticket(noc_with, office, site):
    nocs = [await noc_with(ACTIONS | GROUPED) for _ in range(3)]
    await site.sql("INSERT INTO dashboard_alarm SELECT generate_series(100, 114)")

    async def each(step):
        calls = (step(nocs[id % 3], id) for id in range(100, 115))
        results = await asyncio.gather(*calls)
        return set(results)

    [ticket] = await each(Noc.fire)
    assert await site.count(f"dashboard_alarm WHERE ticket_ref = '{ticket}'") == 15
    await each(Noc.clear)
    assert await nocs[0].status(ticket) == "closed"
    assert await nocs[0].comments(ticket) == ["Cleared", *9 * ["Joined"]]
    assert len(await office.tickets()) == 1
