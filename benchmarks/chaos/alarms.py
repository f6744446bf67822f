"""The run's alarms."""

import asyncio
import contextlib
import itertools
import json
import random
import re
import time
from collections.abc import AsyncIterator, Iterator, Sequence

import aio_pika
from aio_pika.exceptions import AMQPError, ChannelInvalidStateError, PublishError
from yarl import URL

from benchmarks.chaos.history import STRANGER, Ack, Kind, Sent
from benchmarks.chaos.servers import PARTITIONS
from benchmarks.chaos.traffic import Publish
from streamapp.records import partition_for

RATE = 2.0
EXCHANGE = "dashboard.notifications"
INCIDENTS, MAINTENANCE = "Incidents", "Maintenance"
MAINTAINED = "LHCONE"
"""The service whose alarms join the maintenance ticket."""

_COPIES = 0.4
# A ticket costs RT as much as a thousand telegrams cost the rest. An alarm that has one already
# shows as well that its partition works.
_MIX = {Kind.GOOD: 17, Kind.FLAKY: 8, Kind.POISON: 8, Kind.NEEDLESS: 67}
_SPARE_SECONDS = 900
"""The traffic goes on until the last faults are over."""
_TIMEOUT = 10.0
_NUMBER = re.compile(rb"Link (\d+) down")


def number_in(text: bytes) -> int:
    found = _NUMBER.search(text)
    return int(found[1]) if found else STRANGER


class Alarms:
    rate = RATE

    def __init__(self, sent: Sent, seed: int, seconds: float, url: str) -> None:
        self.sent = sent
        self._url = url
        self._dice = random.Random(f"alarms {seed}")
        count = int((seconds + _SPARE_SECONDS) * RATE)
        self._kinds = self._dice.choices(list(_MIX), list(_MIX.values()), k=count)
        self._kinds[:3] = Kind.GOOD, Kind.FLAKY, Kind.POISON  # even in the shortest run
        self.ids = list(itertools.islice(_round_the_partitions(), count))

    def dashboard(self) -> list[tuple[int, bool, str | None]]:
        """Each row's id, whether it is flaky, and its ticket. Poison has no row."""
        return [
            (id, kind == Kind.FLAKY, "earlier" if self._has_a_ticket(number) else None)
            for number, (id, kind) in enumerate(zip(self.ids, self._kinds, strict=True))
            if kind != Kind.POISON
        ]

    def next(self) -> int:
        number = len(self.sent)
        if number and self._dice.random() < _COPIES:
            earlier = number - int(number ** self._dice.random())
            if self.sent.kinds[earlier] == Kind.GOOD:
                return earlier
        return self.sent.add(self._kinds[number], self.ids[number], time.time())

    def body(self, number: int) -> bytes:
        kind = self._kinds[number]
        filtered = kind == Kind.NEEDLESS and not self._has_a_ticket(number)
        alarm = {
            "id": self.ids[number],
            "description": f"Link {number} down",
            "status": "ACTIVE",
            "phase": "PENDING" if filtered else "FINALIZED",
            "severity": "CRITICAL",
            "init_time": "2024-04-02T10:15:30",
            "services": [MAINTAINED if number % 9 == 0 else "GEANT-IP"],
        }
        body = json.dumps(alarm).encode()
        return body[:-20] if kind == Kind.POISON and number % 2 else body

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Publish]:
        async def publish(bodies: Sequence[bytes], acks: list[Ack]) -> None:
            acks[:] = [Ack.FAILED] * len(bodies)
            for index, body in enumerate(bodies):
                message = aio_pika.Message(body, delivery_mode=aio_pika.DeliveryMode.PERSISTENT)
                acks[index] = Ack.UNKNOWN
                try:
                    await exchange.publish(message, "alarm", timeout=_TIMEOUT)
                except PublishError:  # returned: it reached no queue
                    acks[index] = Ack.FAILED
                else:
                    acks[index] = Ack.CONFIRMED

        try:
            async with aio_pika.Connection(URL(self._url)) as connection:
                await connection.connect(timeout=_TIMEOUT)
                channel = await connection.channel(on_return_raises=True)
                exchange = await channel.get_exchange(EXCHANGE, ensure=False)
                yield publish
        except (AMQPError, ChannelInvalidStateError, RuntimeError) as error:
            raise ConnectionError from error
        except asyncio.CancelledError as error:  # how aiormq ends a call on a closed connection
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise ConnectionError from error

    def _has_a_ticket(self, number: int) -> bool:
        return self._kinds[number] == Kind.NEEDLESS and number % 11 > 0


def _round_the_partitions() -> Iterator[int]:
    """Ids that visit each partition in turn, so that a silent one is stalled and not just idle."""
    ids = itertools.count(1)
    for wanted in itertools.cycle(range(PARTITIONS)):
        yield next(id for id in ids if partition_for(str(id).encode(), PARTITIONS) == wanted)
