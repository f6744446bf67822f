"""Looks at a topic outside our own layout, with no more than the right to read or write it."""

import re
from dataclasses import dataclass

from aiokafka.errors import TopicAuthorizationFailedError, UnknownTopicOrPartitionError, for_code
from aiokafka.protocol.metadata import MetadataRequest

from streamapp.connections.kafka import acls
from streamapp.connections.kafka.client import Kafka
from streamapp.errors import DependencyDown, SetupError


@dataclass(frozen=True)
class TopicState:
    name: str
    lacks: str = ""
    """The operation that this user is denied. The topic may then be hidden, too."""
    in_sync: tuple[int, ...] = ()
    """The replicas of each partition: none for one without a leader. Empty if it is not there."""
    replication: int = 0

    def require(self, min_in_sync: int = 1) -> None:
        """Raise `DependencyDown` unless every partition can be used."""
        replicas = min(min_in_sync, self.replication)  # Kafka asks for no more than there are
        if self.lacks:
            raise DependencyDown("kafka", f"this user lacks {self.lacks} on the topic {self.name}")
        if not self.in_sync:
            raise DependencyDown("kafka", f"the topic {self.name} is missing")
        if (fewest := min(self.in_sync)) < replicas:
            trouble = f"{fewest} of the {replicas} replicas it needs" if fewest else "no leader"
            where = f"{self.name} [{self.in_sync.index(fewest)}]"
            raise DependencyDown("kafka", f"{where} has {trouble}: bring its brokers back")


async def look_at(kafka: Kafka, topic: str, operation: str) -> TopicState:
    """``operation`` is ``Read`` or ``Write``."""
    try:
        response = await kafka.ask(acls.TopicRights([topic]))
    except NotImplementedError:  # before Kafka 2.3, which does not tell a user's rights
        response = await kafka.ask(MetadataRequest([topic], allow_auto_topic_creation=False))
    [(code, _, _, partitions, *rights)] = response.topics
    if code == TopicAuthorizationFailedError.errno:
        return TopicState(topic, operation)
    if code == UnknownTopicOrPartitionError.errno:
        return TopicState(topic)
    if code:
        raise DependencyDown("kafka", f"cannot see the topic {topic}: {for_code(code).__name__}")
    denied = rights and rights[0] > 0 and not rights[0] & acls.BITS[operation]
    # After the number and the leader come an epoch, if rights do, the replicas and those in sync.
    rows = sorted((row[1], row[2], *row[4 if rights else 3 :]) for row in partitions)
    in_sync = tuple(len(synced) if leader >= 0 else 0 for _, leader, _, synced, *_ in rows)
    replication = min((len(row[2]) for row in rows), default=0)
    return TopicState(topic, operation if denied else "", in_sync, replication)


def require_name(topic: str, setting: str) -> None:
    if not re.fullmatch(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}", topic):
        raise SetupError(
            f"{setting} is {topic[:249]!r}, which Kafka does not take as a name: "
            "use up to 249 letters, digits, dots, _ and -"
        )
