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
        self.helpers: list[Process] = []
        """Other processes of the same contestant."""

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def cpu(self) -> float:
        """Seconds, over all its threads and its helpers."""
        return sum(self.usage.cpu_times()[:2]) + sum(helper.cpu() for helper in self.helpers)

    def peak_megabytes(self) -> float:
        """Linux's own high-water mark, which no sampling can miss. Elsewhere the present size."""
        status = Path(f"/proc/{self.usage.pid}/status")
        if status.exists() and (peak := re.search(r"VmHWM:\s*(\d+)", status.read_text())):
            return int(peak[1]) * 1024 / 1e6
        return self.usage.memory_info().rss / 1e6

    async def until(
        self,
        what: str,
        look: Callable[[], Awaitable[_T]],
        every: float = 0.02,
        patience: float = PATIENCE,
    ) -> _T:
        deadline = time.monotonic() + patience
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

    async def output(self) -> str:
        """Wait for a command to end well."""
        try:
            if not await asyncio.to_thread(self._child.wait, PATIENCE):
                return self.log
        except subprocess.TimeoutExpired:
            pass
        raise Failed(f"a command failed or hung. Its output ends:\n{self.log[-2000:]}")

    def end(self) -> None:
        self._child.kill()
        self._child.wait()


class Worker(Process):
    _address = ""

    async def stop(self) -> None:
        """In good order, so that it commits its offsets and leaves its group."""
        self.usage.terminate()
        await self.output()

    async def ready(self) -> None:
        async def is_ready() -> bool:
            with contextlib.suppress(httpx.TransportError):
                return (await self._get("/readyz")).is_success
            return False

        await self.until("the worker to be ready", is_ready, every=0.1)

    async def metric(self, name: str, label: str = "") -> float:
        """The sum of its series, or of those with this text in their labels."""
        text = (await self._get("/metrics")).text
        series = re.findall(rf"^{name}({{.*}})? (\S+)$", text, re.MULTILINE)
        return sum(float(value) for labels, value in series if label in labels)

    async def runs(self, code: Path) -> None:
        if not await self.metric("bench_code", f'"{code}"'):
            raise Failed(f"the worker did not run the code in {code}")

    async def reaches(self, name: str, value: float) -> None:
        async def reached() -> bool:
            return await self.metric(name) == value

        await self.until(f"{name} to be {value}", reached, every=0.2)

    async def page(self, path: str) -> str:
        return (await self._get(path)).text

    async def _get(self, path: str) -> httpx.Response:
        if not self._address:
            [self._address] = await self.logged(r"Serving .* at (http\S+)")
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=30) as client:
            return await client.get(self._address + path)
