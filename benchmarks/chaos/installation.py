"""Sets streamapp up on the run's servers."""

import asyncio
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomli_w
from aiokafka.admin import NewTopic

from benchmarks.chaos import alarms, orders, shop, telegrams
from benchmarks.chaos.jetstream import connect
from benchmarks.chaos.servers import ROLE, Servers
from benchmarks.chaos.workers import TODAY, environment
from streamapp.errors import SetupError

# The telegrams' default schedule, 275 s, would outlast any outage that a run has time for.
DELAYS = {
    "telegrams": [1.0, 3.0, 8.0, 8.0],
    "alarms": [1.0, 2.0, 4.0, 8.0, 16.0],
    "orders": [0.5, 1.0, 1.0],
}
_ORDERS = {
    "module": shop.__name__,
    "topic": orders.TOPIC,
    "retry": {"backoff": DELAYS["orders"], "max_deliver": len(DELAYS["orders"]) + 1},
    "timeout": 7,  # so that a freeze outlasts a transaction, and a long lock all the attempts
    "lanes": {"max_hold": 45},  # in the drain, a lane may have only failing events to probe with
}
_LIFE = {
    "on_clear": "resolve",
    "on_escalate": "priority",
    "on_refire": "reopen",
    "priorities": alarms.PRIORITIES,
}

_MAINTENANCE_BEGAN = datetime(2020, 1, 1, tzinfo=UTC)
_ROLE = f"""
    CREATE ROLE {ROLE} LOGIN PASSWORD '%s';
    GRANT CREATE ON DATABASE postgres TO {ROLE};
    GRANT CREATE ON SCHEMA public TO {ROLE};
"""
_ALARM = "INSERT INTO dashboard_alarm (id, flaky, ticket_ref) VALUES ($1, $2, $3)"
_PLAN = "INSERT INTO desk_tickets (subject, starts, services) VALUES ('Planned work', $1, $2)"


async def install(
    servers: Servers, directory: Path, alarm_feed: alarms.Alarms, release: Path | None
) -> Path:
    """Return the settings file. With a release, it is that one's installation, with nothing new."""
    config = directory / "streamapp.toml"
    config.write_text(tomli_w.dumps(_settings(servers, new=not release)))

    async with connect(servers.stack.nats_url) as nats:
        # The shortest window there is: the usual one would hide the repeats that we want to see.
        output = {"subjects": [telegrams.OUTPUT_SUBJECT], "duplicate_window": 100_000_000}
        await nats.api(f"STREAM.CREATE.{telegrams.OUTPUT}", name=telegrams.OUTPUT, **output)

    async with servers.kafka.admin() as admin:
        replicas = len(servers.named("kafka"))
        await admin.create_topics([NewTopic(orders.TOPIC, orders.TOPIC_PARTITIONS, replicas)])
    async with servers.queue(shop.RECEIPTS):
        pass
    async with servers.database() as database:
        await database.execute(_ROLE % urlsplit(servers.stack.postgres_url).password)

    provision = await asyncio.to_thread(
        subprocess.run,
        [Path(sys.executable).with_name("streamapp"), "provision"],
        env=environment(release or TODAY, config),
        capture_output=True,
        text=True,
    )
    if provision.returncode:
        raise SetupError(f"provisioning failed:\n{provision.stdout}{provision.stderr}")

    async with servers.database() as database:
        script = Path(__file__).with_name("refusals.sql").read_text()
        await database.execute(script.replace("{url}", servers.stack.postgres_url))
        await database.executemany(_ALARM, alarm_feed.dashboard())
        if servers.rt:
            servers.rt.plan(alarms.MAINTENANCE, _MAINTENANCE_BEGAN, None, [alarms.MAINTAINED])
        else:
            await database.execute(_PLAN, _MAINTENANCE_BEGAN, [alarms.MAINTAINED])
    return config


def _settings(servers: Servers, *, new: bool) -> dict[str, Any]:
    urls = {name: [proxy.url for proxy in proxies] for name, proxies in servers.proxies.items()}
    desk: dict[str, Any] = {}
    if servers.rt:
        for queue in (alarms.INCIDENTS, alarms.MAINTENANCE):
            servers.rt.call("POST", "/queue", json={"Name": queue})
        account = {"url": urls["rt"][0], "token": servers.rt.token}
        # More calls at once than this small RT has processes would only queue there.
        desk = {"desk": "rt", "installation": "fault-run", "rt": account, "concurrency": 2}
    return {
        "kafka": {"brokers": urls["kafka"]},
        "postgres": {"url": urls["postgres"][0]},
        "nats": {"url": urls["nats"][0], "consumer_rules": {"backoff": DELAYS["telegrams"]}},
        "rabbitmq": {"url": urls["rabbitmq"][0]},
        "pipelines": {
            "telegrams": {"subject": telegrams.SUBJECT},
            "alarms": {"dashboard": {"create": True}, **desk, **(_LIFE if new else {})},
            **({"orders": _ORDERS} if new else {}),
        },
    }
