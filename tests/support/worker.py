import asyncio
import signal
import subprocess
import sys
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import eventually


class Worker:
    """A real `faust worker` process."""

    def __init__(self, directory, environment, port, faust_options=("-A", "streamapp.app")):
        self.url = f"http://127.0.0.1:{port}"
        self._log = directory / f"worker-{port}.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [Path(sys.executable).with_name("faust"), *faust_options, "worker"],
                cwd=directory,
                env=environment | {"STREAMAPP_MONITORING__ADDR": f"127.0.0.1:{port}"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def log(self):
        return self._log.read_text()

    async def get(self, path):
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=20) as client:
            return await client.get(self.url + path)

    async def status(self, path):
        """The HTTP status, or None while the worker is starting."""
        assert self.process.poll() is None, f"the worker has exited:\n{self.log}"
        try:
            return (await self.get(path)).status_code
        except httpx.TransportError:
            return None

    async def ready(self):
        async def is_ready():
            return await self.status("/readyz") == 200

        await eventually(is_ready)
        return self

    async def metric(self, name, **labels):
        """The sum of the series with these labels, or None if there is none."""
        lines = (await self.get("/metrics")).text.split("\n")
        families = text_string_to_metric_families("\n".join(it for it in lines if name in it))
        values = [
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    async def exited(self):
        """Wait for the process to end, and return its status."""
        return await asyncio.to_thread(self.process.wait, 60)

    async def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return await self.exited()

    async def kill(self):
        await self.stop(signal.SIGKILL)
