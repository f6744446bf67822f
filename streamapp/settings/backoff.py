"""When a failed message is tried again, and on which topic it waits."""

import math
from dataclasses import dataclass
from functools import cached_property

from streamapp.records import RETRY_TOPICS
from streamapp.settings.model import ConsumerRules
from streamapp.settings.pipeline import RetrySettings

_SHORT_STAY = 0.2


@dataclass(frozen=True)
class Schedule:
    """A pipeline's backoff: the delays, the attempts, and the retry topic for each wait."""

    delays: tuple[float, ...]
    """The wait before each retry. The last one repeats."""
    max_deliver: int
    longest_stay: float = math.inf

    @classmethod
    def of(cls, retry: RetrySettings, defaults: ConsumerRules | None = None) -> "Schedule":
        attempts = retry.max_deliver or (defaults.max_deliver if defaults else 6)
        if retry.backoff:
            return cls(tuple(retry.backoff), attempts)
        if defaults and defaults.backoff and not (retry.base or retry.max_delay):
            return cls(tuple(defaults.backoff), attempts)
        base = retry.base or 1.0
        longest = retry.max_delay or max(60.0, base)
        return cls(tuple(min(base * 2**n, longest) for n in range(min(attempts, 64))), attempts)

    def delay_after(self, attempt: int) -> float | None:
        """None once the schedule is spent."""
        if attempt >= self.max_deliver:
            return None
        return self.delays[min(attempt, len(self.delays)) - 1]

    @cached_property
    def stays(self) -> tuple[float, ...]:
        """The longest that a record stays on each retry topic.

        Equal stays make each topic first in, first out, so its head never blocks a record that
        is due. A wait that matches no topic, such as a Retry-After, is served in several stays.
        The last topic is for the remainders.
        """
        stays = sorted({delay for delay in self.delays if delay > 0} or {1.0})[: RETRY_TOPICS - 1]
        while len(stays) < RETRY_TOPICS - 1:
            stays.append(min(stays) / 4 if min(stays) > 2 else max(stays) * 4)
        return (*(min(stay, self.longest_stay) for stay in stays), min(_SHORT_STAY, *stays))

    def topic_for(self, wait: float) -> int:
        """The index of the topic with the longest stay that does not overshoot."""
        fitting = [stay for stay in self.stays if stay <= wait]
        return self.stays.index(max(fitting)) if fitting else RETRY_TOPICS - 1
