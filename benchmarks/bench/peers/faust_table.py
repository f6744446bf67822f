"""A plain Faust table on RocksDB, restoring a changelog that has the given number of keys."""

import secrets
import sys
import time

import faust
import uvloop

from benchmarks.bench.peers import garbage, job

KEYS = int(sys.argv[1])

name = f"{job.NAME}-{secrets.token_hex(4)}"  # a new group and an empty store
app = faust.App(
    name,
    loop=uvloop.new_event_loop(),
    broker=f"kafka://{job.BROKERS}",
    store="rocksdb://",
    datadir=name,
    key_serializer="raw",
    value_serializer="raw",
    topic_partitions=job.PARTITIONS,
    topic_disable_leader=True,
    web_enabled=False,
    worker_redirect_stdouts=False,
)
marks: list[tuple[float, float]] = []
seen = 0
UNTIMED = 1000
"""Its first buffer is written before the first event is announced."""


async def on_event(event: object) -> None:
    global seen
    seen += 1
    if seen in (UNTIMED, KEYS):
        marks.append((time.monotonic(), time.process_time()))


changelog = app.topic(f"{job.NAME}.telegrams.changelog", key_type=bytes, value_type=bytes)
table = app.Table(
    "processed",
    changelog_topic=changelog,
    key_type=bytes,
    value_type=bytes,
    on_changelog_event=on_event,
    options={"driver": "rocksdict"},
)


@app.agent(app.topic(job.INPUT_TOPIC))
async def consume(stream):
    async for _ in stream:
        pass


@table.on_recover
async def report() -> None:
    (began, cpu_before), (ended, cpu) = marks
    held = sum(key != table.data.offset_key for db in table.data._dbs.values() for key in db.keys())  # noqa: SIM118
    print("RESTORED", KEYS - UNTIMED, ended - began, cpu - cpu_before, held, flush=True)


garbage.collect_as_the_worker_does()
faust.Worker(app, loop=app.loop, loglevel="warning").execute_from_commandline()
