"""One history, replayed in many ways. Each test begins with the effects lost."""

import asyncio
import json
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.replay.support import repair, send, settled, site_with_history, use_ledger
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("replay")

EARLY = {"early1", "early2"}
STRAGGLERS = {"retried", "part", "backlog", "foreign"}
LATE = {"late1", "late2", "edited", "sibling"}
EVERYTHING = EARLY | STRAGGLERS | LATE | {"part0"}


async def live(site):
    """Returns the time of the backup."""
    use_ledger(site, retry={"backoff": ["300ms"], "max_deliver": 1000})
    worker = await site.worker()
    await send(site, {"id": "early1"}, {"id": "early2"}, {"id": "retried", "gate": True})
    await send(site, b'{"id": "part0"}|{"id": "part", "gate": true}', b"{broken")
    await settled(worker, done=3, dead=1)
    await site.cli("pause", "jobs")
    await send(site, {"id": "backlog"})
    await site.produce(site.topics("jobs").input, [b'{"id": "foreign"}'])
    await asyncio.sleep(0.01)  # Kafka counts in milliseconds
    backup = datetime.now(UTC).isoformat()

    await site.sql("CREATE TABLE gate ();")
    await site.cli("resume", "jobs")
    await send(site, {"id": "late1"}, {"id": "late1"}, {"id": "late2"}, {"id": "x", "skip": True})
    await send(site, {"id": "dead", "permanent": "no"})
    await send(site, {"id": "waiting", "fail": 1, "retry_after": 3600})
    await repair(site, "redrive", "jobs", "{broken", body=b'{"id": "edited"}|{"id": "sibling"}')
    await settled(worker, done=len(EVERYTHING), duplicate=1, filtered=1, dead=2)
    await eventually(lambda: "Scheduling retry 1 for job waiting" in worker.log)
    await worker.stop()
    await send(site, {"id": "unread"}, {"id": "unread"})
    return backup


@pytest.fixture(scope="module")
def history(stack, tmp_path_factory):
    with site_with_history(stack, tmp_path_factory.mktemp("replay"), live) as made:
        yield made


@pytest.fixture
async def site(history):
    await history[0].sql("DELETE FROM effects; DELETE FROM calls;")
    return history[0]


async def replay(site, *options, expect=0):
    result = await site.cli("replay", "jobs", "--json", *options, expect=expect)
    return json.loads(result.stdout)


async def effects(site):
    found = [id for (id,) in await site.sql("SELECT id FROM effects")]
    assert len(found) == len(set(found))
    return set(found)


async def ends(site):
    topics = site.topics("jobs")
    names = topics.input, *topics.retries, topics.changelog, topics.dead_letters
    return [len(it) for it in await asyncio.gather(*map(site.records, names))]


async def test_it_restores_what_is_missing_and_touches_nothing_else(site):
    await site.sql("INSERT INTO effects (id) VALUES ('early1');")
    written = await ends(site)

    result = await site.cli("replay", "jobs", "--from", "start")

    assert [line.strip() for line in result.stdout.splitlines()] == [
        "18 read",
        "10 restored (had been missing)",
        "1 already present",
        "1 duplicates",
        "1 filtered",
        "3 dead letters or waiting for a retry",
        "2 not yet handled, and left to the workers",
        "0 failed",
    ]
    assert "Warning" not in result.stderr
    assert await effects(site) == EVERYTHING
    assert await site.count("calls") == 0
    assert await ends(site) == written


async def test_what_arrived_before_the_range_and_was_done_within_it_comes_back(site, history):
    report = await replay(site, "--from", history[1])
    # "part0" shares its record with a straggler.
    assert await effects(site) == STRAGGLERS | LATE | {"part0"}
    assert (report["from_before"], report["warnings"]) == (5, [])


async def test_a_range_can_end_and_a_time_without_a_zone_is_echoed(site, history):
    until = history[1].removesuffix("+00:00")
    result = await site.cli("replay", "jobs", "--from", "30d", "--to", until)
    assert f"names no zone, and is read as {until[:19].replace('T', ' ')} UTC" in result.stderr
    assert "past the input topic's retention of 14 days" in result.stderr
    assert await effects(site) == EVERYTHING - LATE


async def test_offsets_name_exact_records(site):
    [record] = [it for it in await site.records(site.topics("jobs").input) if b"late2" in it.value]
    place = f"{record.partition}:{record.offset}"
    assert (await replay(site, "--from", place, "--to", place))["read"] == 1
    assert await effects(site) == {"late2"}


async def test_a_dry_run_changes_nothing(site):
    report = await replay(site, "--from", "0", "--dry-run", "--republish")
    assert (report["would_check"], report["restored"]) == (len(EVERYTHING), 0)
    assert (await site.count("effects"), await site.count("calls")) == (0, 0)


async def test_republishing_sends_each_done_message_once(site):
    assert (await replay(site, "--from", "1h", "--republish"))["republished"] == len(EVERYTHING)
    assert sorted(await site.sql("SELECT id FROM calls")) == [(it,) for it in sorted(EVERYTHING)]


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
async def test_an_interrupted_replay_cleans_up_and_can_be_repeated(site, tmp_path, interruption):
    program = Path(sys.executable).with_name("streamapp")
    with subprocess.Popen(
        [program, "replay", "jobs", "--from", "start", "--rate", "0.02", "--json"],
        cwd=site.directory,
        env=site.environment | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert "Replaying jobs from the start" in process.stderr.readline()
            assert any("1 restored: reading partition 0" in line for line in process.stderr)
            assert list(tmp_path.iterdir())
        finally:
            process.send_signal(interruption)
        output, errors = process.communicate(timeout=30)
    assert (process.returncode, json.loads(output)["complete"]) == (1, False)
    assert errors.endswith("It is safe to run the same command again\n")
    assert not list(tmp_path.iterdir())

    report = await replay(site, "--from", "start")
    assert (report["already_present"], await effects(site)) == (1, EVERYTHING)


async def test_a_database_that_is_down_stops_it_and_blames_no_message(site):
    with Proxy(site.postgres_url) as proxy:
        proxy.refuse()
        site.environment["STREAMAPP_POSTGRES__URL"] = proxy.url
        try:
            result = await site.cli("replay", "jobs", "--from", "start", "--json", expect=1)
        finally:
            del site.environment["STREAMAPP_POSTGRES__URL"]
    assert "Error: postgres is down" in result.stderr
    assert "safe to run the same command again" in result.stderr
    assert json.loads(result.stdout)["failed"] == 0


async def test_a_schema_that_is_gone_is_created(site):
    await site.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public;")
    assert "was missing, and has been created" in str(await replay(site, "--from", "start"))
    assert await effects(site) == EVERYTHING


@pytest.mark.parametrize(
    ("options", "status", "complaint"),
    [
        (["--from", "10:15"], 1, "no partition 10"),
        (["--from", "20260402"], 1, "A bare number is an offset"),
        (["--from", "3", "--to", "2"], 1, "ends before it begins"),
        (["--from", "1h", "--to", "2h"], 2, "before --from"),
    ],
)
async def test_a_range_that_makes_no_sense_is_refused(site, options, status, complaint):
    assert complaint in (await site.cli("replay", "jobs", *options, expect=status)).stderr
