"""What all runs share: the servers, the peers' environment, and the order of the runs."""

import asyncio
import contextlib
import subprocess
import sys
import time
import venv
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import psutil

from benchmarks.bench.process import Process
from benchmarks.bench.verify import Failed
from streamapp.stack import Stack

ROOT = Path(__file__).parents[2]
HOME = ROOT / ".streamapp" / "bench"
RELEASE = "de1fc9f"

Figures: TypeAlias = dict[str, float]
"""What one run measured."""
Runs: TypeAlias = dict[str, list[Figures]]
"""By contestant."""
Count: TypeAlias = Callable[[], Awaitable[int]]


@dataclass
class Lab:
    stack: Stack
    scratch: Path
    runs: int
    quick: bool

    def size(self, full: int) -> int:
        return full // 10 if self.quick else full

    async def alternate(self, contestants: Mapping[str, Callable[[], Awaitable[Figures]]]) -> Runs:
        """Each in turn, so that a slow spell of the machine falls on all alike."""
        runs: Runs = {name: [] for name in contestants}
        for _ in range(self.runs):
            for name, run in contestants.items():
                runs[name].append(await self._once(name, run))
        return runs

    async def _once(self, name: str, run: Callable[[], Awaitable[Figures]]) -> Figures:
        psutil.cpu_times_percent()  # the next call covers the time since this one
        try:
            figures = await run()
        except Failed as failure:
            raise Failed(f"{name}: {failure}") from None
        # What the host of a virtual machine took away, which explains many a bad run.
        figures["stolen_percent"] = getattr(psutil.cpu_times_percent(), "steal", 0.0)
        figures = {key: round(value, 3) for key, value in figures.items()}
        shown = ", ".join(f"{key} {value:,.1f}" for key, value in figures.items())
        print(f"  {name}: {shown}", file=sys.stderr)
        return figures

    async def race(
        self, process: Process, done: Count, total: int, messages: int, ahead: int = 0
    ) -> Figures:
        """Time from now until ``done`` counts ``total``, for which it handles ``messages``.

        ``ahead`` of the total were done before now.
        """

        async def moved() -> int:
            now = await done()
            return now if now > count else 0

        count, servers = ahead, self._servers_cpu()
        started, cpu = time.monotonic(), process.cpu()
        while count < total:
            # Counting costs the servers time, so it is frequent only near the end.
            left = (time.monotonic() - started) * (total - count) / max(count - ahead, 1)
            await asyncio.sleep(min(max(left / 3, 0.01), 0.5))
            count = await process.until(f"more than {count:,} of {total:,} results", moved)
        seconds, handled = time.monotonic() - started, messages * (1 - ahead / total)
        return {
            "rate": handled / seconds,
            "cpu_us": (process.cpu() - cpu) / handled * 1e6,
            "servers_cpu_us": (self._servers_cpu() - servers) / handled * 1e6,
        }

    def _servers_cpu(self) -> float:
        total = 0.0
        for pid in filter(None, map(self.stack.pid, self.stack.names)):
            server = psutil.Process(pid)
            for process in (server, *server.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    total += sum(process.cpu_times()[:4])  # with its children that have ended
        return total

    @cached_property
    def peers_python(self) -> Path:
        """An environment of their own, made on first use."""
        home, wanted = HOME / "peers", Path(__file__).with_name("peers") / "requirements.txt"
        python, stamp = home / "bin" / "python", home / wanted.name
        if not (python.exists() and stamp.exists() and stamp.read_text() == wanted.read_text()):
            print(f"Installing the peers into {home}", file=sys.stderr)
            venv.create(home, clear=True, symlinks=True)
            pip = [sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check"]
            if subprocess.call([*pip, "install", "--quiet", "-r", wanted], stdout=sys.stderr):
                raise Failed("pip could not install the peers, for the reason above")
            stamp.write_text(wanted.read_text())
        return python

    def release(self, commit: str) -> Path:
        """A directory with that commit's packages, from git's history."""
        command = ["git", "archive", commit, "streamapp", "tables", "agents"]
        archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE)
        if archive.returncode:
            raise Failed(f"git cannot give the release {commit}: git fetch --unshallow")
        (directory := self.scratch / commit).mkdir(exist_ok=True)
        subprocess.run(["tar", "-xf", "-"], cwd=directory, input=archive.stdout, check=True)
        return directory
