"""A copy of the group's offsets on the control topic, because Kafka forgets an idle group's.

It never decides where reading starts. It only shows whether what has expired had been read.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime

from streamapp.connections.kafka import Kafka, TopicPartition
from streamapp.connections.kafka.control import ControlState, ControlTopic
from streamapp.records import VERSION, Bookmark, Topics, bookmark_key


class Bookmarks:
    """One for each partition number of each pipeline."""

    def __init__(
        self, kafka: Kafka, pipelines: Iterable[Topics], state: Callable[[], ControlState]
    ) -> None:
        self._control = ControlTopic(kafka)
        self._state = state
        self._pipelines = {
            topic: topics.pipeline
            for topics in pipelines
            for topic in (topics.input, *topics.retries)
        }

    def find(self, partition: TopicPartition) -> Bookmark | None:
        bookmark = self._state().read(self._key(partition), Bookmark)
        return bookmark if bookmark and bookmark.v == VERSION else None

    async def save(self, positions: Mapping[TopicPartition, int], *, final: bool) -> None:
        offsets: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for partition, offset in positions.items():
            offsets[self._key(partition)].update({partition.topic: offset} if offset else {})
        now = datetime.now(UTC)
        await self._control.write_all(
            {key: Bookmark(at=now, final=final, offsets=offsets[key]) for key in offsets}
        )

    def _key(self, partition: TopicPartition) -> str:
        return bookmark_key(self._pipelines[partition.topic], partition.partition)
