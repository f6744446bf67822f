"""An upgrade: a release stores some of everything, and today's code carries on from there."""

import asyncio
import base64
import json
import shutil

import pytest

from tests.alarms.support import BuiltinOffice
from tests.alarms.support import body as alarm
from tests.releases.support import TODAY, ask, counted, send, shipped_pipelines, use_code
from tests.support.waiting import until_equal
from tests.telegrams.support import arrival

# A duplicate writes its marker again, so each of the two rounds of repeats has its own messages.
TELEGRAMS = [arrival("TMQ0001"), arrival("TMQ0002", "CES5678")]
ALARMS = [alarm(1), alarm(2, services=["LHCONE"])]  # a ticket, and a comment on maintenance
DONE = [b"first", b"long" * 100]  # the second's marker has a hash for its key
WAITING = [b"retried stuck", b"tomorrow postponed"]
DEAD = {
    "open": b"open refused",
    "discarded": b"discarded refused",
    "edited": b"edited refused",
    "redriving": b"redriving refused",
    "binary": b"binary refused \xff\xfe\x00",
    "oversized": b"oversized " + b"".join(b"%07d" % number for number in range(300_000)),
}
SHIPPED_TABLES = [
    "aviation.telegrams",
    "dashboard_alarm",
    "alarm_intents",
    "desk_tickets",
    "desk_comments",
]


@pytest.mark.timeout(480)  # It starts some forty processes.
async def test_todays_code_carries_on_where_a_release_stopped(site, release):
    data_dir = site.directory / "data"
    site.configure(
        {
            "kafka.session_timeout": "20s",  # Commands that run at once must not starve the worker.
            "worker.data_dir": str(data_dir),
            "pipelines.parcels.module": "tests.releases.parcels",
            "pipelines.parcels.retry": {"backoff": ["1s"], "max_deliver": 1000},
        }
    )
    async with shipped_pipelines(site) as broker:
        use_code(site, release)
        ids = await store_some_of_everything(site)
        assert list(data_dir.rglob("*.sst")), "the release left no local store"
        assert await site.sql("SELECT DISTINCT code FROM calls") == [(str(release),)]
        rows = await read_rows(site, SHIPPED_TABLES)
        reports = await read_reports(site, ids, release)

        use_code(site, TODAY)
        assert without_additions(await read_reports(site, ids, TODAY), reports) == reports
        await check_the_index_refills(site, reports["export"])

        worker = await site.worker()
        await check_repeats_are_duplicates(site, worker, 0)
        await check_the_pause_holds_until_resumed(site, worker)
        await check_retries_go_on(site, release)
        await check_dead_letters_can_be_redriven(site, worker, ids)
        assert await worker.stop() == 0

        shutil.rmtree(data_dir)
        worker = await site.worker()
        await check_repeats_are_duplicates(site, worker, 1)
        await counted(worker, "parcels", duplicate=1, done=0)
        await check_the_effects_own_guards(site, worker)
        await check_replay_restores_rows(site)

        assert without_additions(await read_rows(site, SHIPPED_TABLES), rows) == rows
        assert len(await broker.published()) == len(TELEGRAMS)
        assert await delivered(site) == sorted([*map(bytes.decode, DONE), "retried", *DEAD])
        assert len(await calls(site, "tomorrow")) == 1, "a retry ran before it was due"


async def store_some_of_everything(site):
    """Leaves the parcels paused and no worker running. Returns the dead letters' ids by name."""
    worker = await site.worker()
    await site.sql("INSERT INTO dashboard_alarm VALUES (1), (2)")
    await BuiltinOffice(site).plan(services=["LHCONE"])
    await asyncio.gather(
        send(site, "telegrams", *TELEGRAMS),
        send(site, "alarms", *ALARMS),
        send(site, "parcels", *DONE, *WAITING, *DEAD.values()),
    )
    await counted(worker, "telegrams", done=len(TELEGRAMS))
    await counted(worker, "alarms", done=len(ALARMS))
    await counted(worker, "parcels", done=len(DONE), dead=len(DEAD))

    ids = {it["body"].split()[0]: it["id"] for it in await export(site)}
    await asyncio.gather(
        site.cli("dlq", "discard", ids["discarded"], "--by", "ana", "--reason", "a test parcel"),
        site.cli("dlq", "redrive", ids["edited"], "--body-file", "-", input=b"edited by hand"),
    )
    await counted(worker, "parcels", done=len(DONE) + 1)
    await site.cli("pause", "parcels", "--reason", "upgrading")
    assert await worker.stop() == 0
    await site.cli("dlq", "redrive", ids["redriving"])
    await site.sql("DELETE FROM closed_roads")

    assert [await site.count(table) for table in SHIPPED_TABLES] == [2, 2, 2, 2, 1]
    return ids


