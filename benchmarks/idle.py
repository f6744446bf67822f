"""What many pipelines cost an idle worker: ``python -m benchmarks.idle [--stack DIR]``.

Each pipeline has a table, and has had one good message and one dead letter. The figure is the
worker's own CPU time, so the machine need not be quiet.
"""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

import psutil

from streamapp.settings.model import KafkaSettings
from streamapp.stack import Stack
from tests.support.crowd import add_pipelines, connections
from tests.support.site import Site
from tests.support.waiting import until_equal

SETTLE_SECONDS = 35
"""Longer than a pool keeps an idle connection."""
TARGET_SHARE = 0.08
TARGET_CONNECTIONS = 10


async def idle(stack: Stack, directory: Path, options: argparse.Namespace) -> tuple[float, int]:
    """The share of a core, and the most connections to PostgreSQL."""
    async with Site(stack, directory) as site:
        site.configure({"kafka.partitions": options.partitions, "kafka.session_timeout": "10s"})
        names = add_pipelines(site, options.pipelines)
        worker = site.launch()
        await until_equal(lambda: worker.status("/readyz"), 200, timeout=300)
        for name in names:
            await site.produce(site.topics(name).input, [b"good", b"bad"])
        await until_equal(lambda: worker.metric("streamapp_dead_letters_open"), len(names))
        await asyncio.sleep(SETTLE_SECONDS)

        process, most = psutil.Process(worker.process.pid), 0
        began, used = time.monotonic(), sum(process.cpu_times()[:2])
        while time.monotonic() < began + options.seconds:
            most = max(most, await connections(site))
            await asyncio.sleep(1)
        share = (sum(process.cpu_times()[:2]) - used) / (time.monotonic() - began)
        await worker.stop()
        site.workers.clear()  # a site prints the logs of those that remain
        return share, most


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stack", type=Path, help="the directory of a running local stack")
    parser.add_argument("--pipelines", type=int, default=30)
    parser.add_argument("--partitions", type=int, default=KafkaSettings().partitions)
    parser.add_argument("--seconds", type=int, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="streamapp-") as directory:
        stack = Stack(options.stack or Path(directory, "stack"))
        try:
            stack.up()
            share, most = asyncio.run(idle(stack, Path(directory), options))
        finally:
            if not options.stack:
                stack.discard()
    print(
        f"{options.pipelines} idle pipelines: {share:.1%} of a core (target: {TARGET_SHARE:.0%}), "
        f"{most} PostgreSQL connections (target: {TARGET_CONNECTIONS})"
    )
    raise SystemExit(share > TARGET_SHARE or most > TARGET_CONNECTIONS)


if __name__ == "__main__":
    main()
