"""Chooses a new topic's replicas by the cluster's size, of which metadata shows only what is up."""

from collections.abc import Iterable, Mapping
from typing import Any

from aiokafka.admin import NewTopic

from streamapp.connections.kafka.internals import Admin

ENOUGH = 3


async def default_replicas(admin: Admin, topics: Iterable[Mapping[str, Any]], name: str) -> int:
    """Three, or as many as there are brokers. ``name`` is a topic that is to be created."""
    brokers = {broker["node_id"] for broker in (await admin.describe_cluster())["brokers"]}
    for topic in topics:  # a broker that is down keeps its replicas
        brokers.update(*(partition["replicas"] for partition in topic["partitions"]))
    # It may have none that we can see. But the controller knows it, and would give it some.
    for count in range(ENOUGH, len(brokers), -1):
        trial = await admin.create_topics([NewTopic(name, 1, count)], validate_only=True)
        if not any(code for _, code, *_ in trial.topic_errors):
            return count
    return min(len(brokers), ENOUGH)
