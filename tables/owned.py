"""The partitions of a pipeline's table that this worker owns."""

import asyncio
import logging
from collections.abc import Callable, Set

from streamapp import metrics
from streamapp.errors import DependencyDown
from tables.processed import ProcessedTable

log = logging.getLogger(__name__)

_SWEEP_INTERVAL = 86400.0


class OwnedTables:
    """Opens and recovers a table for each partition that is assigned, and closes the others."""

    def __init__(self, pipeline: str, open_table: Callable[[int], ProcessedTable]) -> None:
        self._open_table = open_table
        self._tables: dict[int, ProcessedTable] = {}
        self._recoveries: dict[int, asyncio.Task[ProcessedTable]] = {}
        metrics.TABLE_KEYS.labels(pipeline).set_function(lambda: self._size(0))
        metrics.TABLE_BYTES.labels(pipeline).set_function(lambda: self._size(1))

    @property
    def recovering(self) -> bool:
        return not all(task.done() for task in self._recoveries.values())

    def own(self, partitions: Set[int]) -> None:
        """Every partition catches up, even one that was ours: we may have missed a generation."""
        for task in self._recoveries.values():
            task.cancel()
        for partition in self._tables.keys() - partitions:
            self._tables.pop(partition).close()
        self._recoveries = {
            partition: asyncio.create_task(self._recover(partition)) for partition in partitions
        }

    async def ready(self, partition: int) -> ProcessedTable:
        return await asyncio.shield(self._recoveries[partition])

    async def close(self) -> None:
        self.own(set())

    async def sweep_daily(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_INTERVAL)
            for table in list(self._tables.values()):
                if table in self._tables.values():
                    await asyncio.to_thread(table.store.sweep)

    async def _recover(self, partition: int) -> ProcessedTable:
        if partition not in self._tables:
            self._tables[partition] = self._open_table(partition)
        while True:
            try:
                await self._tables[partition].recover()
            except DependencyDown as down:
                log.debug("Cannot recover partition %d yet: %s", partition, down)
                await asyncio.sleep(1)
            else:
                return self._tables[partition]

    def _size(self, measure: int) -> int:
        return sum(table.store.size()[measure] for table in self._tables.values())
