"""Retries, deduplication and dead letters for RabbitMQ and NATS consumers."""

from streamapp.errors import DependencyDown, PermanentError, SetupError, TransientError

__all__ = ["DependencyDown", "PermanentError", "SetupError", "TransientError"]
