"""Recovering a table from its changelog into an empty store."""

import shutil
import time

from benchmarks.bench import markers, verify
from benchmarks.bench.lab import Figures, Lab, Runs
from benchmarks.bench.site import Site
from benchmarks.bench.traffic import PARTITIONS
from tables.store import LocalStore

KEYS = 1_000_000
FAUST_SHARE = 10
"""Faust restores only one key in this many, since all would take it minutes."""


async def against_faust(lab: Lab) -> Runs:
    keys = lab.size(KEYS)
    history, sample = list(markers.history(keys)), list(markers.history(keys // FAUST_SHARE))

    async def streamapp() -> Figures:
        """From the assignment of partitions until the last is restored."""
        worker = ours.worker()
        await worker.logged("Handling telegrams, partitions")
        started, cpu = time.monotonic(), worker.cpu()
        await worker.logged(r"Recovered \d+ markers", times=PARTITIONS)
        figures = _figures(keys, time.monotonic() - started, worker.cpu() - cpu)
        worker.usage.terminate()
        await worker.logged("Stopped")
        ours.end_processes()
        home = ours.directory / ours.settings.worker.data_dir
        stores = [
            LocalStore(home / "0" / f"{ours.topics.changelog}-{n}", None) for n in range(PARTITIONS)
        ]
        for partition, batch in history:
            if stores[partition].get([key for key, _ in batch]) != [value for _, value in batch]:
                raise verify.Failed(f"the store of partition {partition} lacks markers")
        for store in stores:
            store.close()
        shutil.rmtree(home)
        return figures

    async def faust() -> Figures:
        """From its first changelog record to its last, so that no fixed cost is multiplied."""
        process = theirs.peer("faust_table", str(keys // FAUST_SHARE), own_environment=False)
        [(timed, seconds, cpu, held)] = await process.logged(r"RESTORED (\d+) (\S+) (\S+) (\d+)\n")
        theirs.end_processes()
        if int(held) != keys // FAUST_SHARE:
            raise verify.Failed(f"its table has {held} keys")
        return _figures(int(timed), float(seconds), float(cpu))

    def _figures(timed: int, seconds: float, cpu: float) -> Figures:
        rate = timed / seconds
        return {"rate": rate, "seconds": keys / rate, "cpu_us": cpu / timed * 1e6}

    async with Site(lab, telegrams={}) as ours, Site(lab, telegrams={}) as theirs:
        for site, batches in ((ours, history), (theirs, sample)):
            for partition, batch in batches:
                records = [(key, value, ()) for key, value in batch]
                await site.kafka.write(site.topics.changelog, partition, records)
        return await lab.alternate({"streamapp": streamapp, "Faust": faust})
