from urllib.parse import quote

from streamapp.connections.kafka import Kafka
from streamapp.connections.nats.connection import Connection
from streamapp.connections.postgres import Postgres
from streamapp.connections.rabbitmq.link import Broker
from streamapp.errors import DependencyDown
from streamapp.provision import inspect
from streamapp.settings.load import validate
from streamapp.settings.model import Settings
from streamapp.settings.plans import load_plans


async def trouble(server, section):
    """Why a connection with this section of settings fails, or None."""
    settings = validate(Settings, {server: section})
    if server == "kafka":
        client = Kafka(settings.kafka)
    elif server == "postgres":
        client = Postgres()
        client.configure(settings, "test")
    else:
        client = Connection(settings.nats, "test") if server == "nats" else None
    try:
        if client is None:
            client = await Broker(settings.rabbitmq, "test").connect()
        else:
            await (client.link() if server == "nats" else client.check())
    except DependencyDown as down:
        return down.reason
    finally:
        if client:
            await client.close()
    return None


async def findings(settings, *, create=False):
    """What `streamapp check`, or `streamapp provision`, would print."""
    kafka = Kafka(settings.kafka)
    try:
        return await inspect(load_plans(settings), kafka, create=create)
    finally:
        await kafka.close()


def assert_hidden(secrets, text):
    for secret in secrets:
        assert secret not in text
        assert quote(secret, safe="") not in text
