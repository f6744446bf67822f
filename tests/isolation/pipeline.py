"""Events of orders, such as {"key": "a", "event": "paid"}. The variable LANES gives them lanes.

A call leaves a row in `calls`, and one that succeeds a row in `events`. A row of `faults` that is
named KEY/EVENT or EVENT makes it "fail", "refuse" or "hang". With "url" it posts there.
"""

import asyncio
import os
import time
from pathlib import Path

from streamapp import Http, PermanentError, Pipeline, Postgres, TransientError


def decode(message):
    time.sleep(message.json.get("decode", 0))


database, hooks = Postgres(migrations=Path(__file__).with_name("migrations")), Http()
orders = Pipeline(
    "orders",
    identity=lambda message: (f"{message.json['key']}/{message.json['event']}",),
    order_key=lambda message: message.json["key"],
    lane=(lambda message: message.json["customer"]) if os.environ.get("LANES") else None,
    decode=decode,
    needs=[database, hooks],
)


@orders.handler
async def apply(message):
    row = key, event = message.json["key"], message.json["event"]
    await database.execute("INSERT INTO calls (key, event) VALUES ($1, $2)", *row)
    fault = "SELECT how FROM faults WHERE name IN ($1, $2)", f"{key}/{event}", event
    while (how := await database.fetchval(*fault)) == "hang":
        await asyncio.sleep(0.05)
    if how == "refuse" and not message.json.get("edited"):
        raise PermanentError(f"{event} is refused")
    if how == "fail" or (message.json.get("flaky") and message.attempt == 1):
        raise TransientError(f"{event} has failed")
    if url := message.json.get("url"):
        await hooks.post(url)
    await database.execute(
        "INSERT INTO events (key, event) VALUES ($1, $2) ON CONFLICT DO NOTHING", *row
    )


@orders.restore
async def restore(messages):
    return 0
