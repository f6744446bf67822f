"""All of streamapp's Kafka client code. `internals` alone touches aiokafka's private parts."""

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError

from streamapp.connections.kafka.client import TIMEOUT, Kafka, PartlyWritten
from streamapp.connections.kafka.internals import Consumer

__all__ = [
    "TIMEOUT",
    "Consumer",
    "ConsumerRebalanceListener",
    "Kafka",
    "KafkaError",
    "PartlyWritten",
    "TopicPartition",
]
