"""The index, on real Kafka and PostgreSQL, with no worker."""

import asyncio
import base64
from datetime import UTC, datetime, timedelta

import pytest

from streamapp.connections.kafka.layout import TopicLayout
from streamapp.deadletters import BadRequest, Counts, Filter, NotFound, Outcomes
from streamapp.deadletters.indexer import Indexer
from streamapp.dependency import ensure
from streamapp.records import Sent, encode, short_key
from tests.deadletters.support import EVERY, Rig, action, letter, one, resolution
from tests.support.site import Site
from tests.support.waiting import eventually

NOW = datetime.now(UTC)
TABLES = ("dlq_topics", "dlq_entries", "dlq_records", "dlq_trend")


def ago(**span):
    return NOW - timedelta(**span)


async def test_filters_groups_pages_and_trend(rig):
    old = [letter(n, f"order {n} is late", received_at=ago(hours=5)) for n in range(7)]
    new = [letter(n, "100% Straße_", kind="poison", received_at=ago(hours=1)) for n in (7, 8)]
    await rig.append(*old, *new, old[0], action(old[1], "discard", at=ago(hours=3)))
    await asyncio.gather(*(rig.letters.refresh() for _ in range(3)))

    async def found(**parts):
        entries = (await rig.letters.page(Filter(**parts))).entries
        assert len(entries) == await rig.letters.count(Filter(**parts))
        return [int(entry.message_id) for entry in entries]

    assert await found() == [8, 7, 6, 5, 4, 3, 2, 0]
    assert await found(status="discarded") == await found(ids=(old[1].id,)) == [1]
    assert await found(kind="poison") == await found(since=ago(hours=2)) == [8, 7]
    assert await found(text="% STRASSE_") == await found(text="%") == [8, 7]
    assert await found(text='"id": 3') == await found(text="transport-3") == [3]
    assert await found(text="order_3") == await found(text="\0\ud800'") == []
    assert await found(until=ago(hours=2), status=None) == [6, 5, 4, 3, 2, 1, 0]

    groups = await rig.letters.groups()
    assert [(it.cause, it.count) for it in groups] == [("order # is late", 6), ("#% Straße_", 2)]
    assert await found(groups=(groups[1].id,)) == [8, 7]

    seen, page = [], await rig.letters.page(EVERY, limit=2)
    await rig.append(letter(9))  # an arrival does not shift the pages
    await rig.letters.refresh()
    while page.next:
        seen += page.entries
        page = await rig.letters.page(EVERY, after=page.next, limit=2)
    assert [entry.message_id for entry in seen + page.entries] == list("876543210")

    assert await rig.letters.counts() == {"jobs": Counts(open=9, redriving=0)}
    trend = (await rig.letters.trend(timedelta(hours=6), points=4))["jobs"]
    assert [point.open for point in trend] == [0, 7, 6, 9]

    for wrong in ("x", "9" * 18 + "-1-1"):
        with pytest.raises(BadRequest):
            await rig.letters.page(after=wrong)
    with pytest.raises(BadRequest, match="jobs"):
        await rig.letters.page(Filter(pipeline="jbos"))
    with pytest.raises(NotFound):
        await rig.letters.get("\0")


async def test_about_is_exact_and_finds_what_the_last_release_indexed(rig):
    def key(text):
        return base64.b64encode(short_key(text.encode())).decode()

    await rig.append(
        letter(0, identity=["2195", "a b"], key_base64=key("CCA123"), body="nul \0"),
        letter(1, identity=["21950"], key_base64=key("CCA1234"), body="2195 CCA123"),
        letter(2, identity=[], key_base64=key("é" * 200), message_id="TMQ0114", kind="poison"),
    )
    await rig.letters.refresh()
    await rig.site.sql(  # leaves the schema of the last release
        "DROP FUNCTION streamapp.dlq_about, streamapp.dlq_entries_about CASCADE;"
        "DROP INDEX streamapp.dlq_records_request_idx, streamapp.dlq_records_topic_position_idx,"
        " streamapp.dlq_entries_topic_kind_idx;"
        "DELETE FROM streamapp.migrations WHERE version > 1;"
    )
    odd = encode(letter(3))[:-1] + b', "unknown": 1e999999}'  # more than jsonb can hold
    await rig.append(odd, letter(4, identity=["2195"]))

    for about, names in [
        ("2195", ["2195", "2195"]),
        ("a b", ["2195"]),
        ("CCA123", ["2195"]),
        ("transport-1", ["21950"]),
        ("TMQ0114", ["TMQ0114"]),
        ("é" * 200, ["TMQ0114"]),
        ("219", []),
        ("a", []),
        ("\0\ud800'", []),
    ]:
        assert [entry.about for entry in await rig.entries(Filter(about=about))] == names
    assert await rig.letters.count() == 5
    assert await rig.letters.kinds() == ["permanent", "poison"]
    assert await rig.letters.count(Filter(kind="Poison")) == 1


