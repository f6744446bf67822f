"""Real worker processes, each restarted when it exits, as a service manager would."""

import asyncio
import contextlib
import os
import shutil
import signal
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path

import httpx

from benchmarks.chaos.history import History
from streamapp.settings.model import WorkerSettings
from streamapp.stack.ports import HOST, free_port

WORKERS = 3
TODAY = Path(__file__).parents[2]
"""The directory of today's code, as against a release's."""
_RESTART_DELAY = 0.5
_EXIT_LIMIT = WorkerSettings().shutdown_timeout + 5
_ANSWER_LIMIT = 60.0


class Worker:
    def __init__(self, name: str, code: Path, config: Path, logs: Path, history: History) -> None:
        self.name = name
        self.code = code
        """What its next start runs."""
        self._config = config
        self._store = config.with_name(name)
        self._log = logs / f"{name}.log"
        self._history = history
        self._address = f"{HOST}:{free_port()}"
        self._process: asyncio.subprocess.Process | None = None
        self._doomed: asyncio.subprocess.Process | None = None
        self._wipe = False
        self._supervisor = asyncio.create_task(self._supervise())

    async def answers(self, path: str, client: httpx.AsyncClient) -> None:
        """Wait for a 200, or record a hang."""
        deadline, answer = time.monotonic() + _ANSWER_LIMIT, "nothing"
        while time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):
                reply = await client.get(f"http://{self._address}{path}")
                if reply.is_success:
                    return
                answer = reply.text
            await asyncio.sleep(0.2)
        self._history.hangs.append(f"{self.name} answered {path} with {answer}")

    async def end(self, how: signal.Signals, *, wipe: bool = False) -> None:
        process = self._doomed = self._process
        self._wipe = wipe
        if process and process.returncode is None:
            process.send_signal(how)
            try:
                await asyncio.wait_for(process.wait(), _EXIT_LIMIT)
            except TimeoutError:
                self._history.hangs.append(f"{self.name} outlived {how.name} by {_EXIT_LIMIT:g} s")
                process.kill()
                await process.wait()
            else:
                if process.returncode not in (0, -how):
                    self._note_exit(process.returncode)

    async def freeze(self, seconds: float) -> None:
        process = self._process
        assert process
        with contextlib.suppress(ProcessLookupError):  # the supervisor has noted its exit
            process.send_signal(signal.SIGSTOP)
            await asyncio.sleep(seconds)
            process.send_signal(signal.SIGCONT)

    async def retire(self, how: signal.Signals) -> None:
        self._supervisor.cancel()
        await self.end(how)

    def _note_exit(self, status: int | None) -> None:
        words = self._log.read_text(errors="replace").rpartition("Starting streamapp")[2]
        if "lacks rights" in words and "Handling" not in words:
            return  # it is meant to refuse a start while a fault has its rights revoked
        lines = words.strip().split("\n")
        last = next((line for line in lines if "CRITICAL" in line), lines[-1])
        self._history.exits.append(f"{self.name} at {time.strftime('%X')}, with {status}: {last}")

    async def _supervise(self) -> None:
        while True:
            with self._log.open("ab") as log:
                self._process = await asyncio.create_subprocess_exec(
                    *(Path(sys.executable).with_name("faust"), "-A", "streamapp.app", "worker"),
                    cwd=self._config.parent,
                    env=environment(self.code, self._config)
                    | {
                        "STREAMAPP_MONITORING__ADDR": self._address,
                        "STREAMAPP_WORKER__DATA_DIR": str(self._store),
                    },
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Linux shares the cores out by session
                )
            status = await self._process.wait()
            if self._process is not self._doomed:
                self._note_exit(status)
            if self._wipe:
                shutil.rmtree(self._store)
                self._wipe = False
            await asyncio.sleep(_RESTART_DELAY)


class Fleet:
    def __init__(self, release: Path | None, config: Path, logs: Path, history: History) -> None:
        """It begins with the release's code, if it is given one."""
        self.release = release
        self.code = release or TODAY
        self._hire = lambda name: Worker(name, self.code, config, logs, history)
        self._client = httpx.AsyncClient(trust_env=False, timeout=10)
        self.workers = [self._hire(f"worker{n}") for n in range(1, WORKERS + 1)]

    async def answering(self, path: str = "/livez") -> None:
        await asyncio.gather(*(worker.answers(path, self._client) for worker in self.workers))

    async def roll(self, code: Path, pause: float = 0.0) -> None:
        """Restart one worker after another, each with this code."""
        self.code = code
        for worker in self.workers:
            await self.answering()
            await asyncio.sleep(0 if worker is self.workers[0] else pause)
            worker.code = code
            await worker.end(signal.SIGTERM)

    @contextlib.asynccontextmanager
    async def guest(self) -> AsyncIterator[None]:
        """One more worker, for the length of the block."""
        guest = self._hire("guest")
        try:
            await guest.answers("/livez", self._client)
            yield
        finally:
            await guest.retire(signal.SIGTERM)

    async def retire(self, how: signal.Signals = signal.SIGKILL) -> None:
        await asyncio.gather(*(worker.retire(how) for worker in self.workers))
        await self._client.aclose()


def environment(code: Path, config: Path) -> dict[str, str]:
    """Ours, without any setting that could point a worker at another installation."""
    kept = {name: value for name, value in os.environ.items() if "STREAMAPP_" not in name}
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # or each restart would compile everything again
    return kept | {"STREAMAPP_CONFIG": str(config), "PYTHONPATH": str(code)}
