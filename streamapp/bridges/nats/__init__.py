"""The bridges from JetStream and from core NATS."""

from streamapp.bridges.base import Bridge
from streamapp.bridges.nats.core import CoreBridge
from streamapp.bridges.nats.jetstream import JetStreamBridge
from streamapp.errors import SetupError
from streamapp.settings.plans import Plan

__all__ = ["nats_bridge"]


def nats_bridge(plan: Plan) -> Bridge:
    if (nats := plan.settings.nats) is None:
        raise SetupError(f"pipeline {plan.name} is fed by nats: set nats.url")
    return CoreBridge(plan, nats) if nats.mode == "core" else JetStreamBridge(plan, nats)
