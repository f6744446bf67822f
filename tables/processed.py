"""The processed table: which identities are done, and which delivery each origin is owed."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from streamapp.connections.kafka import Kafka
from streamapp.records import Outgoing
from streamapp.settings.plans import Plan
from tables.changelog import Changelog, Checkpoint
from tables.parked import ParkedTopic
from tables.store import LocalStore


class ProcessedTable(Changelog):
    """One partition of a pipeline's markers, and of its parked messages if it has any."""

    noun = "markers"

    def __init__(
        self,
        plan: Plan,
        partition: int,
        kafka: Kafka,
        directory: Path,
        lifetime: float | None,
        parked: ParkedTopic | None = None,
    ) -> None:
        super().__init__(plan.name, plan.topics.changelog, partition, kafka)
        self.store = LocalStore(directory / f"{plan.topics.changelog}-{partition}", lifetime)
        self.parked = parked

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        return self.store.get(keys)

    async def put(self, markers: Mapping[bytes, bytes]) -> None:
        if markers:
            await self.append([(key, value, ()) for key, value in markers.items()])

    async def recover(self) -> None:
        """`catch_up`, for a table that is not in use yet."""
        if self.parked:
            await self.parked.load()
        await self.catch_up()

    def close(self) -> None:
        self.store.close()
        if self.parked:
            self.parked.store.close()

    async def _before_reading(self) -> None:
        """A marker that says "this has failed" must not be seen without the entry before it."""
        if self.parked:
            await self.parked.catch_up()

    def _checkpoint(self) -> Checkpoint | None:
        return self.store.checkpoint()

    def _store(self, records: Sequence[Outgoing], checkpoint: Checkpoint) -> None:
        self.store.write([(key, value) for key, value, _ in records if key], checkpoint)

    def _clear(self) -> None:
        self.store.clear()
