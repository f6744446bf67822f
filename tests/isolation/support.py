import json
import time
import uuid

from streamapp.bridges.base import InputProducer
from streamapp.cluster.lag import read_lags
from streamapp.connections.kafka import Kafka
from streamapp.records import VERSION, Envelope
from streamapp.waiting import ask, listing_of, new_question
from tests.support.waiting import eventually, until_equal

LIFE = ["created", "paid", "cancelled"]


class Shop:
    """A site with the `orders` pipeline. A first retry comes at once, and a second in an hour."""

    def __init__(self, site):
        self.site = site
        self.kafka = Kafka(site.settings.kafka)
        self.topics = site.topics("orders")
        self.configure(module="tests.isolation.pipeline", retry={"backoff": ["0.2s", "1h"]})

    def configure(self, **settings):
        self.site.configure({f"pipelines.orders.{key}": value for key, value in settings.items()})

    async def send(self, keys, events=LIFE, **fields):
        bodies = [{"key": key, "event": event, **fields} for event in events for key in keys]
        arrivals = [
            (Envelope(VERSION, uuid.uuid4().hex, time.time()), json.dumps(body).encode())
            for body in bodies
        ]
        await InputProducer(self.site.plan("orders"), self.kafka).write(arrivals)

    async def set_faults(self, faults):
        await self.site.sql("DELETE FROM faults WHERE name <> ALL($1)", list(faults))
        await self.site.sql(
            "INSERT INTO faults SELECT unnest($1::text[]), unnest($2::text[]) "
            "ON CONFLICT DO NOTHING",
            list(faults),
            list(faults.values()),
        )

    async def events(self, table="events"):
        query = f"SELECT key, array_agg(event ORDER BY number) FROM {table} GROUP BY key"
        return dict(await self.site.sql(query))

    async def until(self, **expected):
        async def chosen():
            events = await self.events()
            return {key: events.get(key, []) for key in expected}

        await until_equal(chosen, expected)

    async def ask(self, *arguments, expect=0):
        return json.loads((await self.site.cli(*arguments, "--json", expect=expect)).stdout)

    async def standing(self):
        return (await read_lags(self.kafka, ["orders"]))[0]

    async def until_parked(self, **expected):
        async def totals():
            parked = (await self.standing()).parked
            return parked and {name: getattr(parked, name) for name in expected}

        await until_equal(totals, expected)

    async def listing(self):
        (replies,) = await ask(self.kafka, [new_question("list", "orders", by="test")])
        return listing_of(replies)

    async def until_waiting(self, **expected):
        """By key, or else by lane: what it waits for, and how many wait."""

        async def rows():
            listing = await self.listing()
            found = {row.key or row.lane: (row.waits_for, row.depth) for row in listing.waiting}
            return None if listing.unanswered or listing.problems else found

        await until_equal(rows, expected)

    async def until_second_retry(self, worker, count):
        await eventually(lambda: worker.log.count("Scheduling retry 2") == count)

    async def letter_of(self, key):
        letters = await self.site.dead_letters("orders")
        return [letter for letter in letters if json.loads(letter["body"])["key"] == key][-1]["id"]
