"""Kafka's quotas. A broker answers a client that is over one, and then ignores it for a while.

That silence is announced, so it is no outage. Giving up on it would write the same records again,
and earn a longer one.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator
from functools import cache
from typing import Literal, TypeAlias

from streamapp import metrics

log = logging.getLogger(__name__)

Traffic: TypeAlias = Literal["writes", "reads", "requests"]

_QUOTAS = {
    "writes": "producer_byte_rate or request_percentage",
    "reads": "consumer_byte_rate or request_percentage",
    "requests": "request_percentage",
}
_MEMORY = 60.0


class Throttle:
    """What the brokers have said about one kind of one client's traffic."""

    def __init__(self, client_id: str, traffic: Traffic) -> None:
        self._client_id = client_id
        self._traffic = traffic
        self._until = self._logged = -math.inf
        self._seconds = metrics.THROTTLED_SECONDS.labels(traffic)

    @property
    def recent(self) -> bool:
        return time.monotonic() - self._until < _MEMORY

    def impose(self, seconds: float) -> None:
        now = time.monotonic()
        self._seconds.inc(max(now + seconds - max(self._until, now), 0))
        self._until = max(self._until, now + seconds)
        if now - self._logged > _MEMORY:
            self._logged = now
            log.warning(
                "Our %s are throttled by a Kafka quota, now for %.1fs, and go on at its pace. "
                "If that is too slow, raise %s for this user or the client id %s",
                self._traffic,
                seconds,
                _QUOTAS[self._traffic],
                self._client_id,
            )

    @contextlib.asynccontextmanager
    async def timeout(self, seconds: float) -> AsyncIterator[None]:
        """Like `asyncio.timeout`, but counted from the end of the last announced silence."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def expire() -> None:
            nonlocal timer
            if (left := self._until + seconds - time.monotonic()) > 0:
                timer = loop.call_later(left, expire)
            else:
                deadline.reschedule(0)

        async with asyncio.timeout(None) as deadline:
            timer = loop.call_later(seconds, expire)
            try:
                yield
            finally:
                timer.cancel()


@cache
def throttle_of(client_id: str, traffic: Traffic) -> Throttle:
    """One for all connections, since they share the quota."""
    return Throttle(client_id, traffic)
