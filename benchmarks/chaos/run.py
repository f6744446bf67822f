"""One run: set up, send and strike, heal, drain, and look."""

import asyncio
import logging
import signal
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.chaos import alarms, progress, schedule
from benchmarks.chaos.faults import Missed, inject
from benchmarks.chaos.history import Fault, History, Seen
from benchmarks.chaos.installation import DELAYS, install
from benchmarks.chaos.observe import observe
from benchmarks.chaos.orders import Orders
from benchmarks.chaos.recovery import after_round
from benchmarks.chaos.repairs import operate
from benchmarks.chaos.servers import Servers
from benchmarks.chaos.telegrams import Telegrams
from benchmarks.chaos.traffic import Feed, flow
from benchmarks.chaos.workers import Fleet
from tests.releases.conftest import RELEASES, unpack

log = logging.getLogger("chaos")

_BREATH = 2.0
"""The least time of undisturbed work between rounds."""
_ORDERS_SHARE, _FEWEST_ORDERS = 1 / 25, 25
"""An order event is a transaction of its own, and costs as much as a dozen telegrams."""
_RESUME_LIMIT = 120.0
_DRAIN_LIMIT = 300.0
"""On top of the traffic's own length, since a slow machine's backlog grows with that."""


@dataclass(frozen=True)
class Options:
    seed: int
    minutes: float
    rate: float
    profile: str = "single"
    desk: str = "rt"
    upgrade: bool = False
    pace: float = 15
    """Faults a minute, at most. Time that recoveries leave over goes to the backlog."""


async def run(options: Options, logs: Path) -> tuple[History, dict[str, Seen]]:
    history = _blank_history(options)
    seed, seconds, sent = options.seed, options.minutes * 60, history.sent
    with tempfile.TemporaryDirectory(prefix="streamapp-chaos-") as scratch:
        directory, cluster = Path(scratch), options.profile == "cluster"
        release = unpack(RELEASES[-1], directory / "release") if options.upgrade else None
        log.info("Starting the servers")
        servers = Servers(directory, cluster=cluster, rt=options.desk == "rt")
        async with servers.running():
            stack = servers.stack
            alarm_feed = alarms.Alarms(
                sent["alarms"], seed, seconds, stack.rabbitmq_url, lives=not release
            )
            telegrams = Telegrams(sent["telegrams"], seed, options.rate, seconds, stack.nats_url)
            feeds: list[Feed] = [telegrams, alarm_feed]
            if "orders" in sent:
                feeds.append(Orders(sent["orders"], seed, history.rates["orders"], servers.kafka))
            config = await install(servers, directory, alarm_feed, release)
            fleet = Fleet(release, config, logs, history)
            try:
                await fleet.answering("/readyz")
                async with asyncio.TaskGroup() as tasks:
                    history.start = time.time()
                    tasks.create_task(progress.watch(servers, history))
                    flows = [tasks.create_task(flow(feed, history)) for feed in feeds]
                    operator = tasks.create_task(operate(config, history))
                    noting = tasks.create_task(progress.note_first_retry(servers))
                    await _strike(options, servers, fleet, history)
                    history.end = time.time()
                    log.info("Draining")
                    await asyncio.wait(flows)
                    await _drain(servers, history)
                    operator.cancel()
                    noting.cancel()
                await fleet.answering("/readyz")
                await fleet.retire(signal.SIGTERM)
            finally:
                await fleet.retire()
            log.info("Reading the results")
            return history, await observe(servers, config, sent, alarm_feed.numbers)


def _blank_history(options: Options) -> History:
    rates = {"telegrams": options.rate, "alarms": alarms.RATE}
    if options.upgrade:
        return History(rates, DELAYS, owed_faults={"upgrade", "rollback"})
    return History(rates | {"orders": max(options.rate * _ORDERS_SHARE, _FEWEST_ORDERS)}, DELAYS)


async def _strike(options: Options, servers: Servers, fleet: Fleet, history: History) -> None:
    async def play(number: int, steps: list[schedule.Step]) -> None:
        """One target's steps of a round."""
        for step in steps:
            await asyncio.sleep(began + step.after - time.time())
            fault = Fault(step.target, step.kind, number, time.time(), 0.0)
            with suppress(Missed):
                await inject(step, servers, fleet)
                fault.end = time.time()
                history.faults.append(fault)
                log.info("  %s, for %.1f s", fault.name, fault.end - fault.start)

    end = history.start + options.minutes * 60
    targets = ["worker", *sorted(servers.proxies)]
    rounds = schedule.rounds(
        options.seed, targets, cluster=options.profile == "cluster", upgrade=options.upgrade
    )
    for number, steps in enumerate(rounds):
        paced = history.start + len(history.faults) * 60 / options.pace
        began = max(paced, time.time() + _BREATH)
        if began + max(step.after + step.seconds for step in steps) > end:
            if began + schedule.LONG_OUTAGE / 3 > end:
                break
            continue  # a shorter round may still fit
        await asyncio.sleep(began - time.time())
        log.info("Round %d, at %.0f s", number, began - history.start)
        by_target = defaultdict(list)
        for step in steps:
            by_target[step.target].append(step)
        async with asyncio.TaskGroup() as tasks:
            for own in by_target.values():
                tasks.create_task(play(number, own))
        if not await _resumed(history, number):
            return
        for proxies in servers.proxies.values():
            for proxy in proxies:
                await asyncio.to_thread(proxy.heal)  # at last, the half-open connections end
        await fleet.answering()
    await asyncio.sleep(end - time.time())


async def _resumed(history: History, number: int) -> bool:
    deadline = time.monotonic() + _RESUME_LIMIT
    while any(it.seconds is None for it in after_round(history, number)):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.1)
    for it in after_round(history, number):
        log.info("  %s resumed after %.1f s, %s last", it.track.pipeline, it.seconds, it.track.name)
    return True


async def _drain(servers: Servers, history: History) -> None:
    limit = _DRAIN_LIMIT + history.end - history.start
    deadline = time.monotonic() + limit
    while not await progress.drained(servers, history):
        if time.monotonic() > deadline:
            return history.hangs.append(f"work was left {limit:.0f} s after the last fault")
        await asyncio.sleep(1)
    return None
