"""go-caatsm's design in Python: check, insert, publish and acknowledge, one message at a time."""

import contextlib
import time

import nats
import uvloop

from benchmarks.bench.peers import garbage, job

_EXISTS = "SELECT true FROM aviation.telegrams WHERE message_id = $1 AND date_time = $2 LIMIT 1"
# Our batch statement would only slow it down, so it gets a plain one.
_INSERT = """
INSERT INTO aviation.telegrams (
    uuid, message_id, date_time, priority_indicator, primary_address, secondary_addresses,
    originator, originator_date_time, category, content, body_data, received_at, parsed_at)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $12)
"""


async def handle(body: bytes, database, jetstream) -> None:
    for row in map(job.Row.of, job.read([(body, time.time())])):
        if await database.fetchval(_EXISTS, *row.pair):
            continue
        telegram = row.telegram
        await database.execute(
            _INSERT,
            row.uuid,
            *row.pair,
            telegram.priority_indicator,
            telegram.primary_address,
            telegram.secondary_addresses,
            telegram.originator,
            telegram.originator_date_time,
            telegram.category,
            telegram.content,
            telegram.body_data and str(telegram.body_data, "utf-8"),
            row.received_at,
        )
        for document, headers in job.documents([row]):
            await jetstream.publish(job.OUTPUT, document, headers=headers)


async def main() -> None:
    jetstream = (await nats.connect(job.SITE["nats"]["url"])).jetstream()
    source = await jetstream.pull_subscribe_bind(job.NAME, job.SOURCE)
    async with job.database.connection() as database:
        while True:
            with contextlib.suppress(nats.errors.TimeoutError):
                for message in await source.fetch(50, timeout=1):
                    await handle(message.data, database, jetstream)
                    await message.ack()


garbage.collect_as_the_worker_does()
uvloop.run(main())
