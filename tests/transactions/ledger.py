"""A counter for each account, which every message adds to.

{"id": 1, "account": "a"} adds one. Other keys: "fail" (attempts that fail after the update),
"sleep" (in the transaction, between preparing a statement and running it), "bad" (until an edit
removes it), "unsendable".
"""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path

from streamapp import Message, PermanentError, Pipeline, Postgres
from streamapp.delivery import release
from streamapp.output import Output

# A worker that thaws can park a retry that has been and gone, which holds its key for this long.
release._OVERDUE = 5.0


class Invoices(Output):
    """Refuses all until the file `invoices` exists, and then adds each body to it."""

    name = address = "invoices"

    async def check(self):
        pass

    async def deliver(self, sends):
        if not Path("invoices").exists():
            raise PermanentError("no route")
        with Path("invoices").open("ab") as file:
            file.writelines(send.body for send in sends)


invoices = Invoices()
db = Postgres(migrations="migrations")
ledger = Pipeline(
    "ledger",
    identity=lambda m: m.value.id,
    order_key=lambda m: m.value.account,
    ordering="strict",
    transaction=db,
    replayable=True,
    needs=[db, invoices],
)


@dataclass
class Entry:
    id: int
    account: str = "a"
    fail: int = 0
    sleep: float = 0
    bad: bool = False
    unsendable: bool = False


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
    if entry.sleep and not os.environ.get("HURRY"):
        async with db.connection() as connection:
            statement = await connection.prepare("SELECT 'asleep'")
            await asyncio.sleep(entry.sleep)
            await statement.fetch()
    if entry.unsendable:
        await invoices.send(entry.id)
    if entry.bad:
        raise PermanentError("bad entry")
    if message.attempt <= entry.fail:
        raise ValueError("not yet")
