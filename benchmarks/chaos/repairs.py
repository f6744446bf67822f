"""The operator, who redrives, edits and discards the orders' dead letters while faults go on.

It uses what `streamapp dlq` uses, through the workers' proxies, so a fault can cut an action short.
"""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator
from pathlib import Path

from benchmarks.chaos.history import History, Kind, Repair
from benchmarks.chaos.orders import number_in
from streamapp.connections.kafka import Kafka
from streamapp.deadletters import DeadLetters, Filter
from streamapp.errors import DependencyDown
from streamapp.settings.load import load

_PAUSE = 1.5
"""Long enough for others of a key to arrive behind its dead letter."""


async def operate(config: Path, history: History) -> None:
    """Until it is cancelled. What an interrupted action has decided is left to the workers."""
    async with _dead_letters(config) as letters:
        while "orders" in history.sent:
            await asyncio.sleep(_PAUSE)
            with contextlib.suppress(DependencyDown):
                for entry in reversed((await letters.page(Filter(pipeline="orders"))).entries):
                    await _repair(letters, entry.id, history)


async def unsettled(config: Path) -> list[tuple[int, str]]:
    async with _dead_letters(config) as letters:
        await letters.refresh("orders")
        return [
            (number_in(json.loads(line)["body"].encode()), status)
            for status in ("open", "redriving")
            async for line in letters.export(Filter(pipeline="orders", status=status))
        ]


@contextlib.asynccontextmanager
async def _dead_letters(config: Path) -> AsyncIterator[DeadLetters]:
    settings = load(config, environ={})
    kafka = Kafka(settings.kafka)
    try:
        async with DeadLetters(settings, kafka) as letters:
            yield letters
    finally:
        await kafka.close()


async def _repair(letters: DeadLetters, id: str, history: History) -> None:
    body = await letters.body(await letters.get(id))
    number, entry = number_in(body), Filter(pipeline="orders", ids=(id,))
    if history.sent["orders"].kinds[number] != Kind.POISON:
        history.repairs.setdefault(number, Repair("redrive", time.time()))
        await letters.redrive(entry, by="operator")
    elif number % 4 < 2:
        history.repairs.setdefault(number, Repair("edit", time.time()))
        edited = json.loads(body) | {"cents": 1, "edited": True}
        await letters.redrive(entry, by="operator", body=json.dumps(edited).encode())
    else:
        history.repairs.setdefault(number, Repair("discard", time.time()))
        await letters.discard(entry, by="operator", reason="beyond repair")
