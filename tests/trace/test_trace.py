"""One history, asked about in many ways."""

import asyncio
import json
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import takewhile

import pytest

from streamapp.connections.kafka import Kafka
from streamapp.trace import scan, sieve, trace
from streamapp.trace.evidence import MAX_STORIES
from tests.replay.support import repair, send, settled, site_with_history, use_ledger
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("trace")

EDITS = [f"edited{number}" for number in range(4)]  # their keys fall in both partitions


async def live(site):
    use_ledger(site)
    site.configure({"pipelines.plain.module": "tests.replay.ledger"})
    worker, ids = await site.worker(), {}
    [ids["origin"]] = await send(site, {"id": "flaky", "fail": 2}, transport_id="Nats-77")
    await send(
        site,
        {"id": "skipped", "skip": True},
        {"id": "waiting", "fail": 1, "retry_after": 3600},
        {"id": "spent", "fail": 9},
        {"id": "redriven", "permanent": "not \x1b[31myet"},
        {"id": "discarded", "permanent": "never"},
        {"id": "blind", "trace": "raise"},
        {"id": "flaky2", "about": "flaky"},
        b'{"id": "\\u0061_b"}',
        b'{"id": "left"}|{"id": "right"}',
        b'{"id": "torn", \x1b[2J',
        *(f"junk {name}".encode() for name in EDITS),
        *[{"id": "storm"}] * (MAX_STORIES + 5),
    )
    await site.produce(site.topics("plain").input, [b"foreign"])
    await settled(worker, done=7, dead=8, filtered=1, duplicate=MAX_STORIES + 4)
    await asyncio.sleep(0.01)  # Kafka counts in milliseconds
    ids["midway"] = datetime.now(UTC)

    await send(site, {"id": "flaky"})
    ids["letter"] = await repair(site, "redrive", "jobs", '"redriven"', reason="fixed")
    await repair(site, "discard", "jobs", '"discarded"', reason="a test")
    await repair(site, "redrive", "jobs", '"spent"')
    for name in EDITS:
        await repair(site, "redrive", "jobs", f"junk {name}", body=f'{{"id": "{name}"}}'.encode())
    await settled(worker, done=12, dead=9, duplicate=MAX_STORIES + 5)
    await settled(worker, "plain", done=1)
    await eventually(lambda: "Scheduling retry 1 for job waiting" in worker.log)
    await worker.stop()
    await send(site, {"id": "unread"})
    await site.produce(site.topics("jobs").dead_letters, [b"not ours: torn"])
    return ids


@pytest.fixture(scope="module")
def history(stack, tmp_path_factory):
    with site_with_history(stack, tmp_path_factory.mktemp("trace"), live) as made:
        yield made


@pytest.fixture
async def ask(history):
    site, _ = history
    plans = {name: site.plan(name) for name in ("jobs", "plain")}

    async def ask(id, pipeline="jobs", **options):
        return await trace(Kafka(site.settings.kafka), [plans[pipeline]], id, **options)

    yield ask
    await plans["jobs"].pipeline.needs[0].close()


def outline(found):
    return [(it.state, " ".join(event.kind for event in it.events)) for it in found.stories]


FLAKY = [("done", "received failed failed done"), ("duplicate", "received duplicate")]
REDRIVEN = [("done", "received failed dead_letter redriven done")]
SPENT = "failed failed failed dead_letter"


@pytest.mark.parametrize(
    ("id", "expected"),
    [
        ("flaky", FLAKY),
        (" FLAKY ", FLAKY),
        ("Nats-77", FLAKY),
        ("skipped", [("filtered", "received filtered")]),
        ("waiting", [("waiting", "received failed waiting")]),
        ("spent", [("dead", f"received {SPENT} redriven {SPENT}")]),
        ("redriven", REDRIVEN),
        ("discarded", [("discarded", "received failed dead_letter discarded")]),
        ("torn", [("dead", "received failed dead_letter")]),
        ("unread", [("queued", "received")]),
        ("right", [("done", "received done")]),
        ("a-b", [("done", "received done")]),  # nowhere in the body
        ("flak", []),
        *((name, REDRIVEN) for name in EDITS),
    ],
)
async def test_each_fate_is_told(ask, id, expected):
    assert outline(await ask(id)) == expected