async def test_a_snapshot_leaves_out_what_fails_or_is_reopened_later(rig):
    counted, reopened, passed = await rig.append(*map(letter, range(3)))
    await rig.letters.discard(one(reopened), by="ann", reason="a slip")
    pinned = Filter(as_of=await rig.letters.snapshot())
    await rig.append(letter(3, received_at=ago(hours=1)), action(reopened, "restore", 1))

    job = (await rig.letters.redrive(pinned, by="bob")).job
    moved = await rig.entries(Filter(job=job, status=None))
    assert {entry.id for entry in moved} == {counted.id, passed.id}
    await rig.append(resolution(counted, result='"outcome":"filtered"'))
    await rig.append(resolution(passed, outcome="filtered"))
    await rig.letters.refresh()
    assert await rig.letters.outcomes(job) == Outcomes(resolved=1, filtered=1)
    with pytest.raises(BadRequest, match="no snapshot"):
        await rig.letters.count(Filter(as_of="jobs"))
    with pytest.raises(NotFound):
        await rig.letters.reopen(Filter(job="mistyped"), by="bob")


async def test_one_pipelines_missing_topic_stops_no_other_index(rig, caplog):
    rig.site.configure({"pipelines.orders.module": "tests.isolation.pipeline"})
    plans, stop = [rig.site.plan(name) for name in ("orders", "jobs")], asyncio.Event()
    await rig.append(letter(1))
    async with asyncio.TaskGroup() as leaders:
        for plan in plans:
            leaders.create_task(Indexer(plan, rig.kafka).run(stop))
        await rig.until_indexed(1)
        assert f"{plans[0].topics.dead_letters} does not exist" in caplog.text
        assert "index of jobs is waiting" not in caplog.text
        discard = await rig.dlq("discard", letter(1).id, "--reason", "noise")
        assert "Discarded 1 dead letter" in discard.stdout
        assert "The index of orders may be out of date" in discard.stderr

        await ensure("kafka", TopicLayout(plans[0], rig.kafka).survey)
        await rig.kafka.write(plans[0].topics.dead_letters, 0, [(None, encode(letter(2)), [])])
        await rig.until_indexed(2)
        stop.set()


async def test_junk_on_the_topic_is_an_entry_with_its_bytes(rig):
    """spring-projects/spring-kafka#2415, #2000."""
    junk = [
        b"\xff\xfe\x00",
        b"",
        b"[" * 100_000,
        b"\x80" * 990_000,
        b'{"type": "dead_letter"}',
        encode(letter(1, v=2)),
        encode(letter(2, id="a\0b")),
        encode(letter(3, body_base64="x")),
        encode(letter(4, received_at=NOW.replace(tzinfo=None))),
        encode(letter(5, first_received=1e300)),
        encode(action(letter(6), "discard", request="\0")),
    ]
    await rig.append(*junk, None, letter(6))
    *lines, _ = await rig.exported()
    assert [base64.b64decode(it["body_base64"]) for it in lines] == [*junk, b""]
    assert all(it["kind"] == "junk" and "not a dead-letter record: " in it["error"] for it in lines)
    assert await rig.tally() == {"open": len(junk) + 2}
    assert len(await rig.site.records(rig.topics.dead_letters)) == len(junk) + 2


