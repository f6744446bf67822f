"""The run's third pipeline, as a team would write it. Each event says how it is to fail."""

import time

import msgspec

from streamapp import (
    DependencyDown,
    Kafka,
    Message,
    PermanentError,
    Pipeline,
    Postgres,
    Rabbit,
    TransientError,
)

INVOICES, RECEIPTS = "shop.invoices", "shop.receipts"


class Event(msgspec.Struct):
    id: int
    customer: int
    cents: int
    receipt: bool = False
    failures: int = 0
    """Attempts that fail, until an operator redrives it."""
    away_until: float = 0
    """Its customer cannot be reached before this time."""
    edited: bool = False


db = Postgres(migrations="migrations")
invoices, receipts = Kafka(INVOICES), Rabbit("")
orders = Pipeline(
    "orders",
    identity=lambda message: message.json["id"],
    lane=lambda message: message.json["customer"],
    ordering="strict",
    transaction=db,
    needs=[db, invoices, receipts],
)


@orders.handler
async def apply(message: Message[Event]) -> None:
    event = message.value
    await db.execute(
        "INSERT INTO order_events (event, edited) VALUES ($1, $2)", event.id, event.edited
    )
    await invoices.send({"id": event.id}, key=message.key)
    if event.receipt:
        await receipts.send({"id": event.id}, key=RECEIPTS)
    # Last, so that each failure has a row and sends to take back.
    if time.time() < event.away_until:
        raise DependencyDown("customer", "it is away")
    if event.cents < 0:
        raise PermanentError("the amount is negative")
    if message.attempt <= event.failures and not message.redrive:
        raise TransientError("the fault run refuses it for now")