async def read_reports(site, ids, code):
    """What the commands say about the stored data, while no worker runs."""
    status = await ask(site, "status")  # alone, since it gives the index only a few seconds
    exported, listed, edited, replay, oversized, *traces = await asyncio.gather(
        export(site),
        ask(site, "dlq", "list", "--status", "any"),
        ask(site, "dlq", "show", ids["edited"]),
        ask(site, "replay", "parcels", "--from", "start", "--dry-run"),
        site.cli("dlq", "show", ids["oversized"], "--body"),
        *(ask(site, "trace", name) for name in ("first", "retried", "TMQ0001")),
    )
    stories = [story for trace in traces for story in trace["stories"]]
    assert stories[0].pop("effect") == str(code), "the command ran other code"
    assert [story["state"] for story in stories] == ["done", "waiting", "done"]
    assert {it["id"]: exact_body(it) for it in exported} == {ids[it]: DEAD[it] for it in DEAD}
    assert oversized.stdout.encode() == DEAD["oversized"]
    assert {it["id"]: it["status"] for it in listed["entries"]} == {
        **dict.fromkeys(ids.values(), "open"),
        ids["discarded"]: "discarded",
        ids["edited"]: "resolved",
        ids["redriving"]: "redriving",
    }
    [parcels] = [it for it in status if it["pipeline"] == "parcels"]
    assert (parcels["pause"]["reason"], parcels["retries_waiting"]) == ("upgrading", len(WAITING))
    assert replay["dead_or_waiting"] == len(DEAD) + len(WAITING)
    return {
        "export": exported,
        "list": listed,
        "status": status,
        "show": edited,
        "replay": [replay[it] for it in ("read", "dead_or_waiting", "not_yet_handled")],
        "trace": [  # without the wording, which may change
            (it["origin"], it["identity"], [event["kind"] for event in it["events"]])
            for it in stories
        ],
    }


async def check_the_index_refills(site, exported):
    await site.cli("dlq", "reindex")
    assert without_additions(await export(site), exported) == exported


async def check_repeats_are_duplicates(site, worker, which):
    await send(site, "parcels", DONE[which])
    await asyncio.gather(
        send(site, "telegrams", TELEGRAMS[which]), send(site, "alarms", ALARMS[which])
    )
    await counted(worker, "telegrams", duplicate=1, done=0)
    await counted(worker, "alarms", duplicate=1, done=0)


async def check_the_pause_holds_until_resumed(site, worker):
    """The parcels' repeat, redrive and retry have waited while the other pipelines worked."""
    assert await worker.metric("streamapp_paused", pipeline="parcels") == 1
    assert await site.sql("SELECT name FROM calls WHERE code = $1", str(TODAY)) == []
    assert await worker.metric("streamapp_messages_total", pipeline="parcels") == 0

    assert (await ask(site, "resume", "parcels"))["ended"]["reason"] == "upgrading"
    await counted(worker, "parcels", duplicate=1, done=2)


async def check_retries_go_on(site, release):
    attempts, keys, codes = zip(*await calls(site, "retried"), strict=True)
    assert attempts == tuple(range(1, len(attempts) + 1))
    assert len(set(keys)) == 1, "the idempotency key has changed"
    assert codes[-2:] == (str(release), str(TODAY))


async def check_dead_letters_can_be_redriven(site, worker, ids):
    page = f"/console/dead-letters/{ids['edited']}/edited-body"
    assert (await worker.get(page)).content == b"edited by hand"

    await asyncio.gather(
        site.cli("dlq", "restore", ids["discarded"]),
        site.cli("dlq", "redrive", ids["oversized"], "--body-file", "-", input=b"oversized cut"),
    )
    await site.cli("dlq", "redrive", "--all")

    async def statuses():
        return [it["status"] for it in await export(site)]

    await counted(worker, "parcels", done=len(DEAD))  # the retry, and all but the edited one
    await until_equal(statuses, ["resolved"] * len(DEAD))
    bodies = await site.sql("SELECT body FROM calls WHERE name = 'binary'")
    assert bodies == [(DEAD["binary"],)] * 2


async def check_the_effects_own_guards(site, worker):
    """No marker stops these two, so the release's key row and its intent have to."""
    await site.sql("UPDATE dashboard_alarm SET ticket_ref = NULL WHERE id = 1")
    await asyncio.gather(
        send(site, "telegrams", TELEGRAMS[0].replace(b"1604", b"1605")),
        send(site, "alarms", alarm(1, init_time="2026-04-03T08:00:00")),
    )
    await counted(worker, "alarms", done=1)
    await counted(worker, "telegrams", dead=1, done=0)
    assert await worker.metric("streamapp_dead_letters_total", kind="conflict") == 1


async def check_replay_restores_rows(site):
    parcels = await read_rows(site, ["delivered"])
    await site.sql(
        "TRUNCATE delivered, aviation.telegrams, aviation.streamapp_keys;"
        "UPDATE dashboard_alarm SET ticket_ref = NULL;"
    )
    pipelines = ("telegrams", "alarms", "parcels")
    await asyncio.gather(*(site.cli("replay", it, "--from", "start") for it in pipelines))
    assert await read_rows(site, ["delivered"]) == parcels


async def export(site):
    lines = (await site.cli("dlq", "export", "--status", "any")).stdout.splitlines()
    return [json.loads(line) for line in lines]


def exact_body(entry):
    encoded = entry.get("body_base64")
    return base64.b64decode(encoded) if encoded else entry["body"].encode()


async def calls(site, name):
    query = "SELECT attempt, idempotency_key, code FROM calls WHERE name = $1 ORDER BY position"
    return await site.sql(query, name)


async def delivered(site):
    return sorted(name for (name,) in await site.sql("SELECT name FROM delivered"))


async def read_rows(site, tables):
    query = "SELECT to_json(t) FROM {} t ORDER BY t::text"
    return {it: [json.loads(row) for (row,) in await site.sql(query.format(it))] for it in tables}


def without_additions(new, old):
    """`new` without the fields that `old` lacks, since a format may gain some."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: without_additions(new[key], old[key]) for key in new if key in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_additions, new, old))
    return new
