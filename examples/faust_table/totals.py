"""A plain Faust app with a table of its own. It knows nothing of streamapp but a topic's name."""

import os

import faust

TOPIC = os.environ.get("TOPIC", "shop.clean-sales")
PARTITIONS = int(os.environ.get("PARTITIONS", 4))  # a table needs as many as its topic has

app = faust.App(
    f"{TOPIC}-totals",
    broker=os.environ.get("BROKER_URL", "kafka://127.0.0.1:9092"),
    topic_partitions=PARTITIONS,
    web_bind="127.0.0.1",
    web_port=6067,
)
sales = app.topic(TOPIC, key_type=str, key_serializer="raw")
cents_by_sale = app.Table("sales", default=dict)


@app.agent(sales)
async def add_up(stream):
    async for customer, sale in stream.items():
        # A send can come twice after a crash, so each sale is stored under its id, not added.
        cents_by_sale[customer] = {**cents_by_sale[customer], str(sale["id"]): sale["cents"]}


@app.page("/totals/{customer}")
async def total(web, request, customer):
    return web.json({"cents": sum(cents_by_sale[customer].values())})
