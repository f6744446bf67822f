"""Redriving and discarding, on real servers and mostly through a real worker."""

import asyncio
import base64
import json
import signal
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from streamapp.deadletters import BadRequest, Filter
from streamapp.deadletters.actions import TOO_LARGE
from streamapp.records import MAX_BODY, Sent, read_envelope
from tests.deadletters.support import Rig, action, letter, one
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, until_equal


async def test_each_redrive_shows_what_became_of_it(rig):
    worker = await rig.site.worker()
    await rig.send({"id": 1, "once": 1}, {"id": 2, "conflict": 1}, b"{oops", {"id": 4})
    await rig.until_indexed(3)
    await until_equal(lambda: worker.metric("streamapp_dead_letters_open"), 3)
    entries = {entry.kind: entry for entry in await rig.entries()}

    await rig.letters.redrive(one(entries["permanent"]), by="ann", reason="fixed")
    await rig.letters.redrive(one(entries["conflict"]), by="ann", force=True)
    broken, edit = await rig.letters.get(entries["poison"].id), b'{"id": 3}|{"id": 5, "bad": 1}|?'
    assert [it.verdict for it in await rig.letters.preview(broken)] == ["unreadable"]
    assert [it.identity for it in await rig.letters.preview(broken, edit)] == [["3"], ["5"], []]
    await rig.letters.redrive(one(broken.entry), by="bob", body=edit)
    await rig.until(resolved=2, failed_again=1, open=2)

    assert rig.effects() == ["1", "2", "3", "4"]
    _, redriven, resolved = (await rig.letters.get(entries["permanent"].id)).history
    assert (redriven.by, redriven.note, resolved.note) == ("ann", "fixed", "done: effect 1")
    after = await rig.letters.get(broken.entry.id)
    assert (after.letter, await rig.letters.edited_body(after)) == (broken.letter, edit)
    links = {event.link for event in after.history if event.link}
    assert links == {entry.id for entry in await rig.entries(Filter())}
    assert {(await rig.letters.get(id)).letter.repairs for id in links} == {broken.entry.id}

    # A crash can leave a dead letter for a message that then succeeds on its redelivery.
    (done,) = [it for it in await rig.inputs() if it.value == b'{"id": 4}']
    stale = letter(4, origin=read_envelope(done).origin, partition=done.partition)
    await rig.append(stale)
    await rig.letters.redrive(one(stale), by="ann")
    await rig.until(resolved=3, failed_again=1, open=2)
    assert rig.effects() == ["1", "2", "3", "4"]


@pytest.mark.long
async def test_a_hundred_failed_redrives_do_not_grow_the_record(rig):
    """spring-projects/spring-kafka#1994, #2155; and #2415, #2000 for the bytes."""
    await rig.site.worker()
    await rig.send({"id": 1, "bad": 1})
    await rig.site.produce(rig.topics.input, [b"\xff\x00in"])
    await rig.site.produce(rig.topics.retries[0], [b"\xff\x00retry"])
    await rig.append(b"\xff\x00dlq")
    await rig.until(open=4)
    for number in range(100):
        left, generation = 4, Filter(text=f"-{number} ")  # an id ends in its redrive number
        while left:
            left -= (await rig.letters.redrive(generation, by="ann")).done
    await rig.until(open=4, failed_again=400)

    by_origin = {}
    for line in await rig.exported():
        by_origin.setdefault(line["origin"], []).append(line)
    bodies = set()
    for first, second, *_, last in by_origin.values():
        assert last["redrive"] == 100
        for field in ("transport_msg_id", "first_received", "subject", "body", "body_base64"):
            assert last[field] == first[field]
        second["history"] = last["history"] = []
        assert len(json.dumps(last)) < min(len(json.dumps(second)) + 20, 4000)
        bodies.add(base64.b64decode(last["body_base64"] or ""))
    assert bodies == {b"", b"\xff\x00in", b"\xff\x00retry", b"\xff\x00dlq"}


