"""Injects each kind of fault, and returns once it is over."""

import asyncio
import random
import signal
import time
from collections.abc import Awaitable, Callable

from benchmarks.chaos.ailments import AILMENTS
from benchmarks.chaos.schedule import Step
from benchmarks.chaos.servers import Servers
from benchmarks.chaos.workers import TODAY, Fleet
from tests.support.kafka_proxy import PRODUCE, requests_of
from tests.support.proxy import Proxy

_PATIENCE = 8.0
"""How long a lost reply waits for a write to happen."""

_WRITES = {
    "kafka": [requests_of(PRODUCE)],
    "postgres": [b'"FF"', b'"FF"', b"alarm-"],  # telegrams' rows, or an alarm's intent
    "nats": [b"PUB telegram.json"],
    "rt": [b"POST /REST/2.0/ticket"],
}


class Missed(Exception):
    """The fault found nothing to strike, and so does not count."""


async def inject(step: Step, servers: Servers, fleet: Fleet) -> None:
    dice = random.Random(step.seed)
    if step.target == "worker":
        await _upset_workers(step, fleet, dice)
    elif step.kind in AILMENTS:
        async with AILMENTS[step.kind](servers, dice):
            await asyncio.sleep(step.seconds)
    elif step.kind.startswith("leader"):
        await _upset_server(step, servers, [await servers.leader(dice)])
    elif step.kind in ("restart", "kill -9", "long outage"):
        await _upset_server(step, servers, servers.named(step.target))
    else:
        await _upset_network(step, servers.proxies[step.target], dice)


async def _upset_workers(step: Step, fleet: Fleet, dice: random.Random) -> None:
    worker = dice.choice(fleet.workers)
    await fleet.answering()
    match step.kind:
        case "kill -9":
            await worker.end(signal.SIGKILL)
        case "kill -9 of all":
            await asyncio.gather(*(each.end(signal.SIGKILL) for each in fleet.workers))
        case "SIGTERM":
            await worker.end(signal.SIGTERM)
        case "wiped store":
            await worker.end(dice.choice([signal.SIGKILL, signal.SIGTERM]), wipe=True)
        case "freeze":
            await worker.freeze(step.seconds)
        case "rolling restart":
            await fleet.roll(fleet.code)
        case "upgrade" | "rollback":
            code = TODAY if step.kind == "upgrade" else fleet.release
            if not code or code == fleet.code:  # the round that should have come first was left out
                raise Missed
            await fleet.roll(code, step.seconds)  # a pause, for old and new to work side by side
        case "join":
            async with fleet.guest():
                await asyncio.sleep(step.seconds)
        case _:
            raise ValueError(step.kind)


async def _upset_server(step: Step, servers: Servers, names: list[str]) -> None:
    if step.kind == "leader frozen":
        with servers.frozen(*names):
            return await asyncio.sleep(step.seconds)
    await servers.stop(names, kill="kill" in step.kind)
    await asyncio.sleep(step.seconds)
    return await servers.start(names)


async def _upset_network(step: Step, proxies: list[Proxy], dice: random.Random) -> None:
    def each(action: Callable[[Proxy], None]) -> Awaitable[object]:
        return asyncio.gather(*(asyncio.to_thread(action, proxy) for proxy in proxies))

    try:
        match step.kind:
            case "cut":
                for _ in range(dice.randint(1, 4)):
                    await each(Proxy.cut)
                    await asyncio.sleep(dice.uniform(0.2, 1.2))
            case "lost reply":
                write, times = dice.choice(_WRITES[step.target]), dice.randint(1, 3)
                before = sum(proxy.lost_replies for proxy in proxies)
                await each(lambda proxy: proxy.lose_reply(write, times=times))
                await _until_lost(proxies, before, times)
            case "refused":
                await each(Proxy.refuse)
                await asyncio.sleep(step.seconds)
            case "delayed":
                seconds = dice.choice([0.1, 0.5, 2.5])
                await each(lambda proxy: proxy.delay(seconds))
                await asyncio.sleep(step.seconds)
            case "swallowed" | "half-open":
                await each(Proxy.swallow)
                await asyncio.sleep(step.seconds)
            case _:
                raise ValueError(step.kind)
    finally:
        await each(lambda proxy: proxy.heal(reset=step.kind != "half-open"))


async def _until_lost(proxies: list[Proxy], before: int, wanted: int) -> None:
    deadline = time.monotonic() + _PATIENCE
    while (lost := sum(proxy.lost_replies for proxy in proxies) - before) < wanted:
        if time.monotonic() > deadline:
            break
        await asyncio.sleep(0.05)
    if not lost:
        raise Missed
