"""A real worker, on a database that is up but refuses or stalls. One failure would be fatal."""

import asyncpg
import pytest

from agents.telegrams.samples import telegram
from tests.alarms.support import body
from tests.postgres.support import holding, wraparound
from tests.security.servers import documented
from tests.security.support import findings
from tests.support.outages import assert_all_done, assert_held
from tests.support.waiting import eventually
from tests.telegrams.support import NOW, Broker

UNFORGIVING = {"source": "kafka", "timeout": "2s", "retry": {"max_deliver": 1}}


@pytest.fixture
async def shipped(site):
    async with Broker(site) as broker:
        site.configure(
            {
                "pipelines.telegrams": UNFORGIVING | {"publish_subject": broker.output},
                "pipelines.telegrams.publish_stream": site.name,
                "pipelines.alarms": UNFORGIVING | {"dashboard": {"create": True}},
            }
        )
        yield


async def send(site, numbers):
    await site.produce(site.topics("telegrams").input, [telegram(n, when=NOW) for n in numbers])
    await site.produce(site.topics("alarms").input, [body(n) for n in numbers])


async def test_locked_tables_and_revoked_rights_hold_both_pipelines(site, role, shipped):
    await findings(site.settings, create=True)
    grants = documented("PostgreSQL grants").replace("TO streamapp", f"TO {site.name}")
    await site.sql(f"{grants}; INSERT INTO dashboard_alarm SELECT generate_series(0, 99);")
    site.configure({"postgres.url": role})
    worker = await site.worker()

    async def all_done(count):
        for pipeline in ("telegrams", "alarms"):
            await assert_all_done(site, worker, pipeline, count)
        assert await site.count("aviation.telegrams") == await site.count("desk_tickets") == count
        assert await site.count("dashboard_alarm WHERE ticket_ref IS NOT NULL") == count

    async with holding(site.postgres_url, "LOCK aviation.telegrams, dashboard_alarm IN SHARE MODE"):
        await send(site, range(20))
        await assert_held(worker, "telegrams is on hold: postgres: ")
        await assert_held(worker, "alarms is on hold: dashboard: ")
    await all_done(20)

    tables = "aviation.telegrams, alarm_intents, desk_tickets"
    await site.sql(f"REVOKE INSERT ON {tables} FROM {site.name};")
    await send(site, range(20, 40))
    await assert_held(worker, "on hold: postgres: permission denied for table telegrams")
    await assert_held(worker, "on hold: postgres: permission denied for table alarm_intents")
    await site.sql(f"GRANT INSERT ON alarm_intents TO {site.name};")
    await assert_held(worker, "on hold: desk: permission denied for table desk_tickets")
    await site.sql(f"{grants};")
    await all_done(40)


async def test_a_new_worker_blames_no_alarm_for_a_table_that_it_has_yet_to_write(
    site, role, shipped
):
    await findings(site.settings, create=True)
    grants = documented("PostgreSQL grants").replace("TO streamapp", f"TO {site.name}")
    await site.sql(f"{grants}; INSERT INTO dashboard_alarm VALUES (0, 'by hand'), (1, NULL);")
    site.configure({"postgres.url": role})
    worker = await site.worker()
    await site.produce(site.topics("alarms").input, [body(0)])
    await assert_all_done(site, worker, "alarms", 1)  # a success that has written nothing

    async with holding(site.postgres_url, "LOCK dashboard_alarm IN SHARE MODE"):
        await site.produce(site.topics("alarms").input, [body(1)])
        await assert_held(worker, "alarms is on hold: dashboard: ")
    await assert_all_done(site, worker, "alarms", 2)


async def test_wraparound_holds_a_worker_but_one_locked_row_does_not(site, own_stack):
    own_stack.up(["postgres"])
    url = own_stack.postgres_url
    site.configure({"pipelines.jobs": UNFORGIVING | {"module": "tests.support.pipelines"}})
    site.configure({"postgres.url": url})
    worker = await site.worker()
    connection = await asyncpg.connect(url)
    async with wraparound(url):
        with pytest.raises(asyncpg.ProgramLimitExceededError):
            await connection.execute("INSERT INTO effects VALUES ('x')")
        await site.produce(site.topics("jobs").input, [b'{"id": %d}' % n for n in range(50)])
        await assert_held(worker, "wraparound")
    await assert_all_done(site, worker, "jobs", 50)
    assert await connection.fetchval("SELECT count(*) FROM effects") == 50

    await connection.execute("CREATE UNIQUE INDEX ON effects (id)")
    await connection.close()
    async with holding(url, "INSERT INTO effects VALUES ('taken')"):
        await site.produce(site.topics("jobs").input, [b'{"id": "taken"}'])
        [letter] = await eventually(lambda: site.dead_letters("jobs"))
    assert letter["kind"] == "exhausted"
