"""The runbook of docs/how-to/recovery.md: both pipelines, Request Tracker and pg_dump."""

import asyncio
import json
import subprocess
from datetime import UTC, datetime

import asyncpg
import pytest

from streamapp.cluster.lag import read_lags
from streamapp.connections.kafka import Kafka
from streamapp.deadletters import Filter
from tests.alarms.broker import dashboard_feed
from tests.alarms.support import RtOffice, body
from tests.replay.support import dead_letters, repair, settled
from tests.support.waiting import eventually, until_equal
from tests.telegrams.support import NOW, Broker, arrival

PIPELINES = ("telegrams", "alarms")
WEATHER = f"METAR ZBAA {NOW:%d%H%M}Z 01002MPS CAVOK 12/08 Q1012 NOSIG=".encode()
TORN = arrival("TMQ0004").replace(b"-RKSI-ZBTJ1604", b"")

# A write for an id in `faults` fails, so its message is retried until the id is taken out.
FAULTS = """
    INSERT INTO dashboard_alarm SELECT generate_series(1, 6);
    CREATE TABLE faults AS SELECT unnest('{TMQ0002,TMQ0003,2,3}'::text[]) AS id;
    CREATE FUNCTION fault() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF to_jsonb(NEW) ->> TG_ARGV[0] IN (TABLE public.faults) THEN RAISE 'try later'; END IF;
        RETURN NEW;
    END $$;
    CREATE TRIGGER fault BEFORE INSERT ON aviation.telegrams
        FOR EACH ROW EXECUTE FUNCTION fault('message_id');
    CREATE TRIGGER fault BEFORE UPDATE ON dashboard_alarm FOR EACH ROW EXECUTE FUNCTION fault('id');
"""
END_FIRST_FAULTS = "DELETE FROM faults WHERE id IN ('TMQ0002', '2');"


class Backup:
    def __init__(self, site):
        self.site = site
        self.file = site.directory / "backup.dump"

    async def take(self):
        self.began = datetime.now(UTC).isoformat()
        await self._run("pg_dump", "--format=custom", "--file", self.file, self.site.postgres_url)

    async def restore(self):
        """Into a new database, which then takes the old one's name."""
        name, url = self.site.name, f"{self.site.postgres_url}_restored"
        server = await asyncpg.connect(self.site.stack.postgres_url)
        try:
            await server.execute(f"CREATE DATABASE {name}_restored")
            await self._run("pg_restore", "--exit-on-error", "--dbname", url, self.file)
            await server.execute(f"DROP DATABASE {name} WITH (FORCE)")
            await server.execute(f"ALTER DATABASE {name}_restored RENAME TO {name}")
        finally:
            await server.close()
        await self.site.sql(END_FIRST_FAULTS)

    async def _run(self, program, *arguments):
        [(directory,)] = await self.site.sql("SELECT setting FROM pg_config WHERE name = 'BINDIR'")
        await asyncio.to_thread(subprocess.run, [f"{directory}/{program}", *arguments], check=True)


