"""What can feed a pipeline. A new source is one `Bridge`, and one line here."""

from typing import TYPE_CHECKING, Literal, NamedTuple


class Source(NamedTuple):
    bridge: str = ""
    """As ``module:name``, what makes its bridge from a plan. Only the one in use is imported."""
    key: str = ""
    """The key that it requires in the pipeline's section."""
    server: str = ""
    """The section of the settings that it requires."""
    implied: bool = True
    """Its key alone selects it. The first such line wins."""


SOURCES = {
    "topic": Source("streamapp.bridges.topic:TopicBridge", "topic"),
    "nats": Source("streamapp.bridges.nats:nats_bridge", "subject", "nats"),
    "rabbitmq": Source("streamapp.bridges.rabbitmq:RabbitMqBridge", "queue", "rabbitmq"),
    "http": Source("streamapp.bridges.http:HttpBridge", "token", implied=False),
    "kafka": Source(implied=False),
}

if TYPE_CHECKING:
    SourceName = str
else:
    SourceName = Literal[tuple(SOURCES)]
