"""Deletes a pipeline's inbox rows once their markers would have expired."""

import asyncio
import logging
from collections.abc import Sequence
from typing import cast

from streamapp import clock
from streamapp.connections.kafka import Kafka
from streamapp.connections.postgres.inbox import OldRow, PostgresInbox
from streamapp.deadletters import DeadLetters
from streamapp.delivery.intake import Intake
from streamapp.records import id_stem
from streamapp.redaction import explain
from streamapp.runtime.pipeline_runner import PipelineRunner

log = logging.getLogger(__name__)

_INTERVAL = 3600.0
_FIRST = 5.0
_PAGE = 2000


class InboxPruner:
    """Each partition's owner prunes its rows, since only it knows which messages are parked.

    The row of a parked message or of an unsettled dead letter stays. Its effects may be committed
    although it has no marker, and then the row alone keeps them from being made again.
    """

    def __init__(self, runner: PipelineRunner, kafka: Kafka) -> None:
        self._runner = runner
        self._plan = runner.plan
        self._inbox = cast(PostgresInbox, runner.plan.inbox)
        self._kafka = kafka
        self._due: dict[int, float] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_FIRST)
            for partition, intake in list(self._runner.intakes.items()):
                lifetime = self._runner.layout.marker_lifetime
                if lifetime and clock.now() >= self._due.get(partition, 0):
                    self._due[partition] = clock.now() + _INTERVAL
                    try:
                        await self._prune(partition, intake, int(clock.now() - lifetime))
                    except Exception as error:
                        log.warning(
                            "The inbox of %s is not pruned: %s", self._plan.name, explain(error)
                        )

    async def _prune(self, partition: int, intake: Intake, before: int) -> None:
        if not (rows := await self._inbox.older_than(before, partition, None, _PAGE)):
            return
        async with DeadLetters(self._plan.settings, self._kafka, [self._plan]) as letters:
            while rows and self._runner.intakes.get(partition) is intake:
                # Parked first: an entry is deleted only after its dead letter is written.
                spare = self._not_parked(rows, intake)
                await letters.refresh(self._plan.name)
                unsettled = await letters.unsettled(self._plan.name, set(spare.values()))
                await self._inbox.prune(
                    [key for key, stem in spare.items() if stem not in unsettled], before
                )
                rows = await self._inbox.older_than(before, partition, rows[-1], _PAGE)

    def _not_parked(self, rows: Sequence[OldRow], intake: Intake) -> dict[bytes, str]:
        stems = {row.key: id_stem(self._plan.name, row.origin.decode()) for row in rows}
        parking = intake.partition.parking
        return {
            key: stem
            for key, stem in stems.items()
            if not (parking and parking.store.has_origin(stem))
        }
