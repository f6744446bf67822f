"""A large dead-letter backlog: ``python -m benchmarks.dead_letters [--stack DIR]``.

Fills a topic, builds its index, and times the questions that the console asks: the slowest of
three tries each. Then `streamapp dlq redrive` sends one group back, and a worker handles it.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil

from streamapp.deadletters import Counts, Filter
from streamapp.records import DeadLetter, Failure
from streamapp.stack import Stack
from tests.deadletters.support import Rig, letter
from tests.support.site import Site
from tests.support.waiting import until_equal

QUESTION_TARGET = 2.0
RATE_TARGET = 2000
SPAN = timedelta(hours=20)

CAUSES = (
    "the customer c-{number:x}0 has no address",
    "cannot read the message: KeyError: the field 'total' is missing",
    "POST /orders/{number} answered 422 Unprocessable Entity",
)


class Backlog:
    """Entries of about 1 KB. The first cause has ``redrives`` of them, spread evenly."""

    def __init__(self, entries: int, redrives: int) -> None:
        self.entries = entries
        self.start = datetime.now(UTC) - SPAN
        step = entries // redrives
        self.redriven = range(0, redrives * step, step)
        self.sizes = Counter(map(self.cause, range(entries)))

    def cause(self, number: int) -> int:
        return 0 if number in self.redriven else 1 + number % 2

    def at(self, number: int) -> datetime:
        return self.start + SPAN * number / self.entries

    def letter(self, number: int) -> DeadLetter:
        error, at = CAUSES[self.cause(number)].format(number=number), self.at(number)
        body = json.dumps({"id": number, "ref": f"<{number}>", "note": "lorem ipsum " * 20})
        kind = "poison" if self.cause(number) == 1 else "permanent"
        return letter(
            number, error, kind=kind, body=body, received_at=at, attempts=[Failure(1, at, error)]
        )


async def fill(rig: Rig, backlog: Backlog) -> None:
    for start in range(0, backlog.entries, 5000):
        await rig.append(*map(backlog.letter, range(backlog.entries)[start : start + 5000]))
    started = time.monotonic()
    await rig.letters.refresh()
    seconds = time.monotonic() - started
    ((size,),) = await rig.site.sql("SELECT pg_database_size(current_database())")
    print(f"Indexed {backlog.entries:,} entries in {seconds:.1f} s, into {size / 1e6:,.0f} MB")


async def ask(rig: Rig, backlog: Backlog) -> float:
    """The time of the slowest question."""
    letters, total, slowest = rig.letters, backlog.entries, 0.0

    async def timed(name: str, question: Callable[[], Awaitable[object]], expected: object) -> None:
        nonlocal slowest
        times = []
        for _ in range(3):
            started = time.monotonic()
            answer = await question()
            times.append(time.monotonic() - started)
            assert answer == expected, f"{name}: {answer!r} != {expected!r}"
        slowest = max(slowest, *times)
        print(f"{name:28}{max(times) * 1000:8,.0f} ms")

    async def newest(filter: Filter, after: str | None = None) -> int:
        return int((await letters.page(filter, after=after)).entries[0].message_id)

    async def sizes(filter: Filter) -> list[int]:
        return sorted(group.count for group in await letters.groups(filter))

    async def last_point() -> int:
        return (await letters.trend())["jobs"][-1].open

    half = Filter(until=backlog.at(total // 2))
    middle, group = (await letters.page(half, limit=1)).next, await first_group(rig, backlog)
    await timed("First page", lambda: newest(Filter()), total - 1)
    await timed("A page in the middle", lambda: newest(Filter(), middle), total // 2 - 2)
    await timed("A group's page", lambda: newest(Filter(groups=(group,))), backlog.redriven[-1])
    await timed("Groups", lambda: sizes(Filter()), sorted(backlog.sizes.values()))
    await timed("Groups of one kind", lambda: sizes(Filter(kind="poison")), [backlog.sizes[1]])
    await timed("Groups by text", lambda: sizes(Filter(text="no address")), [backlog.sizes[0]])
    await timed("Count by time", lambda: letters.count(half), total // 2)
    await timed("Text in one old body", lambda: newest(Filter(text="<7>")), 7)
    await timed("Open count", letters.counts, {"jobs": Counts(total, 0)})
    await timed("Trend", last_point, total)
    return slowest


async def first_group(rig: Rig, backlog: Backlog) -> str:
    return (await rig.letters.get(backlog.letter(0).id)).entry.group


async def redrive(rig: Rig, backlog: Backlog) -> float:
    """The command's rate, its start-up included."""
    count, group = len(backlog.redriven), await first_group(rig, backlog)
    command = [Path(sys.executable).with_name("streamapp"), "dlq", "redrive", group, "--json"]
    started, peak = time.monotonic(), 0
    with psutil.Popen(
        command,
        cwd=rig.site.directory,
        env=rig.site.environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            await asyncio.sleep(0.02)
        seconds = time.monotonic() - started
        assert json.loads(process.stdout.read())["done"] == count
    print(
        f"Redrove {count:,} in {seconds:.1f} s: {count / seconds:,.0f} a second, "
        f"with at most {peak / 1e6:.0f} MB resident"
    )

    worker = await rig.site.worker()
    settled = {"jobs": Counts(backlog.entries - count, 0)}
    await until_equal(rig.letters.counts, settled, timeout=600)
    assert rig.effects() == sorted(map(str, backlog.redriven))
    assert await rig.letters.count(Filter(status="resolved")) == count
    print("Each had one effect, and is resolved")
    await worker.stop()
    rig.site.workers.clear()  # a site prints the logs of those that remain
    return count / seconds


async def measure(stack: Stack, directory: Path, backlog: Backlog) -> bool:
    async with Site(stack, directory) as site, Rig(site) as rig:
        await fill(rig, backlog)
        slowest, rate = await ask(rig, backlog), await redrive(rig, backlog)
    return slowest < QUESTION_TARGET and rate >= RATE_TARGET


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stack", type=Path, help="the directory of a running local stack")
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--redrives", type=int, default=100_000)
    options = parser.parse_args()
    if not 10 <= options.redrives <= options.entries // 3:
        parser.error("--redrives must be at least 10, and at most a third of --entries")
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="streamapp-")))
        stack = Stack(options.stack or directory / "stack")
        if not options.stack:
            cleanup.callback(stack.discard)
        stack.up(["kafka", "postgres"])
        met = asyncio.run(measure(stack, directory, Backlog(options.entries, options.redrives)))
    print(
        f"Targets {'met' if met else 'MISSED'}: every answer within {QUESTION_TARGET:g} s, "
        f"and {RATE_TARGET:,} redrives a second"
    )
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
