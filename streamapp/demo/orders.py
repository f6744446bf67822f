"""The demo's own pipeline: each order's events are applied in order, and once."""

import msgspec

from streamapp import Message, Pipeline, Postgres


class Event(msgspec.Struct):
    order: str
    step: str
    cents: int


db = Postgres(migrations="migrations")
orders = Pipeline(
    "orders",
    identity=lambda message: (message.json["order"], message.json["step"]),
    order_key=lambda message: message.json["order"],
    ordering="strict",
    transaction=db,
    needs=[db],
)


@orders.handler
async def apply(message: Message[Event]) -> None:
    event = message.value
    await db.execute(
        'INSERT INTO order_events ("order", step, cents) VALUES ($1, $2, $3)',
        event.order,
        event.step,
        event.cents,
    )
