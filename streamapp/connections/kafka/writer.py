"""Writes many callers' records to one topic, and tells each what became of its own."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial

from streamapp.connections.kafka.client import Kafka, Rejected
from streamapp.connections.rounds import Rounds
from streamapp.errors import DependencyDown, PermanentError, Unavailable
from streamapp.records import Outgoing


class TopicWriter:
    def __init__(self, kafka: Kafka, topic: str) -> None:
        self._kafka = kafka
        self._topic = topic
        self._rounds: dict[int, Rounds[Sequence[Outgoing]]] = {}

    async def write(self, partitions: Mapping[int, Sequence[Outgoing]]) -> None:
        """Raises `PermanentError` for a record that the topic rejects, or else `Unavailable`."""
        for number in partitions.keys() - self._rounds.keys():
            self._rounds[number] = Rounds(partial(self._write_round, number))
        writes = [self._rounds[number].submit(records) for number, records in partitions.items()]
        errors = list(filter(None, await asyncio.gather(*writes, return_exceptions=True)))
        if errors:  # an outage first, since what it kept back can still be sent
            raise next((error for error in errors if isinstance(error, Unavailable)), errors[0])

    def cancel(self) -> None:
        for rounds in self._rounds.values():
            rounds.cancel()

    async def _write_round(
        self, partition: int, callers: Sequence[Sequence[Outgoing]]
    ) -> list[Exception | None]:
        """Kafka rejects a whole batch, so batches are halved until the offender is alone."""
        errors: list[Exception | None] = [None] * len(callers)
        left = [(caller, record) for caller, records in enumerate(callers) for record in records]
        most = len(left)
        while batch := [record for _, record in left[:most]]:
            try:
                await self._kafka.write(self._topic, partition, batch)
                del left[:most]
            except Rejected as rejection:
                del left[: rejection.confirmed]
                if not (most := (len(batch) - rejection.confirmed) // 2):
                    offender = left[0][0]
                    errors[offender] = self._blame(rejection)
                    left = [pair for pair in left if pair[0] != offender]  # none may overtake it
                    most = len(left)
            except DependencyDown as down:
                for caller, _ in left:
                    errors[caller] = Unavailable("kafka", f"{self._topic}: {down.reason}")
                break
        return errors

    def _blame(self, rejection: Rejected) -> PermanentError:
        if rejection.too_large:
            reason = f"the message is larger than max.message.bytes of the topic {self._topic}"
            return PermanentError(reason, kind="oversized")
        return PermanentError(
            f"the topic {self._topic} rejects the record, as a compacted one does without a key"
        )
