"""Transactions on a real PostgreSQL, through the harness that a team would use."""

import asyncio
import contextlib
from pathlib import Path

import asyncpg
import pytest

from streamapp import DUPLICATE, DependencyDown, PermanentError, Pipeline, Postgres, SetupError
from streamapp.connections.postgres.connection import Connection
from streamapp.output import Output
from streamapp.testing import Harness
from tests.security.servers import documented

ADD = "UPDATE accounts SET total = total + 1 WHERE name = $1"


class Invoices(Output):
    name = address = "invoices"

    def verify(self, send):
        if len(send.body) > 100:
            raise PermanentError("too large")


class Shop:
    def __init__(self, site, stack):
        self.site = site
        self.db = Postgres(migrations=Path(__file__).with_name("migrations"))
        self.invoices = Invoices()
        self._stack = stack

    async def harness(self, work, *, batch=False, **settings):
        needs = [self.db, self.invoices]
        pipeline = Pipeline(
            "shop", identity=lambda m: m.json["id"], transaction=self.db, needs=needs
        )
        (pipeline.batch_handler if batch else pipeline.handler)(work)
        settings.setdefault("retry", {"max_deliver": 2})
        harness = Harness(pipeline, database=self.site.postgres_url, **settings)
        await self._stack.enter_async_context(harness)
        await self.site.sql("INSERT INTO accounts VALUES ('a', 0, '{}'), ('b', 0, '{}');")
        return harness

    async def add(self, message):
        await self.db.execute(ADD, "a")
        await self.invoices.send(message.json)

    async def totals(self):
        return [
            total for (total,) in await self.site.sql("SELECT total FROM accounts ORDER BY name")
        ]


@pytest.fixture
async def shop(site):
    async with contextlib.AsyncExitStack() as stack:
        yield Shop(site, stack)


def ids(harness):
    return [sent.json["id"] for sent in harness.sent]


def forget_markers(harness):
    harness._kafka._markers.clear()


async def test_a_failed_call_leaves_no_effect_and_no_send(shop):
    async def work(message):
        await shop.add(message)
        if message.attempt <= message.json["fail"]:
            raise ValueError("no luck")

    harness = await shop.harness(work)
    await harness.send({"id": 1, "fail": 1}, {"id": 2, "fail": 2})
    assert (await shop.totals(), ids(harness), len(harness.dead_letters)) == ([1, 0], [1], 1)


async def test_without_a_marker_the_row_answers_and_its_sends_leave_again(shop):
    async def work(message):
        await shop.add(message)
        return DUPLICATE if message.json["id"] == 2 else "invoice\0 7"

    harness = await shop.harness(work)
    assert await harness.send({"id": 1}, {"id": 2}) == ["done", "duplicate"]
    forget_markers(harness)
    assert await harness.send({"id": 1}) == ["duplicate"]
    assert harness.outcomes[-1].message.result == "invoice\0 7"
    # The marker has taken the row's origin, so the first record is known as the one that did it.
    assert sorted(await harness.replay()) == ["duplicate", "duplicate", "replayed"]
    forget_markers(harness)
    assert sorted(await harness.replay()) == ["done", "duplicate", "duplicate"]
    assert (await shop.totals(), sorted(ids(harness))) == ([2, 0], [1, 1, 1, 2, 2, 2])


async def test_a_commit_whose_reply_is_lost_is_not_made_again(shop, monkeypatch):
    end, lost = Connection.end, iter([True])

    async def lose_the_reply(connection, statement):
        status = await end(connection, statement)
        if next(lost, False):
            connection.terminate()
            raise ConnectionResetError
        return status

    monkeypatch.setattr(Connection, "end", lose_the_reply)
    harness = await shop.harness(shop.add)
    assert await harness.send({"id": 1}) == ["done"]
    assert (await shop.totals(), ids(harness), next(lost, False)) == ([1, 0], [1], False)


async def test_a_savepoint_takes_its_sends_with_it(shop):
    async def work(message):
        await shop.add(message)
        with contextlib.suppress(PermanentError):
            async with shop.db.transaction():
                await shop.db.execute(ADD, "b")
                await shop.invoices.send({"id": "undone"})
                await shop.db.execute("SELECT 1 / 0")
        async with shop.db.transaction() as connection:
            await connection.execute(ADD, "a")
            await shop.invoices.send({"id": "kept"})

    harness = await shop.harness(work)
    assert await harness.send({"id": 1}) == ["done"]
    assert (await shop.totals(), ids(harness)) == ([2, 0], [1, "kept"])


@pytest.mark.parametrize("result", [None, "text"])
async def test_an_error_that_the_handler_swallows_is_no_success(shop, result):
    async def work(message):
        await shop.db.execute(ADD, "a")
        with contextlib.suppress(asyncpg.UniqueViolationError):
            await shop.db.execute("INSERT INTO accounts VALUES ('a', 0, '{}')")
        return result

    harness = await shop.harness(work)
    assert await harness.send({"id": 1}) == ["retry", "dead"]
    assert "async with db.transaction()" in harness.dead_letters[0].error
    assert await shop.totals() == [0, 0]


