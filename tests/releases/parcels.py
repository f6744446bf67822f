"""A team's own pipeline. Every release runs it, so it uses only what the first one offered.

A body is a name, then perhaps a trouble: `refused` until it is redriven, `stuck` while a road is
closed, or `postponed` by an hour. No table has a unique key, so only markers stop a second row.
"""

from pathlib import Path

import streamapp
from streamapp import PermanentError, Pipeline, Postgres, TransientError

CODE = str(Path(streamapp.__file__).parents[1])

database = Postgres(migrations=Path(__file__).with_name("migrations"))
parcels = Pipeline(
    "parcels",
    identity=lambda message: message.body.split()[0].decode(),
    identity_fields=["name"],
    read_file=lambda file: file.read().splitlines(),
    needs=[database],
)


@parcels.handler
async def deliver(message):
    (name,), trouble = message.identity, message.body.split()[1:]
    await database.execute(
        "INSERT INTO calls VALUES (DEFAULT, $1, $2, $3, $4, $5)",
        *(name, message.body, message.attempt, message.idempotency_key, CODE),
    )
    if b"refused" in trouble and not message.redrive:
        raise PermanentError("nobody is at home")
    if b"stuck" in trouble and await database.fetch("SELECT FROM closed_roads"):
        raise TransientError("the road is closed")
    if b"postponed" in trouble:
        raise TransientError("come back later", retry_after=3600)
    await database.execute("INSERT INTO delivered VALUES ($1, $2)", name, f"receipt {name}")
    return f"receipt {name}"


@parcels.restore
async def restore(messages):
    restored = await database.fetch(
        "INSERT INTO delivered SELECT * FROM unnest($1::text[], $2::text[]) "
        "EXCEPT SELECT * FROM delivered RETURNING name",
        [message.identity[0] for message in messages],
        [message.result for message in messages],
    )
    return len(restored)


@parcels.trace
async def name_the_code(message):
    return CODE