async def test_a_story_has_the_errors_the_twin_and_the_row(ask, history):
    site, ids = history
    original, duplicate = (await ask(ids["origin"])).stories
    assert [event.text for event in original.events[1:]] == [
        "attempt 1: TransientError: job flaky failed",
        "attempt 2: TransientError: job flaky failed",
        "effect flaky",
    ]
    assert duplicate.events[-1].text == f"of {ids['origin']}"
    [(row,)] = await site.sql("SELECT position FROM effects WHERE id = 'flaky'")
    assert (original.effect, original.identity) == (f"row {row}", ["flaky"])


async def test_a_dead_letters_id_is_found_whatever_the_range(ask, history):
    long_ago = datetime.now(UTC) - timedelta(days=400)
    found = await ask(history[1]["letter"], until=long_ago)
    assert outline(found) == REDRIVEN
    assert found.stories[0].events[3].text == "by ana: fixed"


async def test_what_is_found_in_the_range_is_followed_beyond_it(ask, history):
    midway = history[1]["midway"]
    assert outline(await ask("redriven", until=midway)) == REDRIVEN
    assert outline(await ask("redriven", since=midway)) == REDRIVEN
    assert outline(await ask("skipped", since=midway)) == []


async def test_another_producers_record_is_found_by_its_position(ask, history):
    found = await ask(f"{history[0].topics('plain').input}:0:0", "plain")
    assert outline(found) == [("done", "received done")]


async def test_a_failing_trace_step_spoils_nothing_else(ask):
    [story] = (await ask("blind")).stories
    assert (story.state, story.effect) == ("done", None)
    assert story.effect_error == "ValueError: cannot look"


async def test_what_the_settings_would_do_today_is_not_taken_for_what_happened(history):
    plan = history[0].plan("jobs")
    plan = replace(plan, pipeline=copy(plan.pipeline))
    plan.pipeline.accept = lambda message: bool(message.json.get("skip"))
    kafka = Kafka(plan.settings.kafka)
    try:
        done, filtered = [await trace(kafka, [plan], id) for id in ("a-b", "skipped")]
    finally:
        await plan.pipeline.needs[0].close()
    assert outline(done) == [("done", "received done")]
    assert outline(filtered) == [("unknown", "received unknown")]  # False gives no reason to keep


async def test_the_answer_is_bounded(ask):
    found = await ask("storm")
    assert (len(found.stories), found.truncated) == (MAX_STORIES, True)


async def test_a_search_that_reads_in_rounds_finds_the_same(ask, monkeypatch):
    whole = [(await ask(id)).stories for id in ("flaky", "storm", "torn")]
    monkeypatch.setattr(scan, "_FIRST_ROUND", 4)
    told = []
    assert [
        (await ask(id, progress=told.append)).stories for id in ("flaky", "storm", "torn")
    ] == whole
    done = [it.done for it in takewhile(lambda it: it.step == "Searching messages", told)]
    assert (done, done[-1]) == (sorted(done), told[0].total)


async def test_a_search_that_gives_up_on_a_common_text_says_so(ask, monkeypatch):
    monkeypatch.setattr(sieve, "MOST_SEEN", 10)
    found = await ask("stor")
    assert (found.stories, "only the newest were decoded" in found.caveats[0]) == ([], True)


async def test_the_command_prints_text_as_text_and_says_where_it_looked(history):
    site, _ = history
    torn, redriven, missing = await asyncio.gather(
        site.cli("trace", "torn"),
        site.cli("trace", "redriven", "--json", "--pipeline", "jobs", "--from", "start"),
        site.cli("trace", "nobody", expect=1),
    )
    assert ": an open dead letter\n" in torn.stdout
    assert r'"torn", \x1b[2J' in torn.stdout
    assert "Searched jobs, plain from " in torn.stdout
    [story] = json.loads(redriven.stdout)["stories"]
    assert story["events"][1]["text"] == "attempt 1: PermanentError: not \x1b[31myet"
    assert "--from 7d" in missing.stderr
