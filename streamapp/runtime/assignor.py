"""Shares out partitions, one pipeline at a time.

Faust's assignor groups topics by who subscribes, and takes partition 0 first from a worker that
has too many. That would move the bridge whenever a worker joins.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)
from faust.types import TP
from msgspec.structs import replace

from streamapp.records import VERSION, encode


class Share(msgspec.Struct):
    """A member's partition numbers by pipeline. It is told them, and claims them next time."""

    v: int = VERSION
    generation: int = 0
    partitions: dict[str, list[int]] = {}
    parking: list[str] = []
    """From a member: the pipelines for which it can park. To it: those for which all can."""


def share_out(
    count: int, claims: Mapping[str, list[int]], load: Counter[str]
) -> dict[str, list[int]]:
    """Even shares that keep each member's lowest partitions. An earlier claim wins a dispute."""
    free = set(range(count))
    owned: dict[str, list[int]] = {}
    for member, claim in claims.items():
        owned[member] = sorted(free.intersection(claim))
        free.difference_update(claim)
    members = sorted(owned, key=lambda member: (-len(owned[member]), load[member], member))
    quotas = {
        member: count // len(members) + (n < count % len(members))
        for n, member in enumerate(members)
    }
    kept = {member: owned[member][: quotas[member]] for member in members}
    spare = sorted(set(range(count)).difference(*kept.values()))
    for member in members:
        while len(kept[member]) < quotas[member]:
            kept[member].append(spare.pop(0))
    return kept


class PipelineAssignor:
    """A sticky assignor that gives partition n of all a pipeline's topics to one member."""

    name = "streamapp"
    version = 0

    def __init__(self, app: Any, replicas: int = 0) -> None:
        self._prefix = f"{app.conf.name}."
        self._app = app
        self.share = Share()
        self._assigned: set[TP] = set()

    def metadata(self, topics: Iterable[str]) -> ConsumerProtocolMemberMetadata:
        return ConsumerProtocolMemberMetadata(
            self.version, list(topics), encode(replace(self.share, parking=self._app.parking))
        )

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        before = {member: _share(metadata.user_data) for member, metadata in members.items()}
        generation = max(share.generation for share in before.values()) + 1
        shares = {member: Share(generation=generation) for member in members}
        topics: dict[str, list[tuple[str, list[int]]]] = {member: [] for member in members}
        load: Counter[str] = Counter()
        for pipeline, names in self._by_pipeline(members.values()).items():
            # A worker that wakes from a freeze still claims what has since gone to others.
            claims = {
                member: before[member].partitions.get(pipeline, [])
                for member in sorted(members, key=lambda member: -before[member].generation)
                if names.intersection(members[member].subscription)
            }
            count = min(len(cluster.partitions_for_topic(name) or ()) for name in names)
            for member, partitions in share_out(count, claims, load).items():
                shares[member].partitions[pipeline] = partitions
                if all(pipeline in before[other].parking for other in claims):
                    shares[member].parking.append(pipeline)
                topics[member] += [(name, partitions) for name in sorted(names) if partitions]
                load[member] += len(partitions)
        return {
            member: ConsumerProtocolMemberAssignment(self.version, topics[member], encode(share))
            for member, share in shares.items()
        }

    def on_assignment(self, assignment: Any) -> None:
        self.share = _share(assignment.user_data)
        self._assigned = {TP(*partition) for partition in assignment.partitions()}

    # Faust's /assignment/ page asks for these two.

    def assigned_actives(self) -> set[TP]:
        return self._assigned

    def assigned_standbys(self) -> set[TP]:
        return set()

    def _by_pipeline(self, members: Iterable[Any]) -> dict[str, set[str]]:
        pipelines: defaultdict[str, set[str]] = defaultdict(set)
        for topic in sorted({topic for member in members for topic in member.subscription}):
            pipelines[topic.removeprefix(self._prefix).partition(".")[0]].add(topic)
        return pipelines


def _share(data: bytes | None) -> Share:
    return msgspec.json.decode(data, type=Share) if data else Share()
