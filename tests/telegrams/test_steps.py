"""The pipeline's steps on real PostgreSQL and NATS, called as the engine calls them."""

import asyncio
import random
import re
from datetime import UTC, datetime, timedelta

import pytest

from agents.telegrams import samples
from streamapp import DUPLICATE, DependencyDown, Outcome
from streamapp.delivery.decode import read_message
from tests.postgres.pgbouncer import pgbouncer
from tests.postgres.support import is_up, provision
from tests.support.proxy import Proxy
from tests.support.site import ROOT
from tests.support.waiting import eventually
from tests.telegrams.support import NOW, Broker, arrival, delivery, envelope

ROWS = "SELECT * FROM aviation.telegrams ORDER BY uuid"
JANUARY, FEBRUARY = (
    datetime(2026, 1, 14, 16, 5, tzinfo=UTC),
    datetime(2026, 2, 14, 16, 5, tzinfo=UTC),
)


@pytest.fixture
async def broker(site):
    async with Broker(site) as connected:
        yield connected


@pytest.fixture
async def start(site, broker):
    plans = []

    async def provisioned(**options):
        site.configure({"pipelines.telegrams": {"publish_subject": broker.output, **options}})
        plans.append(site.plan("telegrams"))
        for need in plans[-1].pipeline.needs:
            await provision(need)
        return plans[-1]

    yield provisioned
    for plan in plans:
        for need in plan.pipeline.needs:
            await need.close()


async def handle(plan, *messages):
    """The results, with each text kept on its message as the marker would keep it."""
    results = await plan.steps.batch_handler(messages)
    for message, result in zip(messages, results, strict=True):
        message.result = result if isinstance(result, str) else None
    return results


@pytest.mark.parametrize("free_texts", [{0, 2}, {1}, {0, 1, 2}])
@pytest.mark.parametrize("together", [True, False])
async def test_each_row_gets_its_own_content_and_body_data(site, start, free_texts, together):
    plan = await start()
    texts = ['(ARR-CCA100{}-ZBAA-ZSPD1020-RMK/"A\\n" é)', 'NULL {} "B\\n"\t\x07é\r\nAND MORE']
    form = "ZCZC TMQ000{} 141605\nFF ZBTJZPZX\n141604 ZBAAZPZX\n{}\nNNNN"
    bodies = [form.format(n, texts[n in free_texts].format(n)) for n in range(3)]
    messages = [delivery(plan, body.encode()) for body in bodies]
    for batch in [messages] if together else [[message] for message in messages]:
        await handle(plan, *batch)
    query = "SELECT content, body_data->>'callsign' FROM aviation.telegrams ORDER BY message_id"
    assert await site.sql(query) == [
        (body, None if n in free_texts else f"CCA100{n}") for n, body in enumerate(bodies)
    ]


async def test_a_repeat_is_published_as_the_row_that_it_repeats(site, broker, start):
    plan = await start()
    first = delivery(plan, arrival())
    assert await handle(plan, first) == [None]
    [(headers, document)] = await broker.published()

    padded = arrival().replace(b"\r\n", b"  \n")
    for repeat in (first, delivery(plan, padded, NOW + timedelta(hours=1))):
        await broker.jetstream.delete_stream(await broker.stream_of(broker.output))
        await provision(plan.pipeline.needs[1])
        await handle(plan, repeat)
        [(same_headers, same)] = await broker.published()
        assert same_headers == headers
        assert (same["uuid"], same["receivedAt"]) == (document["uuid"], document["receivedAt"])
    assert await site.sql("SELECT uuid::text FROM aviation.telegrams") == [(document["uuid"],)]

    await site.sql("DELETE FROM aviation.streamapp_keys;")  # pruning loses no protection
    results = await handle(plan, repeat, delivery(plan, arrival(flight="CES9")))
    assert results[1].kind == "conflict"
    assert await site.count("aviation.telegrams") == 1


async def test_rows_that_share_a_pair_are_kept_apart_and_restored_alike(site, broker, start):
    plan = await start()
    other = arrival(flight="CES9", when=JANUARY)
    january, february, conflict = messages = [
        delivery(plan, arrival(when=JANUARY), JANUARY),
        delivery(plan, arrival(when=FEBRUARY), FEBRUARY),
        delivery(plan, other, JANUARY),
    ]
    assert january.body == february.body
    refusal = (await handle(plan, *messages))[2]
    first_uuid = (await broker.published())[0][1]["uuid"]
    assert (refusal.kind, first_uuid in str(refusal)) == ("conflict", True)
    assert (await plan.steps.trace(conflict)).startswith(f"not stored: row {first_uuid}")

    forced = delivery(plan, other, JANUARY, force=True)
    echo = delivery(plan, other, JANUARY + timedelta(minutes=5))
    anonymous = [delivery(plan, b"(ARR-CCA1-RKSI-ZBTJ1604)") for _ in range(2)]
    for _ in range(2):
        await handle(plan, forced, echo, *anonymous)
    published = await broker.published()
    assert len(published) == len({headers["Nats-Msg-Id"] for headers, _ in published}) == 5
    assert published[0][0]["Nats-Msg-Id"] == "TMQ0001|141605|ARR"
    rows = await site.sql(ROWS)
    assert {str(row[0]) for row in rows} == {document["uuid"] for _, document in published}
    assert f"row {first_uuid} in aviation.telegrams, stored" in await plan.steps.trace(january)

    done = [*anonymous, echo, forced, february, january]  # in another order than they came
    assert await plan.steps.restore(done) == 0
    for tables in ("aviation.telegrams", "aviation.telegrams, aviation.streamapp_keys"):
        await site.sql(f"TRUNCATE {tables};")
        assert await plan.steps.trace(january) is None
        assert await plan.steps.restore(done) == 5
        assert await site.sql(ROWS) == rows

    await broker.jetstream.delete_stream(await broker.stream_of(broker.output))
    await provision(plan.pipeline.needs[1])
    await plan.steps.restore(done)
    assert await broker.published() == []
    await plan.steps.republish(done)
    ids = {document["uuid"]: headers for headers, document in published}
    assert {document["uuid"]: headers for headers, document in await broker.published()} == ids


