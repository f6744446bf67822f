"""Notices when the group may have gone on without this worker.

aiokafka gives every request one timeout, which has to be longer than a rebalance. On a connection
that has gone silent, a worker would keep reading long after its partitions had gone to others.
"""

import asyncio
import time
from typing import Any

from aiokafka import AIOKafkaConsumer

_CONNECT_TIMEOUT = 5.0


class Session:
    def __init__(self, consumer: AIOKafkaConsumer, timeout: float) -> None:
        self._timeout = timeout
        self._renewed = time.monotonic()
        self._client, self._coordinator = consumer._client, consumer._coordinator
        self._send_heartbeat = self._coordinator._do_heartbeat
        self._get_connection = self._client._get_conn
        self._coordinator._do_heartbeat = self._heartbeat
        self._client._get_conn = self._connection

    @property
    def in_doubt(self) -> bool:
        """Until a heartbeat is answered, either way, no new batch may start."""
        return time.monotonic() - self._renewed > self._timeout

    def joined(self) -> None:
        self._renewed = time.monotonic()

    async def _heartbeat(self) -> bool:
        sent, broker = time.monotonic(), self._coordinator.coordinator_id
        try:
            async with asyncio.timeout(self._timeout / 2):  # leaves time to connect again
                accepted: bool = await self._send_heartbeat()
        except TimeoutError:
            for (node, _), connection in list(self._client._conns.items()):
                if node == broker:
                    connection.close()
            self._coordinator.coordinator_dead()
            return False
        if accepted:
            self._renewed = sent
        return accepted

    async def _connection(self, *arguments: Any, **options: Any) -> Any:
        """Connections are made one at a time, so a silent broker would hold up all the others."""
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                return await self._get_connection(*arguments, **options)
        except TimeoutError:
            self._client.force_metadata_update()
            return None
