"""Asks Kafka what this user may do, so that a missing ACL shows before any message needs it."""

import contextlib
import shlex
from collections.abc import Collection
from typing import Any

from aiokafka.errors import (
    GroupAuthorizationFailedError,
    GroupCoordinatorNotAvailableError,
    TopicAuthorizationFailedError,
)
from aiokafka.protocol import admin as groups
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Int16, Int32, Schema, String

from streamapp.connections.kafka.internals import Admin
from streamapp.dependency import Finding
from streamapp.settings.model import KafkaSettings

_RESOURCE = "Kafka access"
_REMEDY = "`streamapp provision --dry-run` prints the ACLs to add"
BITS = {"Read": 1 << 3, "Write": 1 << 4, "DescribeConfigs": 1 << 10}
_TEXT, _NUMBERS = String("utf-8"), Array(Int32)


async def survey_acls(
    admin: Admin, settings: KafkaSettings, topics: Collection[str]
) -> list[Finding]:
    """Nothing, unless a right is lacking."""
    granted = await _on_topics(admin, topics)
    lacking = {
        operation: _some(denied)
        for operation, bit in BITS.items()
        if (denied := sorted(topic for topic, bits in granted.items() if not bits & bit))
    }
    wants = [f"{operation} on {where}" for operation, where in lacking.items()]
    if not await may_join(admin, settings.prefix):
        wants.append(f"Read on the group {settings.prefix}")
    if not wants:
        return []
    detail = f"this user lacks {'; '.join(wants)}"
    if len(wants) == 1 and "DescribeConfigs" in lacking:
        return [Finding(_RESOURCE, "warning", f"{detail}, so retention goes unchecked: allow it")]
    return [Finding(_RESOURCE, "wrong", f"{detail}. {_REMEDY}", command=_commands(settings))]


def as_administrator(command: str, settings: KafkaSettings) -> str:
    """One of Kafka's tools, with a variable for the administrator's own address and login."""
    return f"{command} ${{KAFKA_ADMIN:---bootstrap-server {settings.brokers[0]}}}"


def denial(settings: KafkaSettings, operation: str, kind: str, name: str) -> Finding:
    """For one right on one ``topic`` or ``group`` outside the pipelines' own."""
    detail = f"this user lacks {operation} on the {kind} {name}. {_REMEDY}"
    command = _allow(settings, f"--{kind} {name} --operation {operation}")
    return Finding(f"{_RESOURCE} to the {kind} {name}", "wrong", detail, command=command)


def _commands(settings: KafkaSettings) -> str:
    operations = " ".join(f"--operation {operation}" for operation in BITS)
    return "\n".join(
        _allow(settings, grant)
        for grant in (
            f"--topic {settings.prefix}. --resource-pattern-type prefixed {operations}",
            f"--group {settings.prefix} --operation Read",
        )
    )


def _allow(settings: KafkaSettings, grant: str) -> str:
    sasl = settings.sasl
    user = shlex.quote(f"User:{sasl.username}") if sasl else '"User:${KAFKA_USER:?}"'
    return as_administrator(f"kafka-acls.sh --add --allow-principal {user} {grant}", settings)


def _some(topics: list[str]) -> str:
    return f"the topic {topics[0]}" + f" and {len(topics) - 1} more" * (len(topics) > 1)


async def _on_topics(admin: Admin, topics: Collection[str]) -> dict[str, int]:
    """Each topic's permitted operations as bits, where the broker tells."""
    try:
        response = await admin.ask(TopicRights(list(topics)))
    except NotImplementedError:  # before Kafka 2.3
        return {}
    denied = TopicAuthorizationFailedError.errno
    return {
        name: 0 if code == denied else bits
        for code, name, _, _, bits in response.topics
        if code == denied or (not code and bits > 0)
    }


async def may_join(admin: Admin, group: str) -> bool:
    with contextlib.suppress(GroupCoordinatorNotAvailableError, NotImplementedError):
        try:
            coordinator = await admin.find_coordinator(group)
        except GroupAuthorizationFailedError:
            return False
        response = await admin.ask(_GroupRights([group]), coordinator)
        [(code, *_, bits)] = response.groups
        return bool(code or bits <= 0 or bits & BITS["Read"])
    return True


# aiokafka stops at version 5 of Metadata, and misreads the answer to version 3 of DescribeGroups.


class _MetadataResponse(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 8
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", Array(("id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT))),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            Array(
                ("error_code", Int16),
                ("topic", _TEXT),
                ("is_internal", Boolean),
                (
                    "partitions",
                    Array(
                        ("error_code", Int16),
                        *((name, Int32) for name in ("partition", "leader", "leader_epoch")),
                        *((name, _NUMBERS) for name in ("replicas", "isr", "offline")),
                    ),
                ),
                ("operations", Int32),
            ),
        ),
        ("cluster_operations", Int32),
    )


class _Metadata(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 8, _MetadataResponse
    SCHEMA = Schema(
        ("topics", Array(_TEXT)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_operations", Boolean),
        ("include_topic_operations", Boolean),
    )


class TopicRights(Request[_Metadata]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, struct: Any) -> Any:
        return struct(self._topics, False, False, True)


class _DescribeGroups(groups.DescribeGroupsRequest_v3):  # type: ignore[misc]
    RESPONSE_TYPE = groups.DescribeGroupsResponse_v3


class _GroupRights(Request[_DescribeGroups]):  # type: ignore[misc]
    API_KEY = 15

    def __init__(self, names: list[str]) -> None:
        self._names = names

    def build(self, struct: Any) -> Any:
        return struct(self._names, True)
