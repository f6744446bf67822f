"""A real Prometheus with the shipped rules: the installed one, or Debian's, unpacked."""

import json
import shutil
from contextlib import contextmanager

import httpx
import yaml

from streamapp.stack import ports, processes
from streamapp.stack.processes import Command
from tests.support import debian
from tests.support.site import ROOT

FOLDER = ROOT / "deploy/prometheus"
RULES = {
    rule["alert"]: rule
    for file in sorted(FOLDER.glob("rules/*.yml"))
    for group in yaml.safe_load(file.read_text())["groups"]
    for rule in group["rules"]
}
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/streamapp.json").read_text())


def program(name):
    return shutil.which(name) or debian.unpacked("prometheus") / "usr/bin" / name


@contextmanager
def prometheus(target, directory):
    """Scrapes `target` twice a second, and gives a function that runs a query."""
    settings = yaml.safe_load((FOLDER / "prometheus.yml").read_text())
    settings["global"]["scrape_interval"] = "500ms"
    settings["rule_files"] = [str(FOLDER / it) for it in settings["rule_files"]]
    (job,) = settings["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": [target.removeprefix("http://")]}]
    (directory / "prometheus.yml").write_text(yaml.safe_dump(settings))
    address = f"{ports.HOST}:{ports.free_port()}"
    # Debian's build defaults to system paths.
    files = ["--config.file=prometheus.yml", "--storage.tsdb.path=prometheus-data"]
    command = Command([program("prometheus"), *files, f"--web.listen-address={address}"], directory)
    process = command.spawn(directory / "prometheus.log")
    client = httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=20)

    def query(expression):
        """(labels, value) for each series, or None while Prometheus is starting."""
        try:
            reply = client.get("/api/v1/query", params={"query": expression})
        except httpx.ConnectError:
            return None
        if reply.status_code == 503:
            return None
        assert reply.status_code == 200, f"{expression}: {reply.text}"
        return [(it["metric"], float(it["value"][1])) for it in reply.json()["data"]["result"]]

    try:
        yield query
    finally:
        client.close()
        processes.kill([process])
