"""A pipeline's Kafka topics as a dependency: what they must be, and what they are."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    InvalidReplicationFactorError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    for_code,
)

from streamapp.connections.kafka import acls
from streamapp.connections.kafka.client import TIMEOUT, Kafka
from streamapp.connections.kafka.control import ControlTopic
from streamapp.connections.kafka.internals import Admin
from streamapp.connections.kafka.replicas import ENOUGH, default_replicas
from streamapp.dependency import Dependency, Finding
from streamapp.errors import DependencyDown, SetupError
from streamapp.records import MAX_RECORD, Layout, control_topic
from streamapp.settings.plans import Plan

_DAY = 86400.0
_BATCH_OVERHEAD = 1000
_SETTLING = 5.0
_TOMBSTONES = {"delete.retention.ms": str(int(7 * _DAY * 1000))}
_BROKER_TIME = {"message.timestamp.type": "LogAppendTime"}


@dataclass(frozen=True)
class Topic:
    """A topic as it should be, or as the brokers describe it."""

    name: str
    partitions: int
    config: Mapping[str, str]
    replicas: int = 0

    def seconds(self, key: str) -> float | None:
        """None where there is no limit, or we may not see it."""
        milliseconds = int(self.config.get(key, -1))
        return None if milliseconds < 0 else milliseconds / 1000


class TopicLayout(Dependency):
    """Creates one pipeline's topics, and checks that they stay as the pipeline needs them."""

    name = "kafka"

    def __init__(self, plan: Plan, kafka: Kafka) -> None:
        self.found: dict[str, Topic] = {}
        """The topics as the last survey saw them."""
        self._plan = plan
        self._topics = plan.topics
        self._kafka = kafka
        self._complete = False
        self._denials: list[Finding] = []
        self._changed_since: float | None = None
        self._optional: Topic | None = None
        """The parked topic of a pipeline that needs none. If it is there, it has to be drained."""
        self._wanted = {topic.name: topic for topic in _wanted(plan)}
        if not plan.parks:
            self._optional = self._wanted.pop(plan.topics.parked)
        self._layout = Layout(
            partitions=plan.settings.kafka.partitions,
            identity_fields=list(plan.pipeline.identity_fields),
        )

    @property
    def marker_lifetime(self) -> float | None:
        return self.found[self._topics.changelog].seconds("retention.ms")

    async def check(self) -> None:
        self._complete = True
        counts = await self._kafka.partition_counts(self._wanted)
        changed = [name for name, count in counts.items() if count != self._wanted[name].partitions]
        if not changed:
            self._changed_since = None
            return
        # A broker that has just started, or just heard of a topic, may not know it yet.
        self._changed_since = self._changed_since or time.monotonic()
        if time.monotonic() - self._changed_since < _SETTLING:
            raise DependencyDown("kafka", f"the topic {changed[0]} is missing or has changed")
        if counts[changed[0]]:
            raise SetupError(f"the partition count of the Kafka topic {changed[0]} has changed")
        raise SetupError(
            f"the Kafka topic {changed[0]} has been deleted, with whatever it held. "
            "Start the worker again to create it afresh"
        )

    async def survey(self) -> list[Finding]:
        if self._complete:
            return []  # nothing is created behind a running consumer: its offsets would not fit
        replicas = await self._describe()
        missing = [topic for name, topic in self._wanted.items() if name not in self.found]
        create = partial(self._create, missing, replicas)
        findings = list(self._denials)
        findings += [missing_topic(self._kafka, topic, replicas, create) for topic in missing]
        findings += [self._judge(topic) for topic in self.found.values()]
        if missing or any(finding.state == "wrong" for finding in self._denials):
            return findings
        return [*findings, await self._compare_layout()]

    async def require(self) -> None:
        """For commands that read the topics, and must create none. Raises `SetupError`."""
        for finding in await self.survey():
            if finding in self._denials and len(self.found) == len(self._wanted):
                continue  # a command may need less than a worker
            if finding.state == "missing":
                raise SetupError(f"the {finding.resource} is missing: run `streamapp provision`")
            if finding.state == "wrong":
                raise SetupError(f"the {finding.resource} is wrong: {finding.detail}")

    async def _describe(self) -> int:
        """Fill `found`, and return how many replicas a new topic should have."""
        async with self._kafka.admin() as admin, asyncio.timeout(TIMEOUT):
            self._denials = await acls.survey_acls(admin, self._kafka.settings, self._wanted)
            # Naming a topic here would make a broker with default settings create it.
            visible = await admin.describe_topics()
            if self._optional and any(self._optional.name == seen["topic"] for seen in visible):
                self._wanted[self._optional.name] = self._optional
            known = [described for described in visible if described["topic"] in self._wanted]
            replicas = self._kafka.settings.replication
            if missing := self._wanted.keys() - {described["topic"] for described in known}:
                replicas = replicas or await default_replicas(admin, visible, min(missing))
            configs = await configs_of(admin, [described["topic"] for described in known])
        self.found = {
            described["topic"]: Topic(
                described["topic"],
                len(described["partitions"]),
                configs.get(described["topic"], {}),
                min(len(partition["replicas"]) for partition in described["partitions"]),
            )
            for described in sorted(known, key=lambda described: described["topic"])
            if described["partitions"]
            and described["error_code"] != UnknownTopicOrPartitionError.errno
        }
        return replicas or ENOUGH

    async def _create(self, topics: list[Topic], replicas: int) -> None:
        """The first finding's call creates them all, in one request."""
        if not topics:
            return
        new = list(topics)
        await create_topics(self._kafka, new, replicas)
        topics.clear()
        # Brokers hear of a new topic after the controller: seconds after, if they are busy.
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline and any(topic.name not in self.found for topic in new):
            await asyncio.sleep(0.2)
            await self._describe()

    def _judge(self, topic: Topic) -> Finding:
        resource = f"Kafka topic {topic.name}"
        if faults := list(self._faults(topic)):
            return Finding(resource, "wrong", "; ".join(faults))
        if risks := list(self._risks(topic)):
            return Finding(resource, "warning", "; ".join(risks))
        return Finding(resource, "ok")

    def _faults(self, topic: Topic) -> Iterator[str]:
        wanted = self._wanted[topic.name]
        if topic.partitions != wanted.partitions:
            yield (
                f"it has {topic.partitions} partitions, not {wanted.partitions}. A pipeline's "
                "input, retry, changelog and parked topics all have kafka.partitions, "
                "and the others one"
            )
        compacted = "compact" in topic.config.get("cleanup.policy", "")
        if compacted and "compact" not in wanted.config["cleanup.policy"]:
            yield "compaction would drop messages that share a key: set cleanup.policy=delete"
        if (
            topic.name == self._topics.parked
            and topic.config.get("cleanup.policy", "compact") != "compact"
        ):
            yield "parked messages would expire: set cleanup.policy=compact"
        if int(topic.config.get("max.message.bytes", 2**31)) < MAX_RECORD + _BATCH_OVERHEAD:
            yield "a full batch would not fit: set max.message.bytes=1048588, Kafka's default"

    def _risks(self, topic: Topic) -> Iterator[str]:
        config, retention = topic.config, topic.seconds("retention.ms")
        if topic.name == self._topics.input and topic.replicas < 3:
            yield f"replication is {topic.replicas}, so a broker's disk can take messages with it"
        elif topic.replicas < self.found.get(self._topics.input, topic).replicas:
            yield "it has fewer replicas than the input topic"
        if topic.replicas >= 3 and config.get("min.insync.replicas") == "1":
            yield "one replica alone can confirm a write: set min.insync.replicas=2"
        if config.get("unclean.leader.election.enable") == "true":
            yield "a lagging replica can become leader: set unclean.leader.election.enable=false"
        if int(config.get("retention.bytes", -1)) >= 0:
            yield "a size limit can delete records that are still needed: set retention.bytes=-1"
        needed = self._needed_retention(topic)
        expires = retention is not None and "delete" in config.get("cleanup.policy", "")
        if expires and (needed is None or (retention or 0) < needed):
            enough = -1 if needed is None else int(needed * 1000)
            yield f"its records expire too soon: set retention.ms={enough}"

    def _needed_retention(self, topic: Topic) -> float | None:
        source = self.found.get(self._topics.input)
        if topic.name != self._topics.changelog or source is None:
            return self._wanted[topic.name].seconds("retention.ms")
        kept = source.seconds("retention.ms")
        return kept and kept + (source.seconds("segment.ms") or 0)

    async def _compare_layout(self) -> Finding:
        control, key = ControlTopic(self._kafka), f"layout/{self._plan.name}"
        resource = f"Kafka record of the key and partition count of {self._plan.name}"
        recorded = (await control.read()).read(key, Layout)
        if recorded is None:
            write = partial(control.write, key, self._layout)
            return Finding(resource, "missing", "the first worker writes this itself", write)
        if recorded == self._layout:
            return Finding(resource, "ok")
        return Finding(
            resource,
            "wrong",
            f"its markers were written with {_in_words(recorded)}, and the settings now say "
            f"{_in_words(self._layout)}. Go back to those, or drain the pipeline and start afresh "
            "under a new kafka.prefix",
        )


