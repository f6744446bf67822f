"""The rights in docs/how-to/security.md are enough, and a lack of them is explained."""

import asyncio
import contextlib
import itertools
import json
import re

import psutil
import pytest

from streamapp import DependencyDown
from streamapp.connections.kafka import Kafka
from streamapp.deadletters import DeadLetters, Filter
from streamapp.deadletters.indexer import Indexer
from streamapp.records import encode
from tests.alarms.support import body
from tests.deadletters.support import letter
from tests.security.kafka_admin import grant
from tests.security.servers import PASSWORDS, documented
from tests.security.support import assert_hidden, findings
from tests.support.waiting import eventually, until_equal
from tests.telegrams.support import arrival

pytestmark = pytest.mark.xdist_group("security")

JOBS = {"pipelines.jobs.module": "tests.support.pipelines"}


def use_the_documented_rights(servers, site):
    """With each password in a file or a variable, so that the settings file holds none."""
    sections = {
        "kafka": servers.kafka(mechanism="SCRAM-SHA-512") | {"partitions": 2},
        "nats": servers.nats(),
        "postgres": servers.postgres(db=site.name),
        "rabbitmq": servers.rabbitmq(),
    }
    for server, login in [
        ("kafka", sections["kafka"]["sasl"]),
        ("rabbitmq", sections["rabbitmq"]),
    ]:
        login["password_file"] = str(file := site.directory / f"{server}.secret")
        file.write_text(login.pop("password") + "\n")
    site.environment["STREAMAPP_NATS__AUTH__PASSWORD"] = sections["nats"]["auth"].pop("password")
    site.environment["STREAMAPP_POSTGRES__PASSWORD"] = sections["postgres"].pop("password")
    site.configure(sections)


async def test_from_the_script_to_a_working_installation(servers, site):
    shown = []

    async def cli(*arguments, **options):
        result = await site.cli(*arguments, **options)
        shown.append(result.stdout + result.stderr)
        return result.stdout

    site.configure({"kafka.prefix": "streamapp", "log.level": "debug"})
    site.configure({"pipelines.telegrams.subject": "telegram.serial", "pipelines.alarms": {}})
    await site.sql(
        "CREATE TABLE dashboard_alarm (id bigint PRIMARY KEY, ticket_ref text, note text);"
        "INSERT INTO dashboard_alarm VALUES (1);"
        "GRANT SELECT (id, ticket_ref), UPDATE (ticket_ref) ON dashboard_alarm TO streamapp;"
    )
    administrators = site.settings
    use_the_documented_rights(servers, site)

    # Without the right to create, each server's refusal says what to provision.
    script, refusals = await asyncio.gather(
        cli("provision", "--dry-run"), cli("provision", expect=1)
    )
    for remedy in ("kafka-topics.sh --create", "nats stream add", "create a durable", "owner's"):
        assert remedy in refusals
    assert script.count("--topic streamapp.control ") == 1

    # Java starts slowly and the nats tool is not installed, so `provision` does part of the work.
    left_out = r"(?m)^(nats |kafka-topics.sh (?!.*telegrams\.processed)).*"
    await asyncio.to_thread(servers.shell, re.sub(left_out, "", script))
    await until_equal(lambda: created(administrators, "RabbitMQ", create=False), set())
    made = await created(administrators, "")
    assert {name.split()[0] for name in made} == {"Kafka", "NATS"}
    assert "Kafka topic streamapp.telegrams.processed" not in made
    servers.sql(documented("PostgreSQL grants"), site.name)

    worker = site.launch(**FAUST_VARIABLES)
    await asyncio.gather(
        cli("check", "--json"),
        cli("send", "telegrams", "-", input=arrival() + arrival(flight="CCA9999")),
        cli("send", "alarms", "-", input=body(1) + b"\n" + body(2) + b"\n"),
        worker.ready(),
    )
    linked = "SELECT id FROM dashboard_alarm WHERE ticket_ref IS NOT NULL ORDER BY id"
    await until_equal(lambda: site.sql(linked), [(1,)])
    await until_equal(lambda: site.count("aviation.telegrams"), 1)
    await until_equal(site.indexed, 2)
    await site.sql("INSERT INTO dashboard_alarm VALUES (2); DELETE FROM aviation.telegrams;")
    await asyncio.gather(
        cli("dlq", "redrive", "--pipeline", "alarms"),
        cli("dlq", "discard", "--pipeline", "telegrams", "--reason", "a test"),
        cli("replay", "telegrams", "--from", "start"),
        cli("status"),
        cli("trace", "TMQ0001"),
    )
    await until_equal(lambda: site.sql(linked), [(1,), (2,)])
    assert await site.count("aviation.telegrams") == 1
    await cli("pause", "telegrams")

    entries = json.loads(await cli("dlq", "list", "--status", "any", "--json"))
    for path in ("/", "/metrics", "/readyz", "/console", "/console/dead-letters"):
        response = await worker.get(path)
        assert response.status_code == 200, path
        shown.append(response.text)
    for path in ("/table/", "/router/", "/graph/"):
        assert await worker.status(path) == 404
    process = psutil.Process(worker.process.pid)
    listening = {it.laddr.ip for it in process.net_connections() if it.status == "LISTEN"}
    assert listening == {"127.0.0.1"}
    reached = {it.raddr.port for it in process.net_connections() if it.raddr}
    assert servers.stack.port("kafka.login") in reached
    shown += [*process.cmdline(), str(entries)]
    assert await worker.stop() == 0
    assert not re.search("(?i)permission denied|may not publish|lacks|Traceback", worker.log)
    assert_hidden(PASSWORDS.values(), "\n".join([*shown, worker.log]))


