"""The demo's worker: an ordinary ``faust worker`` process, and the commands beside it."""

import os
import subprocess
import sys
from pathlib import Path

import httpx

from streamapp.errors import StreamappError
from streamapp.stack import Stack


class DemoWorker:
    def __init__(self, stack: Stack, config: Path) -> None:
        self.url = f"http://127.0.0.1:{stack.port('monitoring')}"
        self._stack = stack
        self._environment = {
            k: v for k, v in os.environ.items() if not k.startswith(("STREAMAPP_", "CAATSM_"))
        } | {"STREAMAPP_CONFIG": str(config)}
        self._log = stack.directory / "worker.log"
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "faust", "-A", "streamapp.app", "worker"],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._stack.adopt(self._process.pid)

    def kill(self) -> None:
        assert self._process
        self._process.kill()
        self._process.wait()

    def command(self, *arguments: str) -> list[str]:
        """Run ``streamapp`` in the stack's directory, and return the lines that it prints."""
        ended = subprocess.run(
            [sys.executable, "-P", "-c", "from streamapp.cli import main; main()", *arguments],
            cwd=self._stack.directory,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if ended.returncode:
            raise StreamappError(
                f"`streamapp {' '.join(arguments)}` failed: {ended.stderr.strip()}"
            )
        return ended.stdout.splitlines()

    async def obstacles(self) -> list[str]:
        """Why ``/readyz`` answers 503; empty when the worker is ready."""
        assert self._process
        if self._process.poll() is not None:
            raise StreamappError(f"the worker has exited: {self.logged('')[-1]}")
        try:
            async with httpx.AsyncClient(trust_env=False, verify=False) as client:
                return list((await client.get(f"{self.url}/readyz")).json().get("reasons", []))
        except httpx.TransportError:
            return ["it is starting"]

    def logged(self, text: str) -> list[str]:
        """The messages in its log that contain this text."""
        lines = self._log.read_text(errors="replace").splitlines()
        return [line.split(" - ", 2)[-1] for line in lines if text in line]
