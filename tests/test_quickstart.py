"""The quickstart's commands, typed into one shell, do what the page says."""

import asyncio
import contextlib
import os
import re
import signal
import tempfile
from pathlib import Path

import asyncpg
import pytest

from streamapp.stack import SERVERS, Stack
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[1]
# A block of commands, and the excerpt of their output if the page shows one.
STEPS = re.findall(
    r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", (ROOT / "docs/quickstart.md").read_text(), re.S
)
FINISHED = b"--- finished ---\n"


class Shell:
    def __init__(self, process):
        self.process = process

    async def run(self, commands):
        self.process.stdin.write(commands.encode() + b"echo " + FINISHED)
        try:
            output = await self.process.stdout.readuntil(FINISHED)
        except asyncio.IncompleteReadError as error:
            pytest.fail(f"{commands}failed:\n{error.partial.decode()}")
        return output.removesuffix(FINISHED).decode()

    async def run_until_it_shows(self, commands, excerpt):
        """Ask again, as a reader would, while the worker has not got that far."""
        parts = (r"\s+".join(map(re.escape, part.split())) for part in excerpt.split("..."))
        pattern = re.compile(".*".join(parts), re.S)

        async def shown():
            output = await self.run(f"{commands.strip()} || true\n")
            print(output)  # pytest shows it on a failure
            return pattern.search(output) and output

        return await eventually(shown)


@pytest.fixture
async def shell():
    """In the clone. It exits when a command fails, and `mktemp` stays in a directory of ours."""
    with tempfile.TemporaryDirectory(prefix="streamapp-test-") as scratch:
        environment = {key: value for key, value in os.environ.items() if "STREAMAPP_" not in key}
        process = await asyncio.create_subprocess_exec(
            "bash",
            "-e",
            cwd=ROOT,
            env=environment | {"TMPDIR": scratch},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
        )
        yield Shell(process)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        for directory in Path(scratch).glob("*/.streamapp/stack"):
            Stack(directory).discard()
        for log in Path(scratch).glob("*/worker.log"):
            print(log.read_text())


async def test_a_reader_runs_a_pipeline_and_repairs_a_dead_letter(shell):
    *steps, (clean_up, _) = STEPS
    entry = "ID"
    for commands, excerpt in steps:
        if not excerpt:
            await shell.run(re.sub(r"\bID\b", entry, commands))
            continue
        output = await shell.run_until_it_shows(commands, excerpt)
        if "dlq list" in commands:
            (entry,) = re.findall(r"^(\S+) .* permanent ", output, re.M)

    directory = Path((await shell.run("pwd\n")).strip())
    stack = Stack(directory / ".streamapp/stack")
    database = await asyncpg.connect(stack.postgres_url)
    rows = await database.fetch("SELECT id, cents FROM orders ORDER BY id")
    await database.close()
    assert [tuple(row) for row in rows] == [("A1", 1250), ("B2", 990)]
    await shell.run_until_it_shows(f"streamapp dlq show {entry}", "resolved")
    assert f"127.0.0.1:{stack.port('monitoring')}" in (directory / "worker.log").read_text()

    await shell.run(clean_up)
    assert await shell.run("jobs -r\n") == ""
    assert [name for name in SERVERS if stack.running(name)] == []