FAUST_VARIABLES = {
    "BROKER_URL": "kafka://127.0.0.1:1",
    "WEB_BIND": "127.0.0.2",
    "NODE_HOSTNAME": "127.0.0.2",
    "APP_DEBUG": "1",
    **{f"APP_WEB_{page}_ENABLED": "1" for page in ("TABLES", "ROUTER", "GRAPH")},
}


async def created(settings, server, create=True):
    """The resources that had to be created, or would."""
    lines = await findings(settings, create=create)
    assert not (create and any(line.failed for line in lines)), lines
    lacked = [line.resource for line in lines if line.state in ("created", "missing")]
    return {resource for resource in lacked if resource.startswith(server)}


async def test_a_worker_that_may_not_create_stops_and_says_what_to_provision(servers, site):
    site.configure(JOBS | {"kafka": servers.kafka("mutual") | {"prefix": "streamapp"}})
    worker = site.launch()
    assert await worker.exited() == 1
    assert "An administrator must create it: kafka-topics.sh --create" in worker.log
    assert "Traceback" not in worker.log


async def test_each_missing_acl_is_named(servers, site):
    site.configure(JOBS)
    await findings(site.settings, create=True)
    site.configure({"kafka": servers.kafka(username="limited") | {"partitions": 2}})
    site.configure({"kafka.prefix": site.name})
    topics = f"--topic {site.name}. --resource-pattern-type prefixed"

    async def access():
        return next((it for it in await findings(site.settings) if "access" in it.resource), None)

    async def allow(what, leaving):
        await grant(servers.stack, f"--allow-principal User:limited {what}")

        async def lacking():
            line = await access()
            return line and (line.state, re.findall(r"(\w+) on the (topic|group)", line.detail))

        await until_equal(lacking, leaving)

    assert f"--group {site.name} --operation Read" in (await access()).command
    write, configs, group = ("Write", "topic"), ("DescribeConfigs", "topic"), ("Read", "group")
    await allow(f"{topics} --operation Read", ("wrong", [write, configs, group]))
    kafka = Kafka(site.settings.kafka)
    with pytest.raises(DependencyDown, match="this user is denied a topic"):
        await kafka.write(site.topics("jobs").input, 0, [(None, b"{}", [])])
    await kafka.close()
    await allow(f"{topics} --operation Write", ("wrong", [configs, group]))
    await allow(f"--group {site.name} --operation Describe", ("wrong", [configs, group]))

    worker = site.launch()
    assert await worker.exited() == 1
    assert f"Read on the group {site.name}" in worker.log

    await allow(f"--group {site.name} --operation Read", ("warning", [configs]))
    await allow(f"{topics} --operation DescribeConfigs", None)


