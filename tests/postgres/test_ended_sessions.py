"""A session that the server ends is an outage, whatever the driver was doing."""

import asyncio
import contextlib
import functools
import io
import os

import pytest
import uvloop

from streamapp import DependencyDown, Pipeline, Postgres
from streamapp.connections.postgres import dialer
from streamapp.testing import Harness
from tests.postgres.support import holding
from tests.support.waiting import eventually

ROW = "x" * 2**20


def on_uvloop(test):
    """As in a worker, where writing to a socket that has closed is a RuntimeError."""

    @functools.wraps(test)
    def run(**fixtures):
        uvloop.run(test(**fixtures))

    return run


@pytest.fixture
async def url(site):
    await site.sql("CREATE TABLE notes (note text)")
    return site.postgres_url


@contextlib.asynccontextmanager
async def opened(url):
    database = Postgres(url)
    try:
        yield database
    finally:
        await database.close()


async def end(url, connection):
    async with holding(url, f"SELECT pg_terminate_backend({connection.get_server_pid()}, 60000)"):
        pass


async def end_unnoticed(url, connection):
    """The driver has read the server's last words, and not yet that the socket is closed."""
    connection._transport.pause_reading()
    await end(url, connection)
    socket = connection._transport.get_extra_info("socket")
    connection._protocol.data_received(os.read(socket.fileno(), 4096))


def copy_text(connection, rows):
    lines = (f"{row}\n".encode() async for row in rows)
    return connection.copy_to_table("notes", source=lines)


def copy_records(connection, rows):
    return connection.copy_records_to_table("notes", records=((row,) async for row in rows))


async def endless():
    while True:
        yield ROW
        await asyncio.sleep(0)


STATEMENTS = (
    lambda connection: connection.execute("SELECT 1"),
    lambda connection: connection.fetch("SELECT 1"),
    lambda connection: connection.executemany("SELECT $1::int", [(1,)]),
    lambda connection: connection.copy_to_table("notes", source=memoryview(b"x\n")),
    lambda connection: connection.copy_from_table("notes", output=io.BytesIO()),
    lambda connection: connection.copy_records_to_table("notes", records=[]),
)


@pytest.mark.parametrize("block", ["connection", "transaction"])
@on_uvloop
async def test_between_statements(url, block):
    async with opened(url) as database:
        for use in STATEMENTS:
            with pytest.raises(DependencyDown, match="the server ended the session"):
                async with getattr(database, block)() as connection:
                    await use(connection)  # so that nothing is left to prepare
                    await end_unnoticed(url, connection)
                    await use(connection)
            assert await database.fetchval("SELECT 1") == 1


@pytest.mark.parametrize("copy", [copy_text, copy_records])
@on_uvloop
async def test_a_copy_that_is_cancelled_just_then_stays_cancelled(url, copy):
    async def work():
        async def rows():
            await end(url, connection)
            yield await asyncio.Future()

        async with database.transaction() as connection:
            connection.add_termination_listener(lambda _: task.cancel())
            await copy(connection, rows())

    async with opened(url) as database:
        await asyncio.wait([task := asyncio.create_task(work())])
        assert task.cancelled()


@pytest.mark.parametrize("copy", [copy_text, copy_records])
@on_uvloop
async def test_while_a_copy_waits_to_write(url, copy):
    async def end_once_full(connection):
        await eventually(connection._transport.get_write_buffer_size)
        await end(url, connection)

    async with opened(url) as database, holding(url, "LOCK notes IN SHARE MODE"):
        with pytest.raises(DependencyDown):
            async with database.connection() as connection:
                await asyncio.gather(copy(connection, endless()), end_once_full(connection))


@pytest.mark.parametrize("copy", [copy_text, copy_records])
@on_uvloop
async def test_a_copy_that_the_server_does_not_read_has_a_deadline(url, copy, monkeypatch):
    monkeypatch.setattr(dialer, "QUERY_SECONDS", 1)
    async with opened(url) as database, holding(url, "LOCK notes IN SHARE MODE"):
        with pytest.raises(TimeoutError):
            async with database.connection() as connection:
                await copy(connection, endless())


@pytest.mark.parametrize("copy", [copy_text, copy_records])
@on_uvloop
async def test_while_a_copy_waits_for_its_source(url, copy):
    async def rows():
        await end(url, connection)
        yield await asyncio.Future()

    async with opened(url) as database:
        with pytest.raises(DependencyDown):
            async with asyncio.timeout(30), database.connection() as connection:
                await copy(connection, rows())


async def test_before_a_copy(url, caplog):
    async with opened(url) as database:
        with pytest.raises(DependencyDown):
            async with database.connection() as connection:
                connection.terminate()
                await copy_text(connection, endless())
        assert await database.fetchval("SELECT 1") == 1
    assert "Exception in callback" not in caplog.text


@on_uvloop
async def test_an_error_of_a_copys_source_stays_its_own(url):
    async def rows():
        yield ROW
        raise RuntimeError("no more")

    async with opened(url) as database:
        with pytest.raises(RuntimeError, match="no more"):
            async with database.transaction() as connection:
                await copy_text(connection, rows())


@pytest.mark.parametrize("statement", ["execute", "copy_from_query"])
async def test_a_handler_that_catches_it_spends_no_attempt(site, url, statement):
    db = Postgres()
    pipeline = Pipeline("notes", needs=[db], transaction=db)
    options = {"output": io.BytesIO()} if statement == "copy_from_query" else {}
    calls = []

    @pipeline.handler
    async def work(message):
        calls.append(message.attempt)
        await db.execute("INSERT INTO notes VALUES ($1)", message.text)
        if len(calls) == 1:
            async with db.connection() as connection:
                with contextlib.suppress(Exception):
                    async with connection.transaction():
                        await end_unnoticed(url, connection)
                        await getattr(connection, statement)("SELECT 1", **options)

    async with Harness(pipeline, database=url, retry={"max_deliver": 1}) as harness:
        assert await harness.send("once") == ["done"]
    assert (calls, await site.sql("SELECT note FROM notes")) == ([1, 1], [("once",)])


async def test_it_does_not_hide_that_a_handler_has_committed_half_its_work(url):
    db = Postgres()
    pipeline = Pipeline("notes", needs=[db], transaction=db)

    @pipeline.handler
    async def work(message):
        async with db.connection() as connection:
            await connection.execute("INSERT INTO notes VALUES ('first'); COMMIT")
            await end(url, connection)
            await eventually(connection.is_closed)
        await db.execute("INSERT INTO notes VALUES ('second')")

    async with Harness(pipeline, database=url) as harness:
        assert await harness.send("twice") == ["dead"]
        assert "ended its message's transaction" in harness.dead_letters[0].error
