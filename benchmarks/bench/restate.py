"""Installs Restate's server, and starts it on loopback with the peer subscribed to the input."""

import contextlib
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import httpx
import tomli_w

from benchmarks.bench.lab import HOME, Lab
from benchmarks.bench.process import Process
from benchmarks.bench.site import Site
from benchmarks.bench.verify import Failed

VERSION = "1.8.1"
_HOST = "127.0.0.1"


async def start(lab: Lab, site: Site) -> Process:
    """The service's process, with the server as its helper."""
    node, admin, ingress, endpoint = (
        lab.stack.port(f"bench-restate-{role}") for role in ("node", "admin", "ingress", "endpoint")
    )
    settings = {
        "disable-telemetry": True,
        "listen-mode": "tcp",
        "bind-ip": _HOST,
        "advertised-host": _HOST,
        "bind-port": node,
        "log-filter": "warn",
        "default-num-partitions": 4,
        "default-journal-retention": "0s",
        "admin": {"bind-address": f"{_HOST}:{admin}", "disable-web-ui": True},
        "ingress": {"bind-address": f"{_HOST}:{ingress}"},
    }
    (config := site.directory / "restate.toml").write_text(tomli_w.dumps(settings))
    server = site.start([_installed(), "--no-logo", "--config-file", config])
    service = site.peer("restate_inserts", str(endpoint))
    service.helpers.append(server)
    await service.logged("running on")

    brokers = ",".join(site.settings.kafka.brokers)
    requests = {
        "deployments": {"uri": f"http://{_HOST}:{endpoint}"},
        "kafka-clusters": {"name": "bench", "properties": {"bootstrap.servers": brokers}},
        "subscriptions": {
            "source": f"kafka://bench/{site.topics.input}",
            "sink": "service://Events/insert",
            "options": {"auto.offset.reset": "earliest", "fetch.wait.max.ms": "50"},
        },
    }
    async with httpx.AsyncClient(base_url=f"http://{_HOST}:{admin}", trust_env=False) as client:
        for path, request in requests.items():
            await server.until(f"Restate's {path}", partial(_create, client, path, request), 0.2)
    return service


async def _create(client: httpx.AsyncClient, path: str, request: object) -> bool:
    """False while the server is still starting."""
    with contextlib.suppress(httpx.TransportError):
        reply = await client.post(path, json=request)
        if reply.is_client_error:
            raise Failed(f"Restate refused {path}: {reply.text}")
        return reply.is_success
    return False


def _installed() -> Path:
    """The binary itself, since its launcher would leave it running when killed."""
    home, binary = HOME / f"restate-{VERSION}", "node_modules/@restatedev/*/bin/restate-server"
    if not any(home.glob(binary)):
        if not shutil.which("npm"):
            raise Failed("Restate's server is installed with npm, which is not on the PATH")
        print(f"Installing Restate into {home}", file=sys.stderr)
        # Its only install script reports the installation.
        options = ["--ignore-scripts", "--no-package-lock", "--no-audit", "--prefix", home]
        package = f"@restatedev/restate-server@{VERSION}"
        if subprocess.call(["npm", "install", *options, package], stdout=sys.stderr):
            raise Failed("npm could not install Restate, for the reason above")
    return next(home.glob(binary))