async def test_a_missing_right_on_the_parked_topic_stops_the_worker_in_one_line(servers, site):
    site.configure(JOBS | {"pipelines.jobs.ordering": "strict"})
    await findings(site.settings, create=True)
    site.configure({"kafka": servers.kafka(username="limited") | {"partitions": 2}})
    site.configure({"kafka.prefix": site.name})
    topics = site.topics("jobs")
    others = [topics.input, topics.changelog, topics.dead_letters, topics.overflow, *topics.retries]
    rights = [
        f"--topic {site.name}. --resource-pattern-type prefixed "
        "--operation Read --operation DescribeConfigs",
        f"--group {site.name} --operation Read",
        *(f"--topic {topic} --operation Write" for topic in [*others, f"{site.name}.control"]),
    ]
    await grant(
        servers.stack, "\n".join(f"--allow-principal User:limited {right}" for right in rights)
    )
    lack = f"this user lacks Write on the topic {topics.parked}. "

    async def only_that_is_lacking():
        return any(line.detail.startswith(lack) for line in await findings(site.settings))

    await eventually(only_that_is_lacking)
    worker = site.launch()
    assert await worker.exited() == 1
    (line,) = [line for line in worker.log.splitlines() if "CRITICAL" in line]
    assert lack in line and "provision --dry-run" in line
    assert "Traceback" not in worker.log


async def test_one_pipelines_missing_right_stops_no_other_index(servers, site, caplog):
    modules = {"orders": "tests.isolation.pipeline", "jobs": "tests.deadletters.pipeline"}
    site.configure({f"pipelines.{name}.module": module for name, module in modules.items()})
    await findings(site.settings, create=True)
    orders, jobs = (site.topics(name).dead_letters for name in modules)
    administrators = site.settings
    site.configure({"kafka": servers.kafka(username="limited") | {"partitions": 2}})
    site.configure({"kafka.prefix": site.name})
    limited, admin, stop = Kafka(site.settings.kafka), Kafka(administrators.kafka), asyncio.Event()
    numbers = itertools.count()

    async def allow(topic, *operations):
        rights = " ".join(f"--operation {operation}" for operation in operations)
        await grant(servers.stack, f"--allow-principal User:limited --topic {topic} {rights}")

    async def fail_one_each(**indexed):
        for topic in (orders, jobs):
            await admin.write(topic, 0, [(None, encode(letter(next(numbers))), [])])

        async def counts():
            with contextlib.suppress(DependencyDown):  # until the index is built
                return {name: it.open for name, it in (await letters.counts()).items()}

        await until_equal(counts, indexed)

    await allow(jobs, "Read", "Write")
    async with DeadLetters(site.settings, limited) as letters, asyncio.TaskGroup() as leaders:
        for name in modules:
            leaders.create_task(Indexer(site.plan(name), limited).run(stop))
        await fail_one_each(orders=0, jobs=1)
        assert f"{orders} is denied" in caplog.text

        await allow(orders, "Describe")  # so that only fetching fails
        await eventually(lambda: limited.partition_counts([orders]))
        await fail_one_each(orders=0, jobs=2)
        assert "is denied a topic" in str((await letters.refresh())["orders"])
        assert (await letters.discard(Filter(), by="ann", reason="noise")).done == 2
        await fail_one_each(orders=0, jobs=1)

        await allow(orders, "Read")
        await fail_one_each(orders=4, jobs=2)
        stop.set()
    await asyncio.gather(limited.close(), admin.close())


async def test_a_table_without_a_grant_draws_a_warning(servers, site):
    site.configure(JOBS)
    await findings(site.settings, create=True)
    site.configure({"postgres": servers.postgres(db=site.name)})

    async def schema():
        return next(it for it in await findings(site.settings) if "schema of jobs" in it.resource)

    assert (await schema()).state == "wrong"
    await site.sql(
        "GRANT USAGE ON SCHEMA streamapp TO streamapp;"
        "GRANT SELECT ON streamapp.migrations, calls TO streamapp;"
    )
    assert (await schema()).detail.startswith("this role has no right on effects: grant")