async def test_bodies_around_the_size_limit_stay_recoverable(rig):
    """getsentry/sentry-kafka-schemas#482."""
    await rig.site.worker()
    under = b'{"id": 1, "once": 1}'.ljust(MAX_BODY, b"\t")  # each tab doubles in the record
    over = b'{"id": 2}'.ljust(3 * MAX_BODY)
    await rig.send(under, over, {"id": 3})
    await rig.until(open=2)
    exported = {base64.b64decode(line["body_base64"]) for line in await rig.exported()}
    assert exported == {under, over}

    report = await rig.letters.redrive(Filter(), by="ann")
    assert (report.done, report.skipped, report.refused) == (1, {TOO_LARGE: 1}, 1)
    (large,) = await rig.entries(Filter())
    with pytest.raises(BadRequest, match="limit"):
        await rig.letters.redrive(one(large), by="ann", body=over)
    await rig.letters.redrive(one(large), by="ann", body=over.strip())
    await rig.until(resolved=2)
    await until_equal(rig.effects, ["1", "2", "3"])


async def test_racing_operators_give_one_effect_and_a_true_trail(rig):
    """Particular/ServiceControl#4797."""
    entries = await rig.append(*map(letter, range(200)))
    async with rig.operator() as ann, rig.operator() as bob, rig.operator() as cy:
        await ann.refresh()
        reports = await asyncio.gather(
            ann.redrive(Filter(), by="ann"),
            ann.redrive(Filter(), by="ann"),
            bob.discard(Filter(text="transport-1"), by="bob", reason="old"),
            cy.redrive(one(entries[0]), by="cy", body=b'{"id": "edited"}'),
        )
    assert sum(report.done for report in reports) == 200
    await rig.site.worker()
    await until_equal(lambda: rig.entries(Filter(status="redriving")), [])

    expected, actors = [], []
    for line in await rig.exported():
        (acted,) = [event for event in line["history"] if "by" in event]
        assert line["status"] == ("discarded" if acted["by"] == "bob" else "resolved")
        expected += {"ann": line["identity"], "bob": [], "cy": ["edited"]}[acted["by"]]
        actors.append(acted["by"])
    assert rig.effects() == sorted(expected)
    assert [actors.count("bob"), actors.count("cy")] == [reports[2].done, reports[3].done]


async def test_a_killed_redrive_is_finished_with_no_second_audit_line(rig):
    """Particular/ServiceControl#4797."""
    entries = await rig.append(*map(letter, range(100)))
    streamapp = Path(sys.executable).with_name("streamapp")
    command = await asyncio.create_subprocess_exec(
        *(streamapp, "dlq", "redrive", "--all", "--rate", "4", "--by", "ann"),
        cwd=rig.site.directory,
        env=rig.site.environment,
    )
    try:
        await eventually(rig.inputs)
    finally:
        command.send_signal(signal.SIGKILL)
        await command.wait()
    # The worst moment for a kill: decided, and not sent.
    await rig.append(action(entries[-1], "redrive", force=True))

    report = await rig.letters.redrive(Filter(), by="bob")
    assert 0 < report.done < 99
    assert report.resent >= 1
    (last,) = [it for it in await rig.inputs() if it.value == b'{"id": 99}']
    assert (last.partition, read_envelope(last).force) == (entries[-1].partition, True)
    assert (await rig.letters.redrive(Filter(), by="bob")).matched == 0
    assert (await rig.letters.redrive(Filter(status="redriving"), by="bob")).resent == 100

    # One that nobody runs again is finished by the worker.
    (abandoned,) = await rig.append(letter(100))
    await rig.append(action(abandoned, "redrive", at=datetime.now(UTC) - timedelta(minutes=1)))
    await rig.site.worker()
    await rig.until(resolved=101)
    assert rig.effects() == sorted(map(str, range(101)))
    trails = {tuple(event["what"] for event in it["history"]) for it in await rig.exported()}
    assert trails == {("failed", "redriven", "resolved")}


async def test_poison_that_can_now_be_read_meets_its_repeats(rig):
    def unread(number):  # as the bridge leaves a body that it finds no key in
        key = base64.b64encode(f"test:{number}".encode()).decode()
        return letter(number, kind="poison", body='{"id": 7}', key_base64=key, partition=number)

    await rig.append(unread(0), unread(1))
    assert (await rig.letters.redrive(Filter(), by="ann")).done == 2
    first, second = await rig.inputs()
    assert (first.key, first.partition) == (second.key, second.partition)
    assert first.key == b'["7"]'


