"""How long work took to resume after each fault. The slowest track speaks for all."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.chaos.history import Fault, History, Sample, Track

AFTER_A_WORKER = 20.0
AFTER_A_DEPENDENCY = 35.0
_IN_FLIGHT = 0.25
"""A write that lands this soon after a fault may have been sent before it."""
_USED_BY = {"nats": ("telegrams",), "rabbitmq": ("alarms", "orders"), "rt": ("alarms",)}


class Recovery(NamedTuple):
    """Of one pipeline, from the end of the last of a round's faults that could stall it."""

    faults: list[Fault]
    track: Track
    """The last to resume."""
    seconds: float | None
    """None if it never did."""

    @property
    def limit(self) -> float:
        only_workers = all(fault.target == "worker" for fault in self.faults)
        return AFTER_A_WORKER if only_workers else AFTER_A_DEPENDENCY


def recoveries(history: History) -> list[Recovery]:
    return [
        recovery
        for number in sorted({fault.round for fault in history.faults})
        for recovery in after_round(history, number)
    ]


def after_round(history: History, number: int) -> list[Recovery]:
    found = []
    for pipeline in history.sent:
        faults = [
            fault
            for fault in history.faults
            if fault.round == number and pipeline in _USED_BY.get(fault.target, history.sent)
        ]
        if faults:
            end = max(fault.end for fault in faults)
            found.append(Recovery(faults, *_slowest(history.samples, pipeline, end)))
    return found


def _slowest(samples: Sequence[Sample], pipeline: str, end: float) -> tuple[Track, float | None]:
    later = samples[bisect_left(samples, end + _IN_FLIGHT, key=lambda sample: sample.asked) :]
    stalled = [track for track in samples[0].progress if track.pipeline == pipeline]
    for sample in later:
        still = [track for track in stalled if sample.progress[track] <= later[0].progress[track]]
        if not still:
            return stalled[0], sample.answered - end
        stalled = still
    return stalled[0], None
