"""NATS: connections, JetStream's streams, and the `Nats` dependency that publishes."""

from streamapp.connections.nats.output import Nats

__all__ = ["Nats"]
