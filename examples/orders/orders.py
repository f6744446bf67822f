from dataclasses import dataclass

from streamapp import Kafka, Message, Pipeline, Postgres

db = Postgres(migrations="migrations")
invoices = Kafka("shop.invoices")
orders = Pipeline(
    "orders",
    identity=lambda m: m.json["event_id"],
    order_key=lambda m: m.json["order"],
    ordering="strict",
    transaction=db,
    replayable=True,
    needs=[db, invoices],
)


@dataclass
class Placed:
    order: str
    total: int


@dataclass
class Paid:
    order: str
    cents: int


@orders.on("order.placed")
async def placed(message: Message[Placed]) -> None:
    event = message.value
    await db.execute("INSERT INTO orders (id, total) VALUES ($1, $2)", event.order, event.total)


@orders.on("order.paid")
async def paid(message: Message[Paid]) -> None:
    event = message.value
    await db.execute("UPDATE orders SET paid = paid + $1 WHERE id = $2", event.cents, event.order)
    await invoices.send({"order": event.order}, key=event.order)
