"""JetStream to row to confirmed JSON: each contestant drains the same backlog."""

import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.bench import markers
from benchmarks.bench.lab import Figures, Lab, Runs
from benchmarks.bench.process import Process
from benchmarks.bench.site import Site
from benchmarks.bench.streams import Stream
from benchmarks.bench.traffic import PARTITIONS, Traffic
from benchmarks.bench.verify import Failed
from tables.changelog import Checkpoint
from tables.store import LocalStore

BACKLOG = 80_000
SHORT_BACKLOG = 3_000
KEYS = 10_000_000
_CHECKPOINT = Checkpoint(0, b"bookmark")
_COMPACTING = "rocksdb.compaction-pending", "rocksdb.num-running-compactions"


def fed_by(lab: Lab, source: Stream, **options: object) -> Site:
    site = Site(lab, telegrams=(section := {"subject": source.name, **options}))
    section["consumer"] = site.name
    return site


async def drain(
    lab: Lab, site: Site, source: Stream, traffic: Traffic, process: Process
) -> Figures:
    """The clock starts at the first delivery, so that a bridge which runs ahead gains nothing."""
    await process.until("a delivery", partial(source.delivered, site.name), every=0.01)
    return await lab.race(process, site.output.count, len(traffic.distinct), len(traffic.bodies))


async def _run(
    lab: Lab, source: Stream, traffic: Traffic, start: Callable[[Site], Process]
) -> Figures:
    async with fed_by(lab, source) as site:
        figures = await drain(lab, site, source, traffic, start(site))
        await site.verify_telegrams(traffic.rows)
        return figures


async def against_peers(lab: Lab) -> Runs:
    traffic, few = Traffic(lab.size(BACKLOG)), Traffic(lab.size(SHORT_BACKLOG))
    async with (
        Stream.holding(lab.stack.nats_url, traffic.bodies) as source,
        Stream.holding(lab.stack.nats_url, few.bodies) as short,
    ):
        run = partial(_run, lab, source, traffic)
        return await lab.alternate(
            {
                "streamapp": partial(run, Site.worker),
                "FastStream, direct": partial(run, lambda it: it.peer("faststream_direct")),
                "FastStream, through Kafka": partial(run, lambda it: it.peer("faststream_kafka")),
                "bare loop": partial(run, lambda it: it.peer("bare_loop", own_environment=False)),
                "one at a time": partial(_run, lab, short, few, lambda it: it.peer("singly")),
            }
        )


async def with_a_large_table(lab: Lab) -> Runs:
    traffic, keys = Traffic(lab.size(BACKLOG)), lab.size(KEYS)
    stores = _fill_stores(lab.scratch / "stores", keys)

    async def full() -> Figures:
        async with fed_by(lab, source) as site:
            changelog = site.topics.changelog
            for partition in range(PARTITIONS):
                [store] = stores.glob(f"{partition}.*")
                home = site.directory / site.settings.worker.data_dir / "0"
                copy = home / f"{changelog}-{store.name}"
                shutil.copytree(store, copy, copy_function=_link_or_copy)
                await site.kafka.write(changelog, partition, [(_CHECKPOINT.key, b"", ())])
            figures = await drain(lab, site, source, traffic, worker := site.worker())
            if (held := await worker.metric("streamapp_table_keys")) < keys:
                raise Failed(f"the worker's table has only {held:,.0f} keys")
            await site.verify_telegrams(traffic.rows)
            return figures | {"keys": keys, "megabytes": worker.usage.memory_info().rss / 1e6}

    async with Stream.holding(lab.stack.nats_url, traffic.bodies) as source:
        empty = partial(_run, lab, source, traffic, Site.worker)
        return await lab.alternate({"full table": full, "empty table": empty})


def _fill_stores(directory: Path, keys: int) -> Path:
    """Written directly, but in the order and with the options that a worker would have."""
    stores = [LocalStore(directory / str(partition), None) for partition in range(PARTITIONS)]
    for partition, batch in markers.history(keys):
        stores[partition].write(batch, _CHECKPOINT)
    for store in stores:
        # No worker writes this fast, so none would inherit the compactions that are now owed.
        store._db.flush()
        while any(map(store._db.property_int_value, _COMPACTING)):
            time.sleep(0.1)
        store.close()
    return directory


def _link_or_copy(source: str, target: str) -> None:
    (os.link if source.endswith(".sst") else shutil.copy)(source, target)  # those never change
