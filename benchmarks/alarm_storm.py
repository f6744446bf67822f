"""How soon a storm of alarms clears: ``python -m benchmarks.alarm_storm [--stack DIR]``.

The alarms go through RabbitMQ, Kafka and one worker with default settings, to a desk that takes
100 ms more than the built-in one for each call. The time runs from the first publish to the last
ticket_ref. There are two storms: in one each alarm gets a ticket or comment of its own, and in the
other they are grouped by their router.
"""

import argparse
import asyncio
import tempfile
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import asyncpg

from agents.alarms import Maintenance, Note
from agents.alarms.desks.builtin import BuiltinDesk
from streamapp.settings.model import KafkaSettings
from streamapp.stack import Stack
from tests.alarms.broker import dashboard_feed
from tests.alarms.support import BuiltinOffice, body
from tests.support.site import Site
from tests.support.waiting import until_equal

ALARMS = 1000
LATENCY = 0.1
TARGET = 30.0
TARGET_SPEEDUP = 5.0

_LINKED = "SELECT count(*) FROM dashboard_alarm WHERE ticket_ref IS NOT NULL"
_LINKED_RIGHTLY = """
    dashboard_alarm AS alarm JOIN (
        SELECT id AS ticket, subject FROM desk_tickets
        UNION ALL SELECT ticket_id, subject FROM desk_comments
    ) AS note ON ticket_ref = ticket::text AND subject LIKE '% alarm ' || alarm.id || ':%'
"""


class SlowDesk(BuiltinDesk):
    idempotent = False

    async def find(self, marker: str) -> str | None:
        await asyncio.sleep(LATENCY)
        return await super().find(marker)

    async def maintenance(self, start: datetime, end: datetime) -> list[Maintenance]:
        await asyncio.sleep(LATENCY)
        return await super().maintenance(start, end)

    async def create(self, note: Note) -> str:
        await asyncio.sleep(LATENCY)
        return await super().create(note)

    async def comment(self, ticket: str, note: Note) -> str:
        await asyncio.sleep(LATENCY)
        return await super().comment(ticket, note)


async def storm(stack: Stack, directory: Path, alarms: int, *, grouped: bool) -> float:
    in_maintenance = 0 if grouped else alarms // 10
    async with Site(stack, directory) as site, dashboard_feed(site) as publish:
        site.configure(
            {
                "kafka.partitions": KafkaSettings().partitions,
                "kafka.session_timeout": KafkaSettings().session_timeout,
                "pipelines.alarms.desk": "benchmarks.alarm_storm:SlowDesk",
                "pipelines.alarms.installation": "benchmark",
                "pipelines.alarms.dashboard.create": True,
                "pipelines.alarms.group.by": ["equipment"] if grouped else [],
            }
        )
        worker = await site.worker()
        await site.sql("INSERT INTO dashboard_alarm SELECT generate_series(1, $1)", alarms)
        await BuiltinOffice(site).plan(services=["planned"])
        bodies = [
            body(id, services=["planned" if id <= in_maintenance else "other"])
            for id in range(1, alarms + 1)
        ]

        watcher = await asyncpg.connect(site.postgres_url)
        started = time.monotonic()
        await publish(*bodies)
        await until_equal(lambda: watcher.fetchval(_LINKED), alarms, timeout=180)
        seconds = time.monotonic() - started
        await watcher.close()

        tickets = await site.sql("SELECT id::text FROM desk_tickets WHERE starts IS NULL")
        if grouped:
            assert await site.sql("SELECT DISTINCT ticket_ref FROM dashboard_alarm") == tickets
            assert len(tickets) == 1
        else:
            assert await site.count(_LINKED_RIGHTLY) == alarms
            assert len(tickets) == alarms - in_maintenance
            assert await site.count("desk_comments") == in_maintenance
        assert await site.dead_letters("alarms") == []
        await worker.stop()
        site.workers.clear()  # a site prints the logs of those that remain
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stack", type=Path, help="the directory of a running local stack")
    parser.add_argument("--alarms", type=int, default=ALARMS, help="how many in each storm")
    arguments = parser.parse_args()
    running, alarms = arguments.stack, arguments.alarms
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="streamapp-")))
        stack = Stack(running or directory / "stack")
        if not running:
            cleanup.callback(stack.down)
        stack.up()
        separate = asyncio.run(storm(stack, directory, alarms, grouped=False))
        grouped = asyncio.run(storm(stack, directory, alarms, grouped=True))
    speedup = separate / grouped
    print(f"{alarms:,} separate alarms cleared in {separate:.1f} s")
    print(f"{alarms:,} grouped alarms cleared in {grouped:.1f} s, {speedup:.1f} times as fast")
    if alarms == ALARMS and (separate >= TARGET or speedup < TARGET_SPEEDUP):
        raise SystemExit(
            f"The targets are under {TARGET:g} s, and {TARGET_SPEEDUP:g} times as fast"
        )


if __name__ == "__main__":
    main()