async def test_a_bulk_redrive_keeps_its_rate_and_leaves_later_arrivals(rig):
    await rig.append(*map(letter, range(6)))
    dry = await rig.letters.redrive(Filter(), by="ann", dry_run=True)
    assert (dry.done, await rig.tally(), await rig.inputs()) == (6, {"open": 6}, [])

    seen, started = [], time.monotonic()
    redrive = asyncio.create_task(
        rig.letters.redrive(Filter(), by="ann", rate=4, progress=lambda it: seen.append(it.seen))
    )
    await eventually(lambda: seen)
    await rig.append(letter(6))
    assert (await redrive).done == 6
    assert time.monotonic() - started >= 5 / 4
    assert seen == [0, 1, 2, 3, 4, 5, 6]
    assert await rig.tally() == {"redriving": 6, "open": 1}


async def test_a_lost_body_leaves_its_entry_open(rig):
    kept = {"topic": rig.topics.overflow, "offsets": [7], "size": 5, "sha256": "gone"}
    await rig.append(letter(1, overflow=kept), letter(2))
    report = await rig.letters.redrive(Filter(), by="ann")
    assert (report.done, report.refused) == (1, 1)
    assert await rig.tally() == {"open": 1, "redriving": 1}
    assert "no longer whole" in (await rig.exported())[0]["body_lost"]


async def test_the_worker_delivers_without_the_index_and_catches_it_up_afterwards(site):
    with Proxy(site.postgres_url) as proxy:
        site.configure({"postgres.url": proxy.url, "dlq.settled_retention": "1h"})
        async with Rig(site) as rig:
            long_ago = datetime.now(UTC) - timedelta(hours=2)
            (old,) = await rig.append(letter(0, received_at=long_ago))
            await rig.append(action(old, "discard", at=long_ago))
            proxy.refuse()
            worker = await site.worker()
            await rig.send(b"{oops", {"id": 1})
            await until_equal(rig.effects, ["1"])
            await eventually(lambda: "index of jobs is waiting" in worker.log)
            assert await worker.metric("streamapp_dead_letters_open") is None
            status = await site.cli("status", "--json")
            assert json.loads(status.stdout)[0]["dead_letters"] is None
            assert "postgres is down" in status.stderr

            proxy.heal()
            await until_equal(lambda: worker.metric("streamapp_dead_letters_open"), 1)
            await rig.until(open=1)  # the discarded one has been pruned
            await site.sql("DROP SCHEMA streamapp CASCADE;")
            await rig.until_indexed(2)
            assert await worker.stop() == 0
            assert "Traceback" not in worker.log


async def test_only_a_blocked_key_hears_of_a_discard_even_if_the_command_dies(rig):
    rig.letters.use(replace(rig.plan, pipeline=replace(rig.plan.pipeline, ordering="strict")))
    plain = letter(0)
    told, interrupted, repeated, old, redriven = (letter(n, blocks=True) for n in range(1, 6))
    await rig.append(plain, told, interrupted, repeated, old, redriven)

    async def heard():
        envelopes = map(read_envelope, await rig.site.records(rig.topics.retries[-1]))
        return sorted((envelope.repairs, envelope.unblocks) for envelope in envelopes)

    await rig.letters.discard(Filter(ids=(plain.id, told.id)), by="ann", reason="tests")
    await rig.append(
        action(interrupted, "discard", unblocks=True),
        action(repeated, "discard", unblocks=True),
        action(old, "discard"),
        # A discard's late confirmation must not pass for that of the redrive which followed it.
        action(redriven, "discard", unblocks=True),
        action(redriven, "restore", 1),
        action(redriven, "redrive", 2),
        Sent(ids=[], discards=[redriven.id]),
    )
    assert (await rig.letters.discard(one(repeated), by="bob", reason="again")).resent == 1
    for verb in ("discard", "redrive"):
        assert (await rig.letters.finish(verb, "jobs", datetime.now(UTC))).resent == 1
        assert (await rig.letters.finish(verb, "jobs", datetime.now(UTC))).resent == 0
    await rig.letters.reopen(one(told), by="ann")
    discards = [(entry.id, "discard") for entry in (told, interrupted, repeated)]
    assert await heard() == sorted([*discards, (redriven.id, "redrive")])
    assert len(await rig.inputs()) == 1
