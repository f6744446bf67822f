"""The operator, who redrives, edits and discards the orders' dead letters while faults go on.

It uses what `streamapp dlq` uses, through the workers' proxies, so a fault can cut an action short.
"""

import asyncio
import contextlib
import json
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal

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
                await _repair(letters, history)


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


async def _repair(letters: DeadLetters, history: History) -> None:
    """All that is open, in bulk where that can be: one at a time would fall behind the traffic."""
    chosen: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for entry in [json.loads(line) async for line in letters.export(Filter(pipeline="orders"))]:
        number = number_in(entry["body"].encode())
        repair = Repair(_verb(history.sent["orders"].kinds[number], number), time.time())
        chosen[history.repairs.setdefault(number, repair).verb][entry["id"]] = entry["body"]

    def entries(*ids: str) -> Filter:
        return Filter(pipeline="orders", ids=ids)

    if ids := chosen["discard"]:
        await letters.discard(entries(*ids), by="operator", reason="beyond repair")
    if ids := chosen["redrive"]:
        await letters.redrive(entries(*ids), by="operator")
    for id, body in chosen["edit"].items():
        edited = json.loads(body) | {"cents": 1, "edited": True}
        await letters.redrive(entries(id), by="operator", body=json.dumps(edited).encode())


def _verb(kind: int, number: int) -> Literal["redrive", "edit", "discard"]:
    if kind != Kind.POISON:
        return "redrive"
    return "edit" if number % 8 in (2, 3) else "discard"
