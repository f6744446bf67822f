"""An alarm's life and a storm, through real workers."""

import os
import signal
from dataclasses import replace

import pytest

from tests.alarms.broker import dashboard_feed
from tests.alarms.noc import ACTIONS, GROUPED
from tests.alarms.support import BuiltinOffice, PlainDesk, body, ticket_ref
from tests.support.waiting import eventually, until_equal

ALARMS = 1000
STATUS = "SELECT status FROM desk_tickets"
HEADINGS = "SELECT split_part(subject, ':', 1), count(*) FROM desk_comments GROUP BY 1 ORDER BY 1"


class FatalDesk(PlainDesk):
    """Its worker is killed at the worst moment: the ticket exists, and nobody knows its number."""

    async def create(self, note):
        await super().create(note)
        os.kill(os.getpid(), signal.SIGKILL)

    async def ticket_state(self, ticket):
        subject = await self.describe(ticket)
        return replace(await super().ticket_state(ticket), marker=subject.split("[")[-1][:-1])


def configure(site, settings):
    settings = settings | {"dashboard.create": True}
    site.configure({f"pipelines.alarms.{key}": value for key, value in settings.items()})


async def test_a_storm_over_three_workers_with_a_kill_gives_one_ticket(site):
    site.configure({"kafka.partitions": 3})
    configure(site, ACTIONS | GROUPED | {"desk": f"{__name__}:FatalDesk", "installation": "test"})
    ids = range(1, ALARMS + 1)
    async with dashboard_feed(site) as publish:
        workers = [await site.worker(), site.launch(), site.launch()]
        for worker in workers:
            await worker.ready()
        await site.sql("INSERT INTO dashboard_alarm SELECT generate_series(1, $1)", ALARMS)

        await publish(*(body(id, severity="MAJOR") for id in ids))
        linked = "dashboard_alarm WHERE ticket_ref = '1'"
        await until_equal(lambda: site.count(linked), ALARMS, timeout=120)
        assert [worker.process.poll() for worker in workers].count(-signal.SIGKILL) == 1

        await publish(*(body(id, status="CLEARED") for id in ids))
        await until_equal(lambda: site.sql(HEADINGS), [("Cleared", 1), ("Joined", 11)], timeout=120)
    assert await site.sql(STATUS) == [("closed",)]
    assert await site.count("alarm_states WHERE firing") == 0
    assert await site.dead_letters("alarms") == []


@pytest.mark.long
async def test_switching_the_keys_on_acts_only_on_new_messages_even_after_a_rewind(site):
    configure(site, {})
    major, critical, clear = body(severity="MAJOR"), body(), body(status="CLEARED")
    async with dashboard_feed(site) as publish:
        worker = await site.worker()
        await site.sql("INSERT INTO dashboard_alarm VALUES (7)")
        for data in (major, critical, clear, critical):
            await publish(data)
        await until_equal(lambda: worker.metric("streamapp_messages_total", pipeline="alarms"), 4)
        await worker.stop()
        assert await site.sql("SELECT to_regclass('alarm_states')") == [(None,)]

        await site.sql("UPDATE dashboard_alarm SET ticket_ref = NULL")
        await site.rewind()
        configure(site, ACTIONS)
        await site.worker()
        ticket = await eventually(lambda: ticket_ref(site))
        for data in (clear, critical, clear):
            await publish(data)
        await until_equal(lambda: site.sql(HEADINGS), [("Cleared", 2), ("Fired again", 1)])
    assert await site.sql(STATUS) == [("closed",)]
    assert [id for id, _ in await BuiltinOffice(site).tickets()] == [ticket]
