"""Which workers are alive, going by their reports on the control topic."""

import time
from dataclasses import dataclass

from streamapp.connections.kafka.control import ControlState
from streamapp.records import VERSION, WorkerReport

KEY_PREFIX = "worker/"
INTERVAL = 3.0
"""The longest time between a worker's reports."""
STALE = 15.0
"""The silence after which a worker is taken for dead."""


@dataclass(frozen=True)
class _Sighting:
    report: WorkerReport
    seen: float
    head_start: float
    """How old the report already was when seen."""


class LiveWorkers:
    """The workers that are alive, kept up to date from their reports.

    Clocks differ, so a report's age is the time since we saw it change. Only for those that were
    there before we looked does the writer's clock have to serve.
    """

    def __init__(self) -> None:
        self._sightings: dict[str, _Sighting] = {}
        self._has_looked = False

    def update(self, state: ControlState) -> None:
        before, self._sightings = self._sightings, {}
        for key in state:
            report = state.read(key, WorkerReport) if key.startswith(KEY_PREFIX) else None
            if report is None or report.v != VERSION:
                continue
            if key in before and before[key].report == report:
                self._sightings[key] = before[key]
            else:
                age = 0.0 if self._has_looked else abs(time.time() - report.at.timestamp())
                self._sightings[key] = _Sighting(report, time.monotonic(), age)
        self._has_looked = True

    def live(self) -> list[WorkerReport]:
        now = time.monotonic()
        fresh = [
            sighting
            for sighting in self._sightings.values()
            if now - sighting.seen + sighting.head_start < STALE
        ]
        return sorted(
            (sighting.report for sighting in fresh),
            key=lambda report: (report.host, report.address),
        )

    def unchanged_for(self, seconds: float) -> list[str]:
        """The keys of reports that we have watched stand still that long."""
        return [
            key
            for key, sighting in self._sightings.items()
            if time.monotonic() - sighting.seen >= seconds
        ]

    def __len__(self) -> int:
        return len(self._sightings)