@pytest.mark.xdist_group("rt")
@pytest.mark.timeout(480)  # it may include starting Request Tracker
@pytest.mark.long
async def test_a_restored_backup_is_made_whole_by_a_replay_and_by_an_offset_reset(site, rt):
    office, backup, published = RtOffice(site, rt), Backup(site), []
    maintenance = await office.plan(services=["LHCONE"])

    async def rows():
        return (
            await site.sql("SELECT to_json(t)::text FROM aviation.telegrams t ORDER BY uuid"),
            await site.sql("SELECT id, ticket_ref FROM dashboard_alarm ORDER BY id"),
        )

    async def outside():
        """A plain subscription hears even what JetStream would drop as a repeat."""
        await broker.client.flush()
        tickets = [maintenance, *(id for id, _ in await office.tickets())]
        return list(published), {id: await office.notes(id) for id in tickets}

    async def letters():
        async with dead_letters(site) as index:
            await index.refresh()
            entries = (await index.page(Filter(status=None))).entries
            return {it.id: (it.status, (await index.get(it.id)).history) for it in entries}

    async def hear(message):
        published.append(json.loads(message.data)["messageId"])

    async def on_both(*command):
        verb, *options = command
        return await asyncio.gather(*(site.cli(verb, name, *options) for name in PIPELINES))

    async def caught_up():
        """All is read, and only the two that still fail are on the retry topics."""
        found = await read_lags(Kafka(site.settings.kafka), PIPELINES)
        return all(it.lag == 0 and it.retries_waiting <= 1 for it in found)

    async with Broker(site) as broker, dashboard_feed(site) as publish:
        retry = {"backoff": ["2s"], "max_deliver": 1000}
        site.configure(
            {
                "pipelines.telegrams.subject": broker.input,
                "pipelines.telegrams.publish_subject": broker.output,
                "pipelines.telegrams.stream": site.name,
                "pipelines.telegrams.retry": retry,
                "pipelines.alarms.dashboard.create": True,
                "pipelines.alarms.retry": retry,
            }
        )
        worker = await site.worker()
        await broker.client.subscribe(broker.output, cb=hear)
        await site.sql(FAULTS)

        # Before the backup: one of each is done, one is being retried and two are dead letters.
        await broker.send(arrival("TMQ0001"), arrival("TMQ0002", "CES2"), TORN, b"noise")
        await publish(body(1), body(2), body(99), body(4).replace(b'Link down"', b"torn"))
        for name in PIPELINES:
            await settled(worker, name, done=1, dead=2)
            await eventually(
                lambda n=name: worker.metric(
                    "streamapp_messages_total", pipeline=n, outcome="retry"
                )
            )
        await letters()
        await backup.take()

        # After it: the retries succeed, more arrive, and dead letters are edited and discarded.
        await site.sql(END_FIRST_FAULTS)
        await broker.send(arrival("TMQ0003", "CES3"), WEATHER, b"(ARR-CCA1-RKSI-ZBTJ1604)")
        await broker.send(arrival("TMQ0005") + arrival("TMQ0006"), arrival("TMQ0005"))
        await broker.send(arrival("TMQ0001", "CSN9"), b"more noise")
        await publish(body(3), body(5), body(5), body(6, services=["LHCONE"]))
        await publish(body(7, phase="PENDING"))
        await settled(worker, "telegrams", dead=4)
        await repair(site, "redrive", "telegrams", "CSN9", force=True)
        await repair(site, "redrive", "telegrams", "TMQ0004", body=arrival("TMQ0004"))
        await repair(site, "discard", "telegrams", "more noise", reason="line noise")
        await repair(site, "redrive", "alarms", "torn", body=body(4))
        await repair(site, "discard", "alarms", '"id": 99', reason="a test alarm")
        await settled(worker, "telegrams", done=8, duplicate=1)
        await settled(worker, "alarms", done=5, duplicate=1, filtered=1)
        await eventually(lambda: "Scheduling retry 1 for alarm 3" in worker.log)

        whole, seen_outside, settled_letters = await rows(), await outside(), await letters()
        references = dict(whole[1])
        assert (len(whole[0]), len(published), len(seen_outside[1])) == (8, 8, 6)
        assert (references[3], references[6]) == (None, maintenance)
        statuses = sorted(status for status, _ in settled_letters.values())
        assert statuses == [*["discarded"] * 2, "open", *["resolved"] * 3]
        topic_entries = [await site.dead_letters(name) for name in PIPELINES]

        async def restore_backup():
            await backup.restore()
            telegrams, alarms = await rows()
            assert (len(telegrams), [id for id, ticket in alarms if ticket]) == (1, [1])

        async def nothing_else_has_changed():
            await eventually(caught_up)
            assert await rows() == whole
            assert await outside() == seen_outside
            assert await letters() == settled_letters
            assert [await site.dead_letters(name) for name in PIPELINES] == topic_entries

        # Pause, restore, replay, resume.
        await on_both("pause")
        await restore_backup()
        replays = await on_both("replay", "--from", backup.began, "--json")
        counts = [json.loads(it.stdout) for it in replays]
        assert [(it["restored"], it["from_before"]) for it in counts] == [(7, 1), (4, 1)]
        assert await rows() == whole
        await on_both("resume")
        await worker.ready()
        await nothing_else_has_changed()

        # Stop, restore, reset the offsets, start.
        await worker.stop()
        await asyncio.gather(restore_backup(), site.rewind())
        worker = await site.worker()
        await until_equal(rows, whole)
        await nothing_else_has_changed()

        # The two that waited all along are done now, once. Alarm 3 has had its ticket for long.
        await site.sql("DELETE FROM faults;")
        for name in PIPELINES:
            await settled(worker, name, done=1)
        assert await outside() == ([*seen_outside[0], "TMQ0003"], seen_outside[1])
        [third] = set(seen_outside[1]) - set(references.values())
        assert dict((await rows())[1]) == references | {3: third}

        weather, alarm = await asyncio.gather(
            site.cli("trace", f"ZBAA-{NOW:%Y%m%d%H%M}00"),
            site.cli("trace", 4, "--pipeline", "alarms"),
        )
        assert "in aviation.telegrams" in weather.stdout
        assert "by ana, with an edited body" in alarm.stdout
        assert f"ticket {references[4]}" in alarm.stdout
