"""One insert for each event, exactly once and in its key's order, written in three ways."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from benchmarks.bench.pipelines.events import identity, order_key
from streamapp import DUPLICATE, Message, Pipeline, PipelineSettings, Postgres

_INSERT = "INSERT INTO events (number, key) VALUES ($1, $2)"
_INSERT_MANY = "INSERT INTO events (number, key) SELECT * FROM unnest($1::bigint[], $2::text[])"
_CLAIM = "INSERT INTO inbox VALUES ($1) ON CONFLICT DO NOTHING RETURNING true"


class Settings(PipelineSettings):
    way: Literal["plain", "batch", "by hand"]


def build(settings: Settings) -> Pipeline:
    db = Postgres()
    ordered = partial(
        Pipeline, "inserts", identity=identity, order_key=order_key, ordering="strict", needs=[db]
    )

    async def plain(message: Message) -> None:
        await db.execute(_INSERT, message.json["number"], message.json["key"])

    async def batch(messages: Sequence[Message]) -> None:
        numbers = [message.json["number"] for message in messages]
        await db.execute(_INSERT_MANY, numbers, [message.json["key"] for message in messages])

    async def by_hand(message: Message) -> object:
        async with db.transaction() as connection:
            if not await connection.fetchval(_CLAIM, message.idempotency_key):
                return DUPLICATE
            await connection.execute(_INSERT, message.json["number"], message.json["key"])
        return None

    pipeline = ordered() if settings.way == "by hand" else ordered(transaction=db)
    if settings.way == "batch":
        pipeline.batch_handler(batch)
    else:
        pipeline.handler(plain if settings.way == "plain" else by_hand)
    return pipeline
