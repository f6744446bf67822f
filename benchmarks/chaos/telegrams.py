"""The run's telegrams."""

import contextlib
import random
import re
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from functools import partial

from agents.telegrams.samples import heading_id, telegram
from benchmarks.chaos.history import STRANGER, Kind, Sent
from benchmarks.chaos.jetstream import connect
from benchmarks.chaos.traffic import Publish

SUBJECT, STREAM, CONSUMER = "telegram.serial", "TELEGRAMS", "streamapp-telegrams"
OUTPUT_SUBJECT, OUTPUT = "telegram.json", "OUTPUT"

_FLIGHTS = 200
"""Few enough that a batch has several telegrams of each, whose order could go wrong."""
_COPIES = 0.02
# Seconds between them, whatever the rate: each refusal costs a search through its batch.
_ODD_ONES = ((Kind.HOPELESS, 20.0), (Kind.FLAKY, 3.0), (Kind.POISON, 0.5))
_HOPELESS_TAKES = 30.0

_PER_CHANNEL = 10_000
_CHANNELS = {heading_id(n)[:3].encode(): n for n in range(0, 100_000_000, _PER_CHANNEL)}
_ID = re.compile(rb"([A-Z]{3})(\d{4})")


def number_in(text: bytes) -> int:
    """From a message_id, or from text whose first word of that shape is one."""
    found = _ID.search(text)
    return _CHANNELS[found[1]] + int(found[2]) if found and found[1] in _CHANNELS else STRANGER


class Telegrams:
    def __init__(self, sent: Sent, seed: int, rate: float, seconds: float, url: str) -> None:
        self.sent = sent
        self.rate = rate
        self._url = url
        self._dice = random.Random(f"telegrams {seed}")
        self._when = datetime.now(UTC)
        self._odd_ones = [(kind, max(int(gap * rate), 10)) for kind, gap in _ODD_ONES]
        self._last_hopeless = max(seconds - _HOPELESS_TAKES, 1) * rate

    def next(self) -> int:
        dice, number = self._dice, len(self.sent)
        if (earlier := self.sent.to_repeat(dice, _COPIES)) is not None:
            return earlier
        return self.sent.add(self._kind(number), dice.randrange(_FLIGHTS), time.time())

    def body(self, number: int) -> bytes:
        flight = f"CCA{100 + self.sent.keys[number]}"
        body = telegram(number, when=self._when, flight=flight)
        match self.sent.kinds[number]:
            case Kind.POISON if number % 2:
                return body.replace(flight.encode(), b"?")
            case Kind.POISON:
                return body.replace(b"(", b"\xff\0")
            case Kind.FLAKY:  # refusals.sql goes by the priority
                return body.replace(b"\nFF ", b"\nDD " if number % 2 else b"\nKK ")
            case Kind.HOPELESS:
                return body.replace(b"\nFF ", b"\nSS ")
        return body

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Publish]:
        async with connect(self._url) as nats:
            yield partial(nats.publish, SUBJECT)

    def _kind(self, number: int) -> Kind:
        if number == 0:
            return Kind.HOPELESS  # so that even the shortest run has one
        for kind, every in self._odd_ones:
            too_late = kind == Kind.HOPELESS and number > self._last_hopeless
            if self._dice.random() * every < 1 and not too_late:
                return kind
        return Kind.GOOD
