"""The jobs pipeline with the steps that recovery uses. Use ``module = "tests.replay.ledger"``.

Further keys: "restore" ("raise" or "hang"), "trace" ("raise"), and "gate" (fails until the table
`gate` exists). A "|" parts several messages in one body.
"""

import asyncio

from streamapp import Pipeline, TransientError
from tests.support import pipelines
from tests.support.pipelines import database

jobs = Pipeline(
    "jobs",
    split=lambda body: body.split(b"|"),
    identity=lambda message: (str(message.json["id"]).replace("_", "-"),),
    accept=pipelines.jobs.accept,
    needs=[database],
    noun="job",
)
plain = Pipeline("plain")
republished = "INSERT INTO calls (id, attempt) SELECT unnest($1::text[]), 0"


@jobs.handler
async def work(message):
    if message.json.get("gate") and not await database.fetchval("SELECT to_regclass('gate')"):
        raise TransientError("the gate is shut")
    return await pipelines.work(message)


@plain.handler
async def nothing(message):
    pass


@jobs.restore
async def restore(messages):
    for message in messages:
        assert message.result == f"effect {message.identity[0]}"
        if message.json.get("restore") == "raise":
            raise ValueError("no \x1b[31mgood")
        if message.json.get("restore") == "hang":
            await asyncio.sleep(60)
    return await pipelines.restore(messages)


@jobs.republish
async def republish(messages):
    await database.execute(republished, [message.identity[0] for message in messages])
    return len(messages)


@jobs.trace
async def trace(message):
    if message.json.get("trace") == "raise":
        raise ValueError("cannot look")
    return await database.fetchval(
        "SELECT 'row ' || position FROM effects WHERE id = $1", message.identity[0]
    )
