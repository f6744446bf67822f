"""A throwaway Alertmanager on loopback: Debian's package, unpacked into the cache."""

import re
from contextlib import contextmanager

import httpx
import yaml

from streamapp.stack import ports
from streamapp.stack.processes import Command
from tests.support import debian
from tests.support.serving import serving


class Alertmanager:
    def __init__(self):
        self.address = f"{ports.HOST}:{ports.free_port()}"
        self.gossip = f"{ports.HOST}:{ports.free_port()}"
        self._client = httpx.Client(base_url=f"http://{self.address}", trust_env=False, timeout=30)

    def post(self, alerts):
        """As Prometheus does."""
        self._client.post("/api/v2/alerts", json=alerts).raise_for_status()

    def notifications(self):
        """How many it has sent."""
        pattern = r'alertmanager_notifications_total{integration="webhook"} (\d+)'
        return int(re.search(pattern, self._client.get("/metrics").text)[1])

    def answers(self):
        try:
            return self._client.get("/-/ready").is_success
        except httpx.ConnectError:
            return False


@contextmanager
def alertmanager(directory, settings, *options):
    """``options`` are more of the server's."""
    server = Alertmanager()
    directory.mkdir()
    (directory / "alertmanager.yml").write_text(yaml.safe_dump(settings))
    files = ["--config.file=alertmanager.yml", "--storage.path=data"]
    listen = [f"--web.listen-address={server.address}", f"--cluster.listen-address={server.gossip}"]
    command = Command([_relocated(directory), *files, *listen, *options], directory)
    with serving(command, directory / "alertmanager.log", server.answers):
        yield server


def _relocated(directory):
    """Debian's build has the path of its templates built in. A copy gets a relative one."""
    root, program = debian.unpacked("prometheus-alertmanager"), directory / "alertmanager"
    code = (root / "usr/bin/prometheus-alertmanager").read_bytes()
    program.write_bytes(code.replace(b"/usr/share/prometheus/", b"usr//share/prometheus/"))
    program.chmod(0o755)
    (directory / "usr").symlink_to(root / "usr")
    return program
