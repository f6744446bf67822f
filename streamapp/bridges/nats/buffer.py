"""The messages that have arrived from NATS and that Kafka has yet to confirm."""

import asyncio
import math
import time

from streamapp.bridges.base import Arrival, InputProducer

LINGER = 0.06
"""How long the messages of a steady stream are left to gather.

Each write becomes a batch for every partition, and a batch costs as much as twenty messages.
Without the pause, a moderate stream fills the core with tiny batches that wait for each other.
"""
BRISK = 3
"""Messages in about that time from which on a pause is worth its delay."""
PLENTY = 500
PLENTY_BYTES = 2**20
"""Either is worth a write at once. A pause would only hold the source back, or overflow."""


class Pace:
    """Tells a brisk stream, which gains by a pause after each batch, from a trickle or a flood."""

    def __init__(self) -> None:
        self._recent = 0.0
        self._at = time.monotonic()

    def pause_after(self, count: int, size: int) -> float:
        before, self._at = self._at, time.monotonic()
        self._recent = self._recent * math.exp((before - self._at) / LINGER) + count
        return LINGER if self._recent >= BRISK and count < PLENTY and size < PLENTY_BYTES else 0


class WriteBuffer:
    """Writes whatever has gathered: single messages at once when quiet, big batches when busy."""

    def __init__(self, pace: Pace | None = None) -> None:
        """With a ``pace``, a steady stream gathers here. A source that stores is a better place."""
        self.waiting: list[Arrival] = []
        self.waiting_bytes = 0
        self.writing = 0
        self.taken = asyncio.Event()
        """Set whenever a write begins, and so makes room."""
        self._work = asyncio.Event()
        self._finished = False
        self._pace = pace

    def add(self, arrival: Arrival, size: int) -> None:
        if not self.waiting:
            self._work.set()
        self.waiting.append(arrival)
        self.waiting_bytes += size

    def finish(self) -> None:
        """Nothing more will be added."""
        self._finished = True
        self._work.set()

    async def write_to(self, producer: InputProducer) -> None:
        """Returns once finished and empty."""
        while self.waiting or not self._finished:
            if not self.waiting:
                self._work.clear()
                await self._work.wait()
                continue
            batch, size = self.waiting, self.waiting_bytes
            self.waiting, self.waiting_bytes = [], 0
            self.writing = len(batch)
            self.taken.set()
            await self._write(producer, batch)
            self.writing = 0
            await self._linger(len(batch), size)

    async def _linger(self, count: int, size: int) -> None:
        pause = self._pace and self._pace.pause_after(count, size)
        plenty = len(self.waiting) >= PLENTY or self.waiting_bytes >= PLENTY_BYTES
        if pause and not (plenty or self._finished):
            await asyncio.sleep(pause)

    async def _write(self, producer: InputProducer, batch: list[Arrival]) -> None:
        await producer.write(batch)
