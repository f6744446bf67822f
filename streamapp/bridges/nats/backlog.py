"""The messages that have arrived from NATS and that Kafka has yet to confirm."""

import asyncio

from streamapp.bridges.base import Arrival, Inlet


class Backlog:
    """Writes whatever has gathered, at once: single messages when quiet, big batches when busy."""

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

    async def write_to(self, inlet: Inlet) -> None:
        """Returns once finished and empty."""
        while self.waiting or not self._finished:
            if not self.waiting:
                self._work.clear()
                await self._work.wait()
                continue
            batch, self.waiting, self.waiting_bytes = self.waiting, [], 0
            self.writing = len(batch)
            self.taken.set()
            await self._write(inlet, batch)
            self.writing = 0

    async def _write(self, inlet: Inlet, batch: list[Arrival]) -> None:
        await inlet.write(batch)
