"""The time by Kafka's clock, so that a retry is due at one moment for every worker."""

import logging
import time

log = logging.getLogger(__name__)

_TOLERANCE = 1.0
"""A difference, or a round trip, from which the seconds start to matter."""
_offset = 0.0


def now() -> float:
    return time.time() + _offset


def learn(kafka_time: float, asked: float) -> None:
    """Kafka has just answered, with ``kafka_time``, a request made at local time ``asked``."""
    global _offset
    answered = time.time()
    if not 0 <= answered - asked < _TOLERANCE:
        return
    offset = kafka_time - (asked + answered) / 2
    if abs(offset - _offset) < _TOLERANCE:
        return
    _offset = offset if abs(offset) >= _TOLERANCE else 0.0
    if _offset:
        log.warning(
            "This machine's clock is %.0f s %s Kafka's. Retries go by Kafka's; set the clock",
            abs(offset),
            "behind" if offset > 0 else "ahead of",
        )
