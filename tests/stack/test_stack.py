"""The life cycle of real servers."""

import json
import os
import signal
import socket
import subprocess
import sys

import aio_pika
import asyncpg
import nats
import psutil
import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from streamapp.errors import SetupError
from streamapp.stack import KAFKA_CLUSTER, SERVERS, Stack
from streamapp.stack import stack as stack_module
from streamapp.stack.cache import fetched
from streamapp.stack.processes import Process


@pytest.fixture
def own_stack(tmp_path):
    stack = Stack(tmp_path / "Zoë's stack")
    yield stack
    stack.discard()


def processes_of(stack):
    """Found by working directory, not by the stack's own records."""
    homes = (str(stack.directory), str((stack.directory / "postgres/data").resolve()))
    return [p for p in psutil.process_iter(["cwd"]) if (p.info["cwd"] or "").startswith(homes)]


async def write_everywhere(stack):
    """Append one item on each server, and return how many each then holds."""
    admin = AIOKafkaAdminClient(bootstrap_servers=stack.kafka_brokers)
    await admin.start()
    await admin.create_topics([NewTopic("items", 1, 1)])
    await admin.close()
    async with AIOKafkaProducer(bootstrap_servers=stack.kafka_brokers) as producer:
        records = (await producer.send_and_wait("items", b"x")).offset + 1

    database = await asyncpg.connect(stack.postgres_url)
    await database.execute("CREATE TABLE IF NOT EXISTS items (); INSERT INTO items DEFAULT VALUES")
    rows = await database.fetchval("SELECT count(*) FROM items")
    await database.close()

    async with await nats.connect(stack.nats_url) as client:
        await client.jetstream().add_stream(name="items", subjects=["items"])
        messages = (await client.jetstream().publish("items", bytes(5_000_000))).seq

    async with await aio_pika.connect(stack.rabbitmq_url) as connection:
        channel = await connection.channel()
        queue = await channel.declare_queue(
            "items", durable=True, arguments={"x-queue-type": "quorum"}
        )
        await channel.default_exchange.publish(aio_pika.Message(b"x", delivery_mode=2), "items")
        queued = queue.declaration_result.message_count + 1
    return {"kafka": records, "postgres": rows, "nats": messages, "rabbitmq": queued}


@pytest.mark.long
async def test_servers_keep_their_data_and_leave_no_process(own_stack):
    with own_stack as stack:
        assert await write_everywhere(stack) == dict.fromkeys(SERVERS, 1)
        pids = [stack.pid(name) for name in SERVERS]
        stack.up()
        assert [stack.pid(name) for name in SERVERS] == pids
        listening = {
            connection.laddr.ip
            for process in processes_of(stack)
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
        assert listening - {"::1"} == {"127.0.0.1"}

        stack.kill("postgres", "nats")
        stack.stop("kafka", "rabbitmq")
        assert processes_of(stack) == []
        stack.start(*SERVERS)
        assert await write_everywhere(stack) == dict.fromkeys(SERVERS, 2)
    assert processes_of(stack) == []


async def test_postgres_stops_cleanly_under_a_client_and_can_be_wiped(own_stack):
    own_stack.configure("postgres", "work_mem = 7MB")
    own_stack.start("postgres")
    client = await asyncpg.connect(own_stack.postgres_url)
    await client.execute("CREATE TABLE items ()")
    with pytest.raises(SetupError, match="Stop it"):
        own_stack.wipe("postgres")
    own_stack.stop("postgres")
    client.terminate()
    assert "is shut down" in (own_stack.directory / "postgres/server.log").read_text()

    own_stack.wipe("postgres")
    own_stack.start("postgres")
    client = await asyncpg.connect(own_stack.postgres_url)
    found = await client.fetchrow("SELECT to_regclass('items'), current_setting('work_mem')")
    await client.close()
    assert tuple(found) == (None, "7MB")


@pytest.mark.long
async def test_three_brokers_take_writes_while_one_is_stopped(own_stack):
    own_stack.up(KAFKA_CLUSTER)
    admin = AIOKafkaAdminClient(bootstrap_servers=own_stack.kafka_brokers)
    await admin.start()
    await admin.create_topics([NewTopic("items", 3, 3)])
    await admin.close()
    own_stack.stop("kafka2")
    producer = AIOKafkaProducer(bootstrap_servers=own_stack.kafka_brokers, enable_idempotence=True)
    async with producer:
        written = [await producer.send_and_wait("items", b"x", partition=n) for n in range(3)]
    assert [record.offset for record in written] == [0, 0, 0]


def test_files_that_were_there_before_are_left_alone(own_stack):
    precious = own_stack.directory / "postgres/data/PG_VERSION"
    precious.parent.mkdir(parents=True)
    precious.touch()
    with pytest.raises(SetupError, match="not this stack's"):
        own_stack.start("postgres")
    own_stack.wipe("postgres")
    assert precious.exists()


def test_another_process_takes_over(own_stack):
    program = "import sys, streamapp.stack as s; s.Stack(sys.argv[1]).start('nats')"
    subprocess.run([sys.executable, "-c", program, own_stack.directory], check=True)
    assert own_stack.running("nats")
    own_stack.down()
    assert processes_of(own_stack) == []


def test_a_failed_start_shows_the_log_and_undoes_the_other_starts(own_stack):
    own_stack.configure("nats", "no_such_setting: 1")
    with pytest.raises(SetupError, match=r"(?s)nats exited.*no_such_setting"):
        own_stack.up(["rabbitmq", "nats"])
    assert processes_of(own_stack) == []


def test_ctrl_c_undoes_the_starts(own_stack, monkeypatch):
    monkeypatch.setattr(stack_module, "_serves", lambda _: signal.default_int_handler(2, None))
    with pytest.raises(KeyboardInterrupt):
        own_stack.up(["rabbitmq", "nats"])
    assert processes_of(own_stack) == []


def test_a_taken_port_is_named(own_stack):
    port = own_stack.port("nats")
    with socket.create_server(("127.0.0.1", port)), pytest.raises(SetupError, match=str(port)):
        own_stack.start("nats")


def test_a_recycled_pid_is_not_signalled(own_stack):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        earlier = Process.of(psutil.Process(os.getpid())).started - 1
        own_stack.directory.mkdir()
        state = {"format": 1, "processes": {"nats": [{"pid": bystander.pid, "started": earlier}]}}
        (own_stack.directory / "stack.json").write_text(json.dumps(state))
        assert not own_stack.running("nats")
        own_stack.stop("nats")
    assert bystander.returncode == 0


@pytest.mark.parametrize("stored", [b"", b"\xff", b"[]", b'{"format": 2}'])
def test_unreadable_state_is_an_error_that_names_the_file(tmp_path, stored):
    (tmp_path / "stack.json").write_bytes(stored)
    with pytest.raises(SetupError, match=r"stack\.json"):
        Stack(tmp_path).down()


@pytest.mark.parametrize(("name", "error"), [("redis", "Choose from"), ("kafka2", "together")])
def test_wrong_names_are_refused(own_stack, name, error):
    with pytest.raises(SetupError, match=error):
        own_stack.start(name)


def test_an_interrupted_fetch_is_begun_again(tmp_path):
    def broken(target):
        (target / "half").touch()
        raise SetupError("the line dropped")

    with pytest.raises(SetupError, match="Could not fetch tools: the line dropped"):
        fetched(tmp_path / "tools", "tools", broken)
    fetched(tmp_path / "tools", "tools", lambda target: (target / "whole").touch())
    tools = fetched(tmp_path / "tools", "tools", broken)
    assert [file.name for file in tools.glob("[!.]*")] == ["whole"]
