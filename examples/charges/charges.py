"""Charges each order once, and keeps a row for it."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from streamapp import Http, Message, Pipeline, PipelineSettings, Postgres

INSERT = "INSERT INTO orders VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING true"


class Settings(PipelineSettings):
    billing_url: str


class Order(msgspec.Struct):
    id: int
    placed_at: str
    cents: int


def build(settings: Settings) -> Pipeline:
    billing = Http(settings.billing_url, check="/health", name="billing")
    db = Postgres(migrations=Path(__file__).with_name("migrations"))
    orders = Pipeline(
        "orders",
        decode=lambda message: msgspec.convert(message.json, Order),
        identity=lambda message: (message.value.id, message.value.placed_at),
        needs=[billing, db],
        noun="order",
    )

    async def store(order: Order, charge: str | None) -> bool:
        return bool(await db.fetchval(INSERT, order.id, order.placed_at, order.cents, charge))

    @orders.handler
    async def charge(message: Message) -> str:
        once = {"Idempotency-Key": message.idempotency_key}
        reply = await billing.post("/charges", json=message.json, headers=once)
        await store(message.value, charge := str(reply.json()["charge"]))
        return charge  # Kept as message.result, so that a replay needs no second charge.

    @orders.restore
    async def restore(messages: Sequence[Message]) -> int:
        return sum([await store(message.value, message.result) for message in messages])

    return orders