async def configs_of(admin: Admin, topics: Iterable[str]) -> dict[str, dict[str, str]]:
    """Empty for a topic on which this user lacks DescribeConfigs."""
    resources = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in topics]
    return {
        name: {entry[0]: entry[1] for entry in entries}
        for response in await admin.describe_configs(resources)
        for _, _, _, name, entries in response.resources
    }


def missing_topic(
    kafka: Kafka, topic: Topic, replicas: int, create: Callable[[], Awaitable[None]]
) -> Finding:
    recipe = _command(topic, replicas)
    command = acls.as_administrator(f"{recipe} --if-not-exists", kafka.settings)
    return Finding(f"Kafka topic {topic.name}", "missing", recipe, create, command)


async def create_topics(kafka: Kafka, topics: Sequence[Topic], replicas: int) -> None:
    """In one request. One that exists already stays as it is."""
    wanted = {topic.name: topic for topic in topics}
    new = [
        NewTopic(topic.name, topic.partitions, replicas, topic_configs=_config(topic, replicas))
        for topic in topics
    ]
    async with kafka.admin() as admin:
        response = await admin.create_topics(new)
    for name, code, *message in response.topic_errors:
        error = for_code(code)
        if code and error.retriable:
            raise DependencyDown("kafka", f"cannot create {name} yet: {error.__name__}")
        if error is InvalidReplicationFactorError and not kafka.settings.replication:
            raise DependencyDown(
                "kafka",
                f"too few brokers are up for {replicas} replicas of {name}. "
                "Start the others, or set kafka.replication",
            )
        if code and error is not TopicAlreadyExistsError:
            denied = error is TopicAuthorizationFailedError
            raise SetupError(
                f"cannot create the Kafka topic {name}: "
                f"{'this user is not permitted to' if denied else message[0]}. "
                f"An administrator must create it: "
                f"{_command(wanted[name], replicas)}. "
                "`streamapp provision --dry-run` lists all that is missing"
            )


