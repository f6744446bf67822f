"""`streamapp new` writes a project that needs no editing."""

import subprocess
import sys

import pytest

from streamapp.stack.installation import write_settings
from tests.support.waiting import eventually, until_equal


async def test_the_project_passes_its_test_and_runs_on_the_local_stack(site, stack):
    await site.cli("new", site.name)
    site.directory = project = site.directory / site.name
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    result = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert "1 passed" in result.stdout, result.stdout + result.stderr
    assert "run `streamapp stack up`" in (await site.cli("worker", expect=1)).stderr

    # The servers are shared with other tests, so this one keeps its own prefix and database.
    write_settings(stack)
    (project / ".streamapp").mkdir(exist_ok=True)
    (project / ".streamapp/stack").symlink_to(stack.directory)
    await site.worker(STREAMAPP_KAFKA__PREFIX=site.name, STREAMAPP_POSTGRES__URL=site.postgres_url)
    await site.cli("send", site.name, "messages.jsonl")
    await until_equal(lambda: site.sql("SELECT * FROM accounts"), [("ann", 1250)])
    [entry] = await eventually(lambda: site.dead_letters(site.name))
    assert entry["identity"] == ["p2"]


@pytest.mark.parametrize(("name", "advice"), [("My Orders", "lower-case"), ("taken", "not empty")])
async def test_a_bad_name_or_a_used_folder_is_refused(site, name, advice):
    (site.directory / "taken/notes").mkdir(parents=True)
    assert advice in (await site.cli("new", name, expect=1)).stderr
    assert sorted(path.name for path in site.directory.rglob("*")) == [
        "notes",
        "streamapp.toml",
        "taken",
    ]
