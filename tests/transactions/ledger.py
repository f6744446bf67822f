"""A counter for each account, which every message adds to.

{"id": 1, "account": "a"} adds one. Other keys: "fail" (attempts that fail after the update),
"sleep" (in the transaction), "bad" (until an edit removes it).
"""

import asyncio
import os
from dataclasses import dataclass

from streamapp import Message, PermanentError, Pipeline, Postgres

db = Postgres(migrations="migrations")
ledger = Pipeline(
    "ledger",
    identity=lambda m: m.value.id,
    order_key=lambda m: m.value.account,
    ordering="strict",
    transaction=db,
    replayable=True,
    needs=[db],
)


@dataclass
class Entry:
    id: int
    account: str = "a"
    fail: int = 0
    sleep: float = 0
    bad: bool = False


async def add(entry):
    await db.execute(
        "INSERT INTO accounts VALUES ($1, 1, ARRAY[$2::int]) ON CONFLICT (name) "
        "DO UPDATE SET total = accounts.total + 1, history = accounts.history || $2::int",
        entry.account,
        entry.id,
    )


@ledger.handler
async def apply(message: Message[Entry]) -> None:
    entry = message.value
    await add(entry)
    if not os.environ.get("HURRY"):
        await asyncio.sleep(entry.sleep)
    if entry.bad:
        raise PermanentError("bad entry")
    if message.attempt <= entry.fail:
        raise ValueError("not yet")
