"""The messages that have arrived from NATS and that Kafka has yet to confirm."""

import asyncio

from streamapp.bridges.base import Arrival, InputProducer

LINGER = 0.055
"""The longest pause after a small write.

Each write becomes a batch for every partition, and a batch costs as much as twenty messages.
Without the pause, a moderate stream fills the core with tiny batches that wait for each other.
"""
BRISK = 6
"""A write of this many earns the whole pause, and a lone message none."""
PLENTY = 500
PLENTY_BYTES = 2**20
"""Either is worth a write at once. A pause would only hold the source back, or overflow."""


class WriteBuffer:
    """Writes whatever has gathered: single messages at once when quiet, big batches when busy."""

    def __init__(self) -> None:
        self.waiting: list[Arrival] = []
        self.waiting_bytes = 0
        self.writing = 0
        self.taken = asyncio.Event()
        """Set whenever a write begins, and so makes room."""
        self._work = asyncio.Event()
        self._finished = False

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
            count = len(batch) + len(self.waiting)
            small = size + self.waiting_bytes < PLENTY_BYTES
            if 1 < count < PLENTY and small and self._can_gather and not self._finished:
                await asyncio.sleep(LINGER * min(count / BRISK, 1))

    @property
    def _can_gather(self) -> bool:
        """Whether the source goes on sending while nothing is written."""
        return True

    async def _write(self, producer: InputProducer, batch: list[Arrival]) -> None:
        await producer.write(batch)