async def test_skip_and_extended_keys(site, broker, start):
    plan = await start(on_conflict="skip", key_fields=["originator"], publish_categories=["dep"])
    no_origin = b"ZCZC TMQ0002 141605\nFF ZBTJZPZX\n(ARR-%b-RKSI-ZBTJ1604)\nNNNN"
    bodies = [arrival(), arrival(originator="ZSSSZPZX"), arrival(flight="CES9")]
    bodies += [no_origin % b"CCA1", no_origin % b"CCA2"]
    results = await handle(plan, *(delivery(plan, body) for body in bodies))
    assert [result is DUPLICATE for result in results] == [False, False, True, False, True]
    assert await site.count("aviation.telegrams") == 3
    assert await broker.published() == []


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pgbouncer"])
async def test_overlapping_batches_store_each_telegram_once(site, start, tmp_path, pooled):
    async def race():
        plans = [await start(publish_categories=[]) for _ in range(4)]
        bodies = [samples.telegram(number, when=NOW) for number in range(300)]
        batches = [
            [delivery(plan, body, NOW + timedelta(seconds=n)) for body in bodies]
            for n, plan in enumerate(plans)
        ]
        for n, batch in enumerate(batches):
            random.Random(n).shuffle(batch)
        outcomes = await asyncio.gather(*map(lambda p, b: handle(p, *b), plans, batches))
        assert not [it for results in outcomes for it in results if isinstance(it, Exception)]

    if pooled:
        with pgbouncer(site.postgres_url, tmp_path) as url:
            site.configure({"postgres": {"url": url, "pgbouncer": True}, "pipelines.telegrams": {}})
            database = site.plan("telegrams").pipeline.needs[0]
            await eventually(lambda: is_up(database))
            await database.close()
            await race()
    else:
        await race()
    counts = "SELECT count(*), count(DISTINCT message_id) FROM aviation.telegrams"
    assert await site.sql(counts) == [(300, 300)]


async def test_poison_gets_one_raw_row_even_if_it_came_in_an_outage(site, start):
    with Proxy(site.postgres_url) as proxy:
        site.configure({"postgres.url": proxy.url})
        plan = await start()
        item = read_message(plan.pipeline, envelope(transport_id="a\0b"), b"ZCZC \0\xff")
        outcome = Outcome(item.message, "dead", item.error)
        proxy.refuse()
        with pytest.raises(DependencyDown):
            await plan.steps.observe([outcome])
        proxy.heal()
        for outcomes in ([], [outcome]):
            await plan.steps.observe(outcomes)
            assert await site.sql(
                "SELECT status, content, metadata->>'comments' FROM aviation.telegrams_raw"
            ) == [("header_error", r"ZCZC \x00\xff", r"nats_msg_id=a\x00b")]


async def test_the_documented_rights_are_enough(site, start):
    await start()
    role = site.name
    page = (ROOT / "docs/how-to/security.md").read_text()
    grants = re.findall(r"GRANT .*(?:aviation|migrations).*", page)
    await site.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'plain';")
    try:
        await site.sql("".join(grants).replace("TO streamapp", f"TO {role}"))
        url = f"postgresql://{role}:plain@{site.postgres_url.partition('@')[2]}"
        site.configure({"postgres.url": url})
        plan = await start()
        await plan.pipeline.needs[0].check()
        message = delivery(plan, arrival())
        assert await handle(plan, message) == await handle(plan, message) == [None]
    finally:
        await site.sql(f"DROP OWNED BY {role}; DROP ROLE {role};")


async def test_a_worker_that_stops_answering_blocks_nobody(site, broker, start):
    healthy = await start()
    message = delivery(healthy, arrival())
    with Proxy(site.postgres_url) as proxy:
        site.configure({"postgres.url": proxy.url})
        frozen = await start()
        proxy.lose_reply(b"TMQ0001", hang=True)
        stuck = asyncio.create_task(handle(frozen, message))
        await eventually(lambda: proxy.lost_replies)
        assert await handle(healthy, message) == [None]
        assert not stuck.done()
        stuck.cancel()
    assert (await site.count("aviation.telegrams"), len(await broker.published())) == (1, 1)
