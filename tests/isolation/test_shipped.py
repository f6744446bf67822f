"""The shipped pipelines keep a key's order when asked to."""

from tests.alarms.support import body
from tests.releases.support import ask, counted, send, shipped_pipelines
from tests.support.waiting import until_equal
from tests.telegrams.support import arrival

REFUSE = """
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not now'; END $$;
    CREATE TRIGGER refuse BEFORE INSERT ON aviation.telegrams EXECUTE FUNCTION refuse();
    CREATE TRIGGER refuse BEFORE INSERT ON desk_tickets EXECUTE FUNCTION refuse();
    INSERT INTO dashboard_alarm VALUES (1);
"""


async def test_both_pipelines_park_behind_a_dead_letter_and_go_on_after_its_redrive(site):
    async with shipped_pipelines(site) as broker:
        for name in ("telegrams", "alarms"):
            site.configure(
                {f"pipelines.{name}.ordering": "strict", f"pipelines.{name}.retry.max_deliver": 1}
            )
        worker = await site.worker()
        await site.sql(REFUSE)
        await broker.send(arrival(), arrival())
        await send(site, "alarms", body(1), body(1, description="changed"))
        for name in ("telegrams", "alarms"):
            await counted(worker, name, dead=1, parked=1, done=0)
        listings = await ask(site, "waiting", "list")
        assert [(listing["blocked_keys"], listing["parked"]) for listing in listings] == [
            (1, 1)
        ] * 2

        await site.sql("DROP FUNCTION refuse CASCADE;")
        await site.cli("dlq", "redrive", "--all")
        await until_equal(lambda: worker.metric("streamapp_parked_bytes"), 0)
        assert [await site.count(table) for table in ("aviation.telegrams", "desk_tickets")] == [
            1,
            1,
        ]
        assert len(await broker.published()) == 1
        assert await worker.metric("streamapp_dead_letters_total") == 2
