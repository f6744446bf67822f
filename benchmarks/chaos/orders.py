"""The run's order events, on a topic of another team's."""

import asyncio
import contextlib
import json
import random
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

from benchmarks.chaos.history import STRANGER, Ack, Kind, Sent
from benchmarks.chaos.traffic import Publish
from streamapp.connections.kafka import Kafka
from streamapp.errors import DependencyDown
from streamapp.records import Outgoing

TOPIC, TOPIC_PARTITIONS = "shop.events", 3

_ORDERS, _CUSTOMERS = 200, 8
_COPIES = 0.02
# Seconds between them, whatever the rate: each dead letter is work for the operator.
_ODD_ONES = ((Kind.HOPELESS, 5.0), (Kind.POISON, 1.5), (Kind.FLAKY, 0.5))
_FIRST = (Kind.HOPELESS, Kind.FLAKY, *[Kind.POISON] * 4)
"""So that even the shortest run has each way to fail, and each repair."""
_AWAY, _AWAY_EVERY = 2.0, 7.0
_NUMBER = re.compile(rb'"id": ?(\d+)')


def number_in(body: bytes) -> int:
    found = _NUMBER.search(body)
    return int(found[1]) if found else STRANGER


def has_a_receipt(number: int) -> bool:
    return number % 10 == 0


class Orders:
    def __init__(self, sent: Sent, seed: int, rate: float, kafka: Kafka) -> None:
        self.sent = sent
        self.rate = rate
        self._kafka = kafka
        self._dice = random.Random(f"orders {seed}")

    def next(self) -> int:
        dice, number = self._dice, len(self.sent)
        if (earlier := self.sent.to_repeat(dice, _COPIES)) is not None:
            return earlier
        return self.sent.add(self._kind(number), dice.randrange(_ORDERS), time.time())

    def body(self, number: int) -> bytes:
        customer = self.sent.keys[number] % _CUSTOMERS
        event = {"id": number, "customer": customer, "cents": 100, "receipt": has_a_receipt(number)}
        turn = self.sent.times[number] // _AWAY_EVERY
        if turn % _CUSTOMERS == customer:
            event["away_until"] = turn * _AWAY_EVERY + _AWAY
        match self.sent.kinds[number]:
            case Kind.FLAKY:
                event["failures"] = 1
            case Kind.HOPELESS:
                event["failures"] = 99
            case Kind.POISON:  # one that cannot be read, or one that the handler refuses
                event["cents"] = "ten" if number % 2 else -1
        return json.dumps(event).encode()

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Publish]:
        try:
            yield self._publish
        finally:
            await self._kafka.close()

    async def _publish(self, bodies: Sequence[bytes], acks: list[Ack]) -> None:
        async def write(partition: int, records: dict[int, Outgoing]) -> None:
            with contextlib.suppress(DependencyDown):
                await self._kafka.write(TOPIC, partition, list(records.values()))
                for index in records:
                    acks[index] = Ack.CONFIRMED

        by_partition: defaultdict[int, dict[int, Outgoing]] = defaultdict(dict)
        for index, body in enumerate(bodies):
            order = self.sent.keys[number_in(body)]
            by_partition[order % TOPIC_PARTITIONS][index] = b"order %d" % order, body, ()
        await asyncio.gather(*(write(*each) for each in by_partition.items()))
        while Ack.UNKNOWN in acks:  # or an outage would use up the traffic that is owed
            with contextlib.suppress(DependencyDown):
                return await self._kafka.check()
            await asyncio.sleep(0.5)
        return None

    def _kind(self, number: int) -> Kind:
        if number < len(_FIRST):
            return _FIRST[number]
        for kind, gap in _ODD_ONES:
            if self._dice.random() * max(gap * self.rate, 10) < 1:
                return kind
        return Kind.GOOD
