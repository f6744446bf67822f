"""The run's alarms."""

import asyncio
import contextlib
import itertools
import json
import random
import re
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import NamedTuple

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
STEPS = (
    ("ACTIVE", "MAJOR"),
    ("ACTIVE", "CRITICAL"),
    ("CLEAR", "CRITICAL"),
    ("ACTIVE", "CRITICAL"),
    ("CLEAR", "CRITICAL"),
)
"""An alarm's life, as statuses and severities. Each step's text has its own message's number."""
PRIORITIES = {"MAJOR": 50, "CRITICAL": 100}

_COPIES = 0.4
# A ticket costs RT as much as a thousand telegrams cost the rest. An alarm that has one already
# shows as well that its partition works.
_MIX = {Kind.GOOD: 9, Kind.FLAKY: 5, Kind.POISON: 8, Kind.NEEDLESS: 78}
_FIRST = (Kind.GOOD, Kind.FLAKY, Kind.POISON, Kind.GOOD)
"""So that even the shortest run has each kind, and whole lives."""
_LIVING = 0.5
_SPARE_SECONDS = 900
"""The traffic goes on until the last faults are over."""
_TIMEOUT = 10.0
_NUMBER = re.compile(rb"Link (\d+) down")


def number_in(text: bytes) -> int:
    found = _NUMBER.search(text)
    return int(found[1]) if found else STRANGER


class _Planned(NamedTuple):
    kind: Kind
    id: int
    first: int
    """The number of its alarm's first message."""
    step: int = 0


class Alarms:
    rate = RATE

    def __init__(self, sent: Sent, seed: int, seconds: float, url: str, *, lives: bool) -> None:
        self.sent = sent
        self._url = url
        self._dice = random.Random(f"alarms {seed}")
        count = int((seconds + _SPARE_SECONDS) * RATE)
        self._plan = list(itertools.islice(_plan(self._dice, lives=lives), count))
        self.numbers = {it.id: it.first for it in self._plan}
        """Of each alarm's first message, by the alarm's id."""

    def dashboard(self) -> list[tuple[int, bool, str | None]]:
        """Each row's id, whether it is flaky, and its ticket. Poison has no row."""
        return [
            (it.id, it.kind == Kind.FLAKY, f"old-{it.id}" if self._has_a_ticket(it.first) else None)
            for it in self._plan
            if it.kind != Kind.POISON and not it.step
        ]

    def next(self) -> int:
        number, keys = len(self.sent), self.sent.keys
        if number and self._dice.random() < _COPIES:
            earlier = number - int(number ** self._dice.random())
            # To send an earlier step of a life again would be news, and no copy.
            if self.sent.kinds[earlier] == Kind.GOOD and keys[earlier] not in keys[earlier + 1 :]:
                return earlier
        return self.sent.add(self._plan[number].kind, self._plan[number].id, time.time())

    def body(self, number: int) -> bytes:
        kind, id, first, step = self._plan[number]
        filtered = kind == Kind.NEEDLESS and not self._has_a_ticket(number)
        alarm = {
            "id": id,
            "description": f"Link {number} down",
            "status": STEPS[step][0],
            "phase": "PENDING" if filtered else "FINALIZED",
            "severity": STEPS[step][1],
            "init_time": "2024-04-02T10:15:30",
            "services": [MAINTAINED if first % 9 == 0 else "GEANT-IP"],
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
        return self._plan[number].kind == Kind.NEEDLESS and number % 11 > 0


def _plan(dice: random.Random, *, lives: bool) -> Iterator[_Planned]:
    later: dict[int, _Planned] = {}
    for number, id in enumerate(_round_the_partitions()):
        if number in later:
            yield later.pop(number)
            continue
        early = number < len(_FIRST)
        [kind] = [_FIRST[number]] if early else dice.choices(list(_MIX), list(_MIX.values()))
        yield _Planned(kind, id, number)
        if lives and kind <= Kind.FLAKY and (early or dice.random() < _LIVING):
            place = number
            for step in range(1, len(STEPS) if early else dice.randint(3, len(STEPS))):
                place += PARTITIONS * (1 if early else dice.choice([1, 1, 4]))
                while place in later:
                    place += PARTITIONS  # which keeps to its partition's turn
                later[place] = _Planned(Kind.GOOD, id, number, step)


def _round_the_partitions() -> Iterator[int]:
    """Ids that visit each partition in turn, so that a silent one is stalled and not just idle."""
    ids = itertools.count(1)
    for wanted in itertools.cycle(range(PARTITIONS)):
        yield next(id for id in ids if partition_for(str(id).encode(), PARTITIONS) == wanted)
