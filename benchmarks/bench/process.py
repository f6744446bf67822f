"""A contestant's process, seen from outside."""

import asyncio
import contextlib
import re
import subprocess
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import httpx
import psutil

from benchmarks.bench.verify import Failed

_T = TypeVar("_T")

PATIENCE = 60.0
"""How long a contestant may show no progress."""


class Process:
    def __init__(
        self, command: Sequence[object], environment: Mapping[str, str], log: Path
    ) -> None:
        self._log = log
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                [*map(str, command)],
                cwd=log.parent,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.usage = psutil.Process(self._child.pid)

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def cpu(self) -> float:
        """Seconds, over all its threads."""
        return sum(self.usage.cpu_times()[:2])

    async def until(self, what: str, look: Callable[[], Awaitable[_T]], every: float = 0.02) -> _T:
        deadline = time.monotonic() + PATIENCE
        while not (seen := await look()):
            if self._child.poll() is not None or time.monotonic() > deadline:
                raise Failed(f"waited in vain for {what}. The log ends:\n{self.log[-2000:]}")
            await asyncio.sleep(every)
        return seen

    async def logged(self, pattern: str, times: int = 1) -> list[str]:
        async def found() -> list[str]:
            matches = re.findall(pattern, self.log)
            return matches if len(matches) >= times else []

        return await self.until(f"{pattern!r} in the log", found)

    def end(self) -> None:
        self._child.kill()
        self._child.wait()


class Worker(Process):
    async def ready(self) -> None:
        async def is_ready() -> bool:
            with contextlib.suppress(httpx.TransportError):
                return (await self._get("/readyz")).is_success
            return False

        await self.until("the worker to be ready", is_ready, every=0.1)

    async def metric(self, name: str) -> float:
        """The sum of its series."""
        text = (await self._get("/metrics")).text
        return sum(map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)))

    async def reaches(self, name: str, value: float) -> None:
        async def reached() -> bool:
            return await self.metric(name) == value

        await self.until(f"{name} to be {value}", reached, every=0.2)

    async def _get(self, path: str) -> httpx.Response:
        [address] = await self.logged(r"Serving .* at (http\S+)")
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=30) as client:
            return await client.get(address + path)