async def test_several_tasks_share_the_transaction_and_none_outlives_it(shop):
    strays = []

    async def in_a_savepoint():
        async with shop.db.transaction():
            await asyncio.gather(shop.db.execute(ADD, "a"), shop.db.execute(ADD, "a"))

    async def too_late(ended):
        await ended.wait()
        await shop.db.execute(ADD, "b")

    async def work(message):
        strays.append(asyncio.create_task(too_late(ended)))
        async with asyncio.TaskGroup() as group:
            for _ in range(3):
                group.create_task(shop.db.execute(ADD, "a"))
                group.create_task(in_a_savepoint())
        if message.attempt == 1:
            raise ValueError("once")

    ended = asyncio.Event()
    harness = await shop.harness(work)
    assert await harness.send({"id": 1}) == ["retry", "done"]
    ended.set()
    errors = await asyncio.gather(*strays, return_exceptions=True)
    assert ["transaction had ended" in str(error) for error in errors] == [True, True]
    assert await shop.totals() == [9, 0]


async def test_a_deadlock_is_tried_again_and_costs_no_attempt(shop):
    both, calls = asyncio.Barrier(2), []

    async def work(message):
        first, second = message.json["id"]
        calls.append(first)
        await shop.db.execute(ADD, first)
        if len(calls) <= 2:
            await both.wait()
        await shop.db.execute(ADD, second)

    harness = await shop.harness(work)
    assert await harness.send({"id": "ab"}, {"id": "ba"}) == ["done", "done"]
    assert (await shop.totals(), len(calls)) == ([2, 2], 3)


async def test_serialization_failures_with_more_calls_than_connections_cost_no_attempt(shop, site):
    await site.sql(f"ALTER DATABASE {site.name} SET default_transaction_isolation = serializable;")

    async def work(message):
        await shop.db.execute(ADD, "a" if message.json["id"] % 20 == 0 else "nobody")

    harness = await shop.harness(work, concurrency=200)
    assert await harness.send(*({"id": n} for n in range(200))) == ["done"] * 200
    assert await shop.totals() == [10, 0]


async def test_a_batch_is_one_transaction_without_the_messages_that_fail(shop):
    async def work(messages):
        for message in messages:
            await shop.add(message)
        return [PermanentError("odd") if m.json["id"] % 2 else str(m.json["id"]) for m in messages]

    harness = await shop.harness(work, batch=True)
    assert await harness.send(*({"id": n} for n in range(4))) == ["done", "dead"] * 2
    assert (await shop.totals(), ids(harness)) == ([2, 0], [0, 2])
    forget_markers(harness)
    assert await harness.send({"id": 2}, {"id": 4}) == ["duplicate", "done"]
    assert (await shop.totals(), ids(harness)) == ([3, 0], [0, 2, 0, 2, 4])
    assert harness.outcomes[-2].message.result == "2"


async def test_a_send_that_cannot_leave_rolls_back_if_that_is_known_in_time(shop):
    harness = await shop.harness(shop.add)
    assert await harness.send({"id": "x" * 100}) == ["dead"]
    assert (await shop.totals(), harness.dead_letters[0].kind) == ([0, 0], "permanent")


@pytest.mark.parametrize(
    ("error", "statuses"),
    [
        (PermanentError("no route"), ["dead"]),
        (ConnectionError("odd"), ["retry", "dead"]),
        (DependencyDown("invoices", "away"), ["retry", "dead"]),
    ],
)
async def test_a_send_that_fails_after_the_commit_is_only_sent_again(shop, error, statuses):
    harness, offered = await shop.harness(shop.add), []

    def refuse(output, send):
        offered.append(send.id)
        raise error

    harness._record, record = refuse, harness._record
    assert await harness.send({"id": 1}) == statuses
    assert harness.dead_letters[0].kind == "unsent"
    harness._record = record
    with pytest.raises(SetupError, match="takes no edit"):
        await harness.redrive(harness.dead_letters[0], body={"id": 2})
    assert await harness.redrive(harness.dead_letters[0]) == ["done"]
    assert (await shop.totals(), ids(harness), len(set(offered))) == ([1, 0], [1], 1)


async def test_sends_that_are_repeated_end_with_the_latest(shop):
    harness = await shop.harness(shop.add, concurrency=1)
    await harness.send({"id": 1})
    record, failures = harness._record, iter([True])

    def fail_once(output, send):
        if next(failures, False):
            raise ConnectionError
        record(output, send)

    harness._record = fail_once
    await harness.send({"id": 2})
    forget_markers(harness)
    await harness.replay()
    assert ids(harness) == [1, 2, 1, 2]


