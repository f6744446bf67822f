"""Chooses a pipeline's bridge."""

from streamapp.bridges.base import Bridge
from streamapp.settings.plans import Plan


def bridge_for(plan: Plan) -> Bridge | None:
    """None for a pipeline that is fed by Kafka alone. Only the driver in use is imported."""
    if plan.source == "nats":
        from streamapp.bridges.nats import nats_bridge

        return nats_bridge(plan)
    if plan.source == "rabbitmq":
        from streamapp.bridges.rabbitmq import RabbitMqBridge

        return RabbitMqBridge(plan)
    return None
