"""Each lane's limits and breaker, in one worker."""

import logging
from collections import OrderedDict
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import Literal

from streamapp import clock
from streamapp.delivery.item import Item
from streamapp.delivery.limits import Rate
from streamapp.errors import DependencyDown, retry_after
from streamapp.redaction import explain
from streamapp.settings.plans import Plan

log = logging.getLogger(__name__)

STREAK = 5
"""Different messages whose transient failures in a row hold their lane."""
FIRST_PROBE = 1.0
_LONGEST_WAIT = 60.0
_STUCK = 1.0
_MOST_LANES = 20_000
"""A held lane that is forgotten is held again by its next failure."""
_MAX_CAUSE = 300


@dataclass(slots=True)
class Hold:
    since: float
    cause: str
    next_probe: float
    wait: float
    probing: bool = False


@dataclass(slots=True)
class Lane:
    name: str
    rate: Rate
    running: int = 0
    last_call: float = 0.0
    failed: set[str] = field(default_factory=set)
    """The origins that have failed since the last success."""
    hold: Hold | None = None


class Lanes:
    """The lanes that are at work or in trouble. An idle, healthy one takes no memory."""

    def __init__(self, plan: Plan, first_probe: float = FIRST_PROBE) -> None:
        self.paused: Set[str] = frozenset()
        self.braking: set[str] = set()
        """Paused from now, although the control topic does not say so yet."""
        self._pipeline = plan.name
        self._settings = plan.isolation.lanes
        self._first_probe = first_probe
        self._lanes: OrderedDict[str, Lane] = OrderedDict()

    def is_paused(self, name: str) -> bool:
        return name in self.paused or name in self.braking

    def hold_of(self, name: str) -> Hold | None:
        """None also once `max_hold` has passed, from when the lane's messages spend attempts."""
        hold = lane.hold if (lane := self._lanes.get(name)) else None
        return hold if hold and clock.now() - hold.since < self._settings.max_hold else None

    def held(self) -> Iterator[str]:
        return (name for name in self._lanes if self.hold_of(name))

    def running(self, name: str) -> int:
        return lane.running if (lane := self._lanes.get(name)) else 0

    def is_stuck(self, name: str) -> bool:
        """All its slots are taken, and none has come free for a while."""
        return self.delay(name) is None and clock.now() - self._lanes[name].last_call > _STUCK

    def admits(self, name: str) -> Literal["all", "probe", "none"]:
        if self.is_paused(name):
            return "none"
        if not (hold := self.hold_of(name)):
            return "all"
        return "none" if hold.probing or clock.now() < hold.next_probe else "probe"

    def delay(self, name: str) -> float | None:
        """How long until the lane's rate allows a call. None while all its slots are taken."""
        if not (lane := self._lanes.get(name)):
            return 0.0
        return lane.rate.delay() if lane.running < self._settings.concurrency else None

    def begin_call(self, name: str, count: int, *, probe: bool) -> None:
        lane = self._lane(name)
        lane.running += 1
        lane.last_call = clock.now()
        lane.rate.reserve(count)
        if probe and lane.hold:
            lane.hold.probing = True

    def end_call(self, name: str, *, probe: bool) -> None:
        lane = self._lanes[name]
        lane.running -= 1
        if probe and lane.hold:
            lane.hold.probing = False
        if not (lane.running or lane.hold or lane.failed or lane.rate.delay()):
            del self._lanes[name]

    def succeeded(self, name: str, *, probe: bool) -> None:
        """Only a probe ends a hold: a call that began before it says nothing about now."""
        lane = self._lanes[name]
        lane.failed.clear()
        if lane.hold and (probe or not self.hold_of(name)):
            seconds, lane.hold = clock.now() - lane.hold.since, None
            log.info("Lane %s of %s is back after %.0fs", name, self._pipeline, seconds)

    def holds_for(self, item: Item, error: Exception, *, probe: bool, suspect: bool) -> bool:
        """Note a transient failure, and return whether the item is to wait for its lane.

        A ``suspect`` has begun several holds that others ended, so its failures are its own.
        """
        lane, now = self._lanes[item.message.lane], clock.now()
        asked = min(retry_after(error), self._settings.max_hold)
        cause = explain(error)[:_MAX_CAUSE]
        if not lane.hold:
            if suspect and not asked:
                return False
            lane.failed.add(item.envelope.origin)
            if not (asked or isinstance(error, DependencyDown) or len(lane.failed) >= STREAK):
                return False
            item.strikes += not asked
            lane.failed.clear()
            lane.hold = Hold(
                item.envelope.held or now, cause, now + self._first_probe, self._first_probe
            )
            log.warning("Holding lane %s of %s: %s", lane.name, self._pipeline, cause)
        hold = lane.hold
        if probe:
            hold.cause, hold.wait = cause, min(hold.wait * 2, max(_LONGEST_WAIT, self._first_probe))
            hold.next_probe = now + hold.wait
        hold.next_probe = max(hold.next_probe, now + asked)
        return self.hold_of(lane.name) is not None

    def adopt(self, name: str, since: float, cause: str, next_probe: float) -> None:
        """Keep a lane held that a partition's last owner held."""
        lane = self._lane(name)
        lane.hold = lane.hold or Hold(since, cause, next_probe, self._first_probe)
        lane.hold.since = min(lane.hold.since, since)

    def forget_holds(self) -> None:
        for lane in self._lanes.values():
            lane.hold = None

    def probe_now(self, name: str) -> None:
        if hold := self.hold_of(name):
            hold.next_probe = 0.0

    def _lane(self, name: str) -> Lane:
        if name in self._lanes:
            self._lanes.move_to_end(name)
        else:
            if len(self._lanes) >= _MOST_LANES:
                del self._lanes[next(old for old, lane in self._lanes.items() if not lane.running)]
            self._lanes[name] = Lane(name, Rate(self._settings.rate_limit))
        return self._lanes[name]