def _wanted(plan: Plan) -> list[Topic]:
    topics, count, kept = plan.topics, plan.settings.kafka.partitions, plan.options.retention
    # Kafka deletes whole segments, so a record can outstay its retention by one segment's time.
    segment = min(kept, _DAY)
    expiring = _policy("delete", kept, segment)
    return [
        *(Topic(name, count, expiring) for name in (topics.input, *topics.retries)),
        Topic(topics.changelog, count, _policy("compact,delete", kept + segment + _DAY, segment)),
        Topic(topics.parked, count, _policy("compact", None, 3600) | _TOMBSTONES),
        Topic(topics.dead_letters, 1, _policy("delete", None, 7 * _DAY)),
        Topic(topics.overflow, 1, _policy("delete", None, 7 * _DAY)),
        # Its timestamps are the broker's, which is how workers learn Kafka's time.
        Topic(control_topic(topics.prefix), 1, _policy("compact", None, 600) | _BROKER_TIME),
    ]


def _policy(cleanup: str, retention: float | None, segment: float) -> dict[str, str]:
    return {
        "cleanup.policy": cleanup,
        "retention.ms": "-1" if retention is None else str(int(retention * 1000)),
        "retention.bytes": "-1",
        "segment.ms": str(int(segment * 1000)),
    }


def _config(topic: Topic, replicas: int) -> dict[str, str]:
    return {**topic.config, "min.insync.replicas": str(2 if replicas >= 3 else 1)}


def _command(topic: Topic, replicas: int) -> str:
    configs = " ".join(f"--config {key}={value}" for key, value in _config(topic, replicas).items())
    return (
        f"kafka-topics.sh --create --topic {topic.name} --partitions {topic.partitions} "
        f"--replication-factor {replicas} {configs}"
    )


def _in_words(layout: Layout) -> str:
    return f"{layout.partitions} partitions and the key ({', '.join(layout.identity_fields)})"
