"""From RabbitMQ to the ticket, through a real worker."""

import pytest

from tests.alarms.broker import dashboard_feed
from tests.alarms.support import BuiltinOffice, RtOffice, body, ticket_ref
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, until_equal

REFERENCES = "SELECT id, ticket_ref FROM dashboard_alarm ORDER BY id"

FAIL_TWICE = """
    CREATE SEQUENCE calls;
    CREATE FUNCTION fail_twice() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF NEW.subject LIKE '%flaky%' AND nextval('calls') <= 2 THEN RAISE 'try later'; END IF;
        RETURN NEW;
    END $$;
    CREATE TRIGGER flaky BEFORE INSERT ON desk_tickets FOR EACH ROW EXECUTE FUNCTION fail_twice();
"""


@pytest.fixture
async def publish(site):
    site.configure({"pipelines.alarms.dashboard.create": True})
    async with dashboard_feed(site) as publish:
        yield publish


async def counted(worker, pipeline, **expected):
    async def counts():
        name = "streamapp_messages_total"
        return {it: await worker.metric(name, pipeline=pipeline, outcome=it) for it in expected}

    await until_equal(counts, expected)


async def test_each_kind_of_alarm_ends_as_it_should_and_a_rewind_restores_it(site, publish):
    worker = await site.worker()
    office = BuiltinOffice(site)
    work = await office.plan(services=["LHCONE"])
    await site.sql(f"INSERT INTO dashboard_alarm SELECT generate_series(1, 4); {FAIL_TWICE}")

    await publish(
        body(1),
        body(1, description="changed"),
        body(2, services=["LHCONE"]),
        body(3, phase="PENDING"),
        body(3),
        body(4, description="flaky"),
        body(99),
        b'{"id": ',
    )
    await counted(worker, "alarms", done=4, duplicate=1, filtered=1, dead=2, retry=2)
    references = dict(await site.sql(REFERENCES))
    assert references[2] == work
    assert {id for id, _ in await office.tickets()} == {references[id] for id in (1, 3, 4)}
    letters = await site.dead_letters("alarms")
    assert {(it["error_type"], it["deliveries"]) for it in letters} == {
        ("TicketError", 1),
        ("PermanentError", 1),
    }
    for line in (
        f"INFO - Created ticket {references[1]} for alarm 1",
        f"INFO - Updated maintenance ticket {work} for alarm 2",
        "WARNING - Scheduling retry 1 for alarm 4 in 1.0s",
        "WARNING - Error processing alarm 4 (retry 1): ",
        "WARNING - Scheduling retry 2 for alarm 4 in 2.0s",
        "ERROR - TicketError for alarm 99",
    ):
        assert line in worker.log

    await worker.stop()
    await site.sql("UPDATE dashboard_alarm SET ticket_ref = NULL; DELETE FROM alarm_intents;")
    await site.rewind()
    await site.worker()
    await until_equal(lambda: site.sql(REFERENCES), list(references.items()))
    assert await site.count("desk_tickets") == 4
    assert await site.count("desk_comments") == 1
    assert await site.count("alarm_intents") == 0
    assert len(await site.dead_letters("alarms")) == 2


@pytest.mark.xdist_group("rt")
async def test_a_kill_after_the_create_and_a_dead_desk_cost_nothing(site, rt, publish):
    office = RtOffice(site, rt)
    with Proxy(rt.server.url) as proxy:
        site.configure(
            {
                "pipelines.alarms.rt.url": proxy.url,
                "pipelines.alarms.rt.timeout": "30s",
                "pipelines.bystander.module": "tests.alarms.bystander",
            }
        )
        worker = await site.worker()
        await site.sql("INSERT INTO dashboard_alarm VALUES (7)")
        proxy.lose_reply(when=b"POST /REST/2.0/ticket ", hang=True)
        await publish(body())
        await eventually(lambda: proxy.lost_replies)
        await worker.kill()
        assert await ticket_ref(site) is None

        proxy.refuse()
        worker = site.launch()
        await site.produce(site.topics("bystander").input, [b"1", b"2", b"3"])
        await until_equal(lambda: worker.status("/readyz"), 503)
        await counted(worker, "bystander", done=3)
        assert await ticket_ref(site) is None

        proxy.heal()
        ticket = await eventually(lambda: ticket_ref(site))
    assert [id for id, _ in await office.tickets()] == [ticket]
    assert "Scheduling retry" not in worker.log
    assert await site.dead_letters("alarms") == []
