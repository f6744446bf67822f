"""Real Kafka, PostgreSQL, NATS and RabbitMQ on loopback, without Docker."""

from importlib.util import find_spec

from streamapp.errors import SetupError

if not (find_spec("psutil") and find_spec("rattler")):
    raise SetupError(
        "The local servers need streamapp's extra 'stack', which is not installed. "
        "Run scripts/setup in a checkout, or: pip install psutil py-rattler"
    )

from streamapp.stack.servers.kafka import KAFKA_CLUSTER
from streamapp.stack.stack import SERVERS, Stack

__all__ = ["KAFKA_CLUSTER", "SERVERS", "Stack"]
