"""What a Faust user would try with the app: it works, or says in a sentence what to do instead."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from streamapp.stack.ports import claim
from tests.support.waiting import eventually

PLAIN = """
import pathlib

@app.task
async def once():
    pathlib.Path("task").touch()

@app.timer(0.1)
async def often():
    pathlib.Path("timer").touch()

@app.page("/hello/")
async def hello(web, request):
    return web.json("hello")

@app.page("/send/")
async def send(web, request):
    await app.topic("other").send(value=b"")
"""


@pytest.fixture
def site(site):
    site.configure({"pipelines.jobs": {"module": "tests.support.pipelines", "source": "kafka"}})
    return site


def extend(site, code):
    """Add to the app from the pipeline's own folder, and return the name to give `faust -A`."""
    (site.directory / "mine.py").write_text(f"from streamapp.app import app\n{code}")
    return "mine"


async def faust(site, *arguments, app="streamapp.app"):
    return await asyncio.to_thread(
        subprocess.run,
        [Path(sys.executable).with_name("faust"), "-A", app, *arguments],
        cwd=site.directory,
        env=site.environment | {"STREAMAPP_MONITORING__ADDR": f"127.0.0.1:{claim(site.directory)}"},
        capture_output=True,
        text=True,
        timeout=100,
    )


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("@app.agent(app.topic('{dlq}'))\nasync def audit(stream): ...", "agent mine.audit"),
        ("app.Table('totals')", "table totals"),
        ("app.SetGlobalTable('seen')", "table seen"),
        ("@app.timer(1, on_leader=True)\nasync def tick(): ...", "tick, with on_leader"),
        ("@app.crontab('* * * * *', on_leader=True)\nasync def tick(): ...", "tick, with on_"),
        ("@app.task(on_leader=True)\nasync def once(): ...", "once, with on_leader"),
        ("@app.task\nasync def once():\n await app.topic('t').send(value=b'')", "producer"),
        ("@app.task\nasync def once():\n async for _ in app.topic('t').stream(): ...", "topic t"),
    ],
    ids=["agent", "table", "global table", "timer", "crontab", "task", "send", "stream"],
)
async def test_what_cannot_run_here_is_refused_in_one_sentence(site, code, named):
    app = extend(site, code.format(dlq=site.topics("jobs").dead_letters))
    result = await faust(site, "worker", app=app)
    assert "CRITICAL" in result.stderr, result.stderr
    [sentence] = [line for line in result.stderr.splitlines() if "CRITICAL" in line]
    assert named in sentence
    assert sentence.endswith("or move it to a Faust app of its own")
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)


async def test_a_failing_task_stops_the_worker_with_its_traceback(site):
    result = await faust(site, "worker", app=extend(site, "@app.task\nasync def once(): 1 / 0"))
    assert result.returncode == 1
    assert "ZeroDivisionError" in result.stderr
    assert "in once" in result.stderr


async def test_plain_tasks_timers_and_pages_work_and_so_does_datadir(site):
    options = "-A", extend(site, PLAIN), "--datadir", "elsewhere"
    worker = await site.launch(faust_options=options).ready()
    await eventually(lambda: all((site.directory / name).exists() for name in ("task", "timer")))
    assert (await worker.get("/hello/")).json() == "hello"
    assert await worker.status("/send/") == 500
    assert "Faust's producer cannot run" in worker.log
    await site.produce(site.topics("jobs").input, [b'{"id": 1}'])
    await eventually(lambda: site.count("effects"))
    assert list((site.directory / "elsewhere/0").glob("*changelog*"))
    assert not (site.directory / ".streamapp").exists()


async def test_agents_and_tables_list_ours(site):
    topics = site.topics("jobs")
    agents = json.loads((await faust(site, "--json", "agents")).stdout)
    assert [(agent["name"], agent["topic"].split()) for agent in agents] == [
        ("@jobs.input", [topics.input]),
        ("@jobs.retries", list(topics.retries)),
    ]
    assert topics.changelog in (await faust(site, "tables")).stdout
    assert (await faust(site, "models")).returncode == 0
    assert not (site.directory / ".streamapp").exists()


@pytest.mark.parametrize(
    ("command", "advice"),
    [("reset", "data_dir"), ("clean-versions", "data_dir"), ("livecheck", "streamapp check")],
)
async def test_other_commands_name_their_replacement(site, command, advice):
    result = await faust(site, command)
    [line] = result.stderr.splitlines()
    assert (result.returncode, advice in line) == (1, True)