async def test_nul_and_invalid_text_survive_exactly(rig):
    body = b"a\x00b\xff\r\n"
    odd = letter(
        1,
        "nul \0 here",
        kind="k\0",
        identity=["i\0"],
        headers={"h\0": "v\0"},
        body=body.decode(errors="replace"),
        body_base64=base64.b64encode(body).decode(),
    )
    await rig.append(odd)
    await rig.letters.discard(one(odd), by="a\0", reason="r\0")
    await rig.letters.reopen(one(odd), by="ann")
    await rig.letters.redrive(Filter(kind="k\0", text="a\0b"), by="ann")

    detail = await rig.letters.get(odd.id)
    assert detail.letter == odd
    assert (detail.history[1].by, detail.history[1].note) == ("a\0", "r\0")
    assert [record.value for record in await rig.inputs()] == [body]


async def test_it_refills_with_its_audit_trail_after_a_restore_or_a_drop(rig):
    entries = await rig.append(*map(letter, range(4)))
    await rig.letters.refresh()
    await rig.site.sql("".join(f"CREATE TABLE {it} AS TABLE streamapp.{it};" for it in TABLES))
    await rig.letters.discard(one(entries[0]), by="ann", reason="a test order")
    await rig.letters.redrive(Filter(ids=(entries[1].id, entries[2].id)), by="bob")
    await rig.append(resolution(entries[1]))
    before = await rig.exported()
    assert [it["status"] for it in before] == ["discarded", "resolved", "redriving", "open"]

    restore = "".join(
        f"TRUNCATE streamapp.{it}; INSERT INTO streamapp.{it} OVERRIDING SYSTEM VALUE TABLE {it};"
        for it in TABLES
    )
    for damage in (restore, "DROP TABLE streamapp.dlq_records;", "DROP SCHEMA streamapp CASCADE;"):
        await rig.site.sql(damage)
        assert await rig.exported() == before
        assert await rig.letters.counts() == {"jobs": Counts(open=1, redriving=1)}


async def test_an_index_that_is_behind_does_not_send_an_old_redrive_again(rig):
    (entry,) = await rig.append(letter(1))
    await rig.append(action(entry, "redrive", at=ago(days=60)))
    await rig.letters.refresh()
    await rig.append(Sent(ids=[entry.id]), resolution(entry))
    assert (await rig.letters.finish("redrive", "jobs", NOW)).resent == 0
    assert await rig.inputs() == []


async def test_pruning_spares_the_open_and_reopens_nothing(rig):
    long_ago = ago(days=90)
    entries = await rig.append(*(letter(n, received_at=long_ago) for n in range(5)))
    _, redriving, discarded, resolved, lately = entries
    await rig.append(
        action(redriving, "redrive", at=long_ago),
        action(discarded, "discard", at=long_ago),
        resolution(resolved, at=long_ago),
        action(lately, "discard"),
    )
    await rig.letters.refresh()
    await rig.letters.indexes["jobs"].prune(ago(days=30))
    await rig.append(*entries)  # as after a rewind with the markers gone
    assert await rig.tally() == {"open": 1, "redriving": 1, "discarded": 1}
    assert await rig.site.count("streamapp.dlq_records") == 5

    await rig.append(action(discarded, "restore", 1))  # decided just before it was pruned
    await rig.letters.refresh()
    assert (await rig.letters.get(discarded.id)).letter == discarded
    assert await rig.story(discarded) == ["failed", "discarded ann", "restored ann"]


async def test_a_recreated_topic_is_noticed_whatever_its_length(rig):
    async def gone():
        async with rig.kafka.admin() as admin:
            return rig.topics.dead_letters not in await admin.list_topics()

    await rig.append(letter(0), letter(1))
    await rig.letters.refresh()
    for numbers in ([4, 3, 2], [5]):
        async with rig.kafka.admin() as admin:
            await admin.delete_topics([rig.topics.dead_letters])
        await eventually(gone)
        await rig.provision()
        await rig.append(*map(letter, reversed(numbers)))
        assert [int(entry.message_id) for entry in await rig.entries()] == numbers
    assert await rig.site.count("streamapp.dlq_entries") == 3 + 1  # the last topic's are set aside


async def test_installations_share_a_database_and_see_only_their_own(rig, stack, tmp_path):
    (tmp_path / "other").mkdir()
    async with Site(stack, tmp_path / "other") as site:
        site.configure({"postgres.url": rig.site.postgres_url})
        async with Rig(site) as other:
            await rig.append(letter(1))
            await other.append(letter(1), letter(2))
            await other.letters.discard(Filter(), by="ann", reason="staging")
            assert await rig.tally() == {"open": 1}
            assert await other.tally() == {"discarded": 2}
