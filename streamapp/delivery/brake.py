"""The brake: pauses a pipeline, or one lane, whose handler keeps making dead letters."""

import logging
from collections.abc import Sequence
from functools import partial

from streamapp.delivery.breaker import OUTAGE_PAUSE, CircuitBreaker
from streamapp.delivery.dead_letter import kind_of
from streamapp.delivery.item import Item
from streamapp.delivery.lanes import Lanes
from streamapp.delivery.ports import Producer, until_confirmed
from streamapp.delivery.rebalance import RevocationScope
from streamapp.settings.plans import Plan

log = logging.getLogger(__name__)

_MOST_LANES = 10_000


class Brake:
    """Counts the dead letters since the last success, in one worker."""

    def __init__(
        self, plan: Plan, producer: Producer, breaker: CircuitBreaker, lanes: Lanes
    ) -> None:
        self._name = plan.name
        self.limit = plan.isolation.brake
        self._producer = producer
        self._breaker = breaker
        self._lanes = lanes
        self._dead: dict[str, set[bytes]] = {}
        """By lane. A set, so that the repeats and redrives of one message count once."""

    def count(self, items: Sequence[Item], scope: RevocationScope) -> None:
        """For the items of a call of the handler that has just ended."""
        for item in items:
            self._count(item, scope)

    def _count(self, item: Item, scope: RevocationScope) -> None:
        lane = item.message.lane
        if item.status in ("done", "duplicate"):
            self._dead.pop(lane, None)
        elif self.limit and item.status == "dead" and kind_of(item) != "poison":
            if lane not in self._dead and len(self._dead) >= _MOST_LANES:
                del self._dead[next(iter(self._dead))]
            self._dead.setdefault(lane, set()).add(item.done_key)
            if len(self._dead[lane]) >= self.limit:
                del self._dead[lane]
                self._apply(lane, item.error_text[:300], scope)

    def _apply(self, lane: str, cause: str, scope: RevocationScope) -> None:
        if self._lanes.is_paused(lane) or self._breaker.paused:
            return
        reason = f"{self.limit} messages in a row became dead letters, the last with: {cause}"
        what = f"lane {lane} of {self._name}" if lane else self._name
        log.error("The brake has paused %s until `streamapp resume`: %s", what, reason)
        # No further call may start while the pause is on its way to Kafka.
        self._set_braking(lane, True)

        async def record() -> None:
            try:
                write = partial(self._producer.pause, lane, reason)
                await until_confirmed(write, lambda _: self._breaker.sleep(OUTAGE_PAUSE))
            finally:
                self._set_braking(lane, False)

        scope.spawn(record)

    def _set_braking(self, lane: str, on: bool) -> None:
        if not lane:
            self._breaker.set_braking(on)
        elif on:
            self._lanes.braking.add(lane)
        else:
            self._lanes.braking.discard(lane)