async def test_a_refused_send_of_a_batch_keeps_back_no_other(shop):
    async def work(messages):
        for message in messages:
            await shop.add(message)

    harness = await shop.harness(work, batch=True)
    record = harness._record

    def refuse_the_second(output, send):
        if b"2" in send.body:
            raise PermanentError("no route")
        record(output, send)

    harness._record = refuse_the_second
    assert await harness.send({"id": 1}, {"id": 2}, {"id": 3}) == ["dead"] * 3
    assert set(ids(harness)) == {1, 3}


async def test_nothing_of_a_rolled_back_savepoint_stays_whichever_task_made_it(shop):
    async def move():
        await shop.db.execute("SELECT pg_sleep(0.05)")
        await shop.db.execute(ADD, "b")

    async def refuse():
        raise ValueError

    async def work(message):
        with contextlib.suppress(ValueError):
            async with shop.db.transaction():
                await asyncio.gather(moving := asyncio.create_task(move()), refuse())
        await asyncio.gather(moving, return_exceptions=True)
        with contextlib.suppress(TimeoutError):
            async with shop.db.connection() as connection, connection.transaction():
                await shop.add(message)
                raise TimeoutError
        await shop.db.execute(ADD, "a")

    harness = await shop.harness(work)
    assert await harness.send({"id": 1}) == ["done"]
    assert (await shop.totals(), harness.sent) == ([1, 0], [])


async def test_a_handler_that_commits_by_itself_is_told_so(shop):
    async def work(message):
        await shop.db.execute("BEGIN; UPDATE accounts SET total = 1; COMMIT")

    harness = await shop.harness(work)
    assert await harness.send({"id": 1}) == ["dead"]
    assert "ended its message's transaction" in harness.dead_letters[0].error


async def test_an_aborted_batch_blames_only_the_message_that_aborted_it(shop):
    async def work(messages):
        calls = (shop.db.execute("SELECT 1 / $1::int", m.json["id"]) for m in messages)
        return await asyncio.gather(*calls, return_exceptions=True)

    harness = await shop.harness(work, batch=True)
    assert await harness.send({"id": 1}, {"id": 0}, {"id": 2}) == ["done", "dead", "done"]


async def test_the_harness_never_touches_a_database_that_the_pipeline_names(site):
    db = Postgres("postgresql://127.0.0.1:1/production")
    pipeline = Pipeline("shop", needs=[db])

    @pipeline.handler
    async def work(message):
        return await db.fetchval("SELECT current_database()")

    async with Harness(pipeline, database=site.postgres_url) as harness:
        await harness.send({})
    assert harness.outcomes[0].message.result == site.name


async def test_without_a_database_the_harness_still_holds_sends_back():
    db, invoices = Postgres(), Invoices()
    pipeline = Pipeline("shop", transaction=db, needs=[db, invoices])

    @pipeline.handler
    async def work(message):
        await invoices.send({"id": message.attempt}, key=7)
        if message.attempt == 1:
            await db.execute("SELECT 1")

    harness = Harness(pipeline)
    assert await harness.send({}) == ["retry", "done"]
    assert "give Harness a `database`" in str(harness.outcomes[0].error)
    assert [(sent.output, sent.key, sent.json) for sent in harness.sent] == [
        (invoices, "7", {"id": 2})
    ]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"transaction": Postgres()}, "list that database in `needs`"),
        ({"transaction": "postgres"}, "must be a Postgres"),
        ({"replayable": True}, "needs a transaction"),
    ],
)
def test_a_transaction_that_cannot_work_is_refused(options, advice):
    async def work(message): ...

    pipeline = Pipeline("shop", **options)
    pipeline.handler(work)
    with pytest.raises(SetupError, match=advice):
        Harness(pipeline)


async def test_the_documented_grants_are_enough(site, shop):
    async def work(message):
        await shop.add(message)
        return "a result"

    owners = await shop.harness(work)
    grants = documented("PostgreSQL grants for transactions")
    await site.sql(
        f"CREATE ROLE {site.name} LOGIN PASSWORD 'plain';"
        + grants.replace("TO streamapp", f"TO {site.name}")
        + f"GRANT USAGE ON SCHEMA streamapp TO {site.name};"
        + f"GRANT SELECT ON streamapp.migrations TO {site.name};"
        + f"GRANT SELECT, UPDATE ON accounts TO {site.name};"
    )
    await shop.db.close()
    url = f"postgresql://{site.name}:plain@{site.postgres_url.partition('@')[2]}"
    try:
        async with Harness(owners._pipeline, database=url) as harness:
            assert await harness.send({"id": 1}) == ["done"]
            forget_markers(harness)
            assert (await harness.send({"id": 1}), ids(harness)) == (["duplicate"], [1, 1])
            inbox = harness._plan.inbox
            [row] = await inbox.older_than(2**40, 0, None, 10)
            await inbox.prune([row.key], 2**40)
            assert await inbox.pruned_before() == 2**40
        assert await site.count("streamapp.inbox_sends") == 0
    finally:
        await site.sql(f"DROP OWNED BY {site.name}; DROP ROLE {site.name};")
