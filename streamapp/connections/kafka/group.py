"""The consumer through which a worker is a member of the group."""

import asyncio
import time

from streamapp.connections.kafka.client import FETCH_BYTES, TIMEOUT, Kafka
from streamapp.connections.kafka.internals import Consumer

REBALANCE_GRACE = 5.0
"""How long a call in progress may keep the whole group waiting."""


class GroupConsumer(Consumer):
    """A member that commits only when told to, and notices when it may have been evicted.

    aiokafka gives every request one timeout, which has to be longer than a rebalance. On a
    connection that has gone silent, a member would keep reading long after its partitions had
    gone to others. So heartbeats have a deadline of their own here.
    """

    def __init__(self, kafka: Kafka, assignor: object, **changes: object) -> None:
        session = self._session_timeout = kafka.settings.session_timeout
        self._heard = time.monotonic()
        rebalance = self._rebalance_timeout = session + 2 * REBALANCE_GRACE
        # A join is answered only when the rebalance is over.
        options = kafka.client_options() | {"request_timeout_ms": int((rebalance + 2) * 1000)}
        options.update(
            group_id=kafka.settings.prefix,
            partition_assignment_strategy=[assignor],
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            session_timeout_ms=int(session * 1000),
            heartbeat_interval_ms=int(min(session / 3, 1) * 1000),
            rebalance_timeout_ms=int(rebalance * 1000),
            max_poll_interval_ms=2**31 - 1,  # a hold may last for days
            metadata_max_age_ms=30_000,
            fetch_max_bytes=FETCH_BYTES,
            consumer_timeout_ms=5000,
        )
        super().__init__(**options | changes)

    async def connect(self) -> None:
        async with asyncio.timeout(TIMEOUT):
            await self.start()
        # Half the session, which leaves time to connect again.
        self.bound_heartbeats(self._session_timeout / 2, self.renew_session)

    def renew_session(self, since: float) -> None:
        """The coordinator counted this worker as a member at that monotonic time, or later."""
        self._heard = since

    @property
    def is_cut_off(self) -> bool:
        """It has not been heard for longer than a rebalance could explain."""
        return time.monotonic() - self._heard > self._session_timeout + self._rebalance_timeout

    @property
    def may_be_evicted(self) -> bool:
        """No heartbeat has been accepted for a whole session, so no new batch may start."""
        return time.monotonic() - self._heard > self._session_timeout
