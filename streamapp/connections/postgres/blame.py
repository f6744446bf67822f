"""Whether an obstacle that a call failed with is an outage, or its message's own choice.

A message can name the table that a statement uses. So an obstacle is an outage for certain only if
the statement has worked before, or the table is the pipeline's own. Otherwise the pipeline
holds and now and then tries other messages: if those succeed, the ones that fail are at fault.
"""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

CERTAIN_SECONDS = 3.0
"""An obstacle that was met stands this long unasked. For some, only the work can find out more."""
PATIENCE_SECONDS = 900.0
"""The longest wait before the work is tried again, and how long being familiar counts."""
_FIRST_TRIAL_SECONDS = 3.0
_RECENT_SECONDS = 60.0
_CHOSEN_SECONDS = 3600.0
_STREAK = 10
"""New messages that fail in a row, from which it is an outage whatever has succeeded before."""
_MOST_OBSTACLES = 1000
_MOST_PROBES = 8

Probe: TypeAlias = Callable[[], Awaitable[str | None]]


class Obstacle(NamedTuple):
    reason: str
    probe: Probe | None = None
    """Gives the reason if it is still there. Without one, no message can have chosen it."""
    familiar: bool = False
    """The statement that met it has worked before, or the table is the pipeline's own."""


@dataclass
class _Case:
    obstacle: Obstacle
    since: float
    seen: float
    met: float = 0.0
    trial: float = 0.0
    """When the check next passes once regardless."""
    stands: bool = False
    chosen: bool = False
    """Messages chose it, so it fails no check."""


class Blame:
    """One pool's obstacles, and the successes that speak against an outage."""

    def __init__(self) -> None:
        self._cases: dict[str, _Case] = {}
        self._succeeded = -math.inf
        self._streak = 0

    def note_success(self) -> None:
        self._succeeded, self._streak = time.monotonic(), 0

    def is_certain(self, obstacle: Obstacle) -> bool:
        """Whether it is an outage whatever else succeeds."""
        return self._is_certain(self._case(obstacle))

    def is_outage(self, obstacle: Obstacle, new_messages: int) -> bool:
        """A call has failed with it. If this is true, the check fails from now on."""
        self._streak += new_messages
        if self._streak >= _STREAK:
            self._succeeded = -math.inf
            for case in self._cases.values():
                case.chosen = False
        case = self._case(obstacle)
        if self._is_chosen(case):
            return False
        case.stands, case.met = True, case.seen
        self._postpone(case)
        return True

    def standing(self) -> list[_Case]:
        cases = reversed(self._cases.values())
        return [case for case in cases if case.stands and not self._is_chosen(case)]

    async def find(self) -> str | None:
        """The reason why the work would fail now. Asks nothing while no call has failed."""
        cases = self.standing()[:_MOST_PROBES]
        for case in cases:
            if time.monotonic() - case.met < CERTAIN_SECONDS:
                return case.obstacle.reason
        for case in cases:
            probe, met = case.obstacle.probe, case.met
            if probe and (reason := await probe()):
                case.seen = time.monotonic()
                if case.seen < case.trial:
                    return reason
            elif case.met == met:
                case.stands = False
        for case in cases:
            self._postpone(case)
        return None

    def _case(self, obstacle: Obstacle) -> _Case:
        now = time.monotonic()
        case = self._cases.pop(obstacle.reason, None)
        if not case or now - case.seen > (_CHOSEN_SECONDS if case.chosen else _RECENT_SECONDS):
            case = _Case(obstacle, now, now)
        case.obstacle = obstacle._replace(familiar=obstacle.familiar or case.obstacle.familiar)
        case.seen = now
        self._cases[obstacle.reason] = case
        if len(self._cases) > _MOST_OBSTACLES:
            del self._cases[next(iter(self._cases))]
        return case

    def _is_certain(self, case: _Case) -> bool:
        young = time.monotonic() - case.since < PATIENCE_SECONDS
        return not case.obstacle.probe or (case.obstacle.familiar and young)

    def _is_chosen(self, case: _Case) -> bool:
        others_succeed = time.monotonic() - self._succeeded < _RECENT_SECONDS
        case.chosen = (case.chosen or others_succeed) and not self._is_certain(case)
        return case.chosen

    def _postpone(self, case: _Case) -> None:
        """Each wait for a trial is as long as all before it."""
        now = time.monotonic()
        wait = min(max(now - case.since, _FIRST_TRIAL_SECONDS), PATIENCE_SECONDS)
        case.trial = case.since + PATIENCE_SECONDS if self._is_certain(case) else now + wait
