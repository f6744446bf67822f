import time

import pytest

from agents.alarms import TicketError
from streamapp import TransientError
from tests.alarms.support import body, ticket_ref


async def test_a_missing_table_or_column_is_reported_with_sql_that_mends_it(start, site):
    bench = await start({"dashboard.create": False})
    for state in ("missing", "wrong"):
        [finding] = await bench.dashboard.survey()
        assert (finding.state, finding.create) == (state, None)
        await site.sql(finding.detail.partition("run: ")[2])
        await bench.dashboard.check()
        await site.sql("ALTER TABLE dashboard_alarm DROP ticket_ref")


async def test_any_names_and_types_serve(start, site):
    await site.sql("""
        CREATE SCHEMA "N o";
        CREATE TABLE "N o"."a""; --" ("Key" varchar(3), "order" integer);
        INSERT INTO "N o"."a""; --" VALUES ('a''7');
    """)
    names = {"table": 'N o.a"; --', "id_column": "Key", "ticket_column": "order"}
    bench = await start({"dashboard": names | {"url": site.postgres_url}})
    with pytest.raises(TicketError):
        await bench.handle(body("a'7-longer"))
    ticket = await bench.handle(body("a'7"))
    assert await site.sql('SELECT "order" FROM "N o"."a""; --"') == [(int(ticket),)]


async def test_an_unknown_alarm_is_a_ticket_error(start):
    bench = await start()
    for id in (9, "seven", 10**30):
        with pytest.raises(TicketError, match=f"alarm {id} is not in dashboard_alarm"):
            await bench.handle(body(id))


@pytest.mark.parametrize("attempts", [2, 3, 6, 100])
async def test_the_retries_fill_a_grace_period_longer_than_the_schedule(start, attempts):
    bench = await start({"dashboard.grace": "1h", "retry.max_deliver": attempts})
    waited = 0
    with pytest.raises(TicketError):
        for attempt in range(1, attempts + 1):
            try:
                await bench.handle(body(9), attempt=attempt, received=time.time() - waited)
            except TransientError as error:
                waited += error.retry_after
    assert waited == pytest.approx(3600, rel=0.05)


async def test_restore_fills_only_empty_references(start, site):
    bench = await start()
    await site.sql("UPDATE dashboard_alarm SET ticket_ref = CASE id WHEN 7 THEN ' ' ELSE '555' END")
    messages = [bench.message(body(id), result="41") for id in (7, 8, 9, 7, "seven")]
    assert await bench.plan.steps.restore(messages) == 1
    assert [await ticket_ref(site, id) for id in (7, 8)] == ["41", "555"]
    assert await site.count("desk_tickets") == 0


async def test_trace_describes_the_ticket(start):
    bench = await start()
    trace = bench.plan.steps.trace
    assert await trace(bench.message()) == "alarm 7 has no ticket_ref"
    assert await trace(bench.message(body(9))) == "alarm 9 is not in dashboard_alarm"
    ticket = await bench.handle()
    assert (await trace(bench.message())).startswith(f"opened ticket {ticket} (open: CRITICAL")
