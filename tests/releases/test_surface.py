"""Today's code offers all that a release did. Both are run, so nobody keeps a list."""

import json
import os
import subprocess
import sys
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.releases.support import TODAY, counted, shipped_pipelines, use_code
from tests.support.waiting import eventually

SHIPPED = ("telegrams", "alarms")
BUILD_METRICS = ("streamapp_build_info", "python_info")  # their labels' values are versions


def test_python_names_commands_and_settings_only_gain(release):
    old_offers, old_demands = read_surface(release)
    offers, demands = read_surface(TODAY)

    assert old_offers >= {  # one of each kind, to show that the script sees them
        "streamapp.Http has the default timeout=10",
        "streamapp.testing.Harness.outcomes",
        "streamapp.stack.Stack.up takes names at position 1",
        "agents.alarms.Desk.find is async",
        "$ streamapp dlq redrive --force takes no value",
        "settings.kafka.partitions has the default 4",
        "settings.pipelines.alarms.rt.token_file",
    }
    assert_none("no longer offered", old_offers - offers)
    added = demands - old_demands
    assert_none("newly required", {f"{it}: {what}" for it, what in added if it in old_offers})


async def test_routes_metrics_and_loggers_only_gain(site, release):
    site.configure({"log.format": "json", "pipelines.routes.module": "tests.releases.routes"})
    async with shipped_pipelines(site):
        old = await read_worker(site, release)
        today = await read_worker(site, TODAY)

    assert old >= {
        "route GET /",
        "route POST /console/discard",
        "metric streamapp_messages_total has outcome=duplicate",
        "metric caatsm_processed is a counter",
        "logger streamapp.alarms",
    }
    assert_none("no longer offered", old - today)


def assert_none(title, facts):
    assert not facts, "\n".join([f"{title}:", *sorted(facts)])


def read_surface(code):
    script = [sys.executable, "-P", Path(__file__).with_name("surface.py")]
    environment = os.environ | {"PYTHONPATH": str(code)}
    result = subprocess.run(script, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    surface = json.loads(result.stdout)
    assert surface["code"] == [str(code)]
    return set(surface["offers"]), set(map(tuple, surface["demands"]))


async def read_worker(site, code):
    """Each pipeline gets a message first, since some series and every log line wait for one."""
    use_code(site, code)
    worker = await site.worker()
    file = site.directory / f"routes-{len(site.workers)}.json"
    await site.produce(f"{site.name}.routes.in", [json.dumps({"file": str(file)}).encode()])
    await counted(worker, "routes", done=1)
    for pipeline in SHIPPED:
        await site.produce(f"{site.name}.{pipeline}.in", [b"unreadable"])
        await counted(worker, pipeline, dead=1)

    async def is_indexed():
        name = "streamapp_dead_letters_open"
        return None not in [await worker.metric(name, pipeline=it) for it in (*SHIPPED, "routes")]

    await eventually(is_indexed)
    metrics = (await worker.get("/metrics")).text
    assert await worker.stop() == 0
    written = json.loads(file.read_text())
    assert written["code"] == str(code)
    routes = {f"route {it}" for it in written["routes"]}
    return {*routes, *metric_facts(metrics), *log_facts(worker.log)}


def metric_facts(text):
    for family in text_string_to_metric_families(text):
        yield f"metric {family.name} is a {family.type}"
        for sample in family.samples:
            for label, value in sample.labels.items():
                shown = "*" if sample.name in BUILD_METRICS else value
                yield f"metric {sample.name} has {label}={shown}"


def log_facts(log):
    """The manual names only the pipelines' loggers. The others follow the modules' names."""
    for event in map(json.loads, log.splitlines()):
        if event["logger"] in [f"streamapp.{it}" for it in SHIPPED]:
            yield f"logger {event['logger']}"
            yield from (f"log field {it}" for it in event)
