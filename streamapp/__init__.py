"""Retries, deduplication, order and dead letters for message consumers."""

from importlib import import_module
from typing import TYPE_CHECKING

from streamapp.dependency import Dependency, Finding
from streamapp.errors import DependencyDown, PermanentError, SetupError, TransientError, Unavailable
from streamapp.message import DUPLICATE, Filtered, Message, Outcome
from streamapp.pipeline import Pipeline
from streamapp.text import as_utf8

if TYPE_CHECKING:
    from streamapp.connections.http import Http
    from streamapp.connections.kafka.output import Kafka
    from streamapp.connections.nats import Nats
    from streamapp.connections.postgres import Postgres
    from streamapp.connections.rabbitmq.output import Rabbit
    from streamapp.settings.pipeline import PipelineSettings
    from streamapp.settings.types import Duration, Section

__all__ = [
    "DUPLICATE",
    "Dependency",
    "DependencyDown",
    "Duration",
    "Filtered",
    "Finding",
    "Http",
    "Kafka",
    "Message",
    "Nats",
    "Outcome",
    "PermanentError",
    "Pipeline",
    "PipelineSettings",
    "Postgres",
    "Rabbit",
    "Section",
    "SetupError",
    "TransientError",
    "Unavailable",
    "as_utf8",
]

# These bring drivers or pydantic with them, so they load on first use.
_LAZY = {
    "Duration": "streamapp.settings.types",
    "Http": "streamapp.connections.http",
    "Kafka": "streamapp.connections.kafka.output",
    "Nats": "streamapp.connections.nats",
    "PipelineSettings": "streamapp.settings.pipeline",
    "Postgres": "streamapp.connections.postgres",
    "Rabbit": "streamapp.connections.rabbitmq.output",
    "Section": "streamapp.settings.types",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'streamapp' has no attribute {name!r}")
        return getattr(import_module(_LAZY[name]), name)
