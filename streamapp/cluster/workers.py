"""Which workers are alive, going by their reports on the control topic."""

import time
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from streamapp import clock
from streamapp.connections.kafka.control import ControlState
from streamapp.records import VERSION, WorkerReport
from streamapp.settings.bounds import moment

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
    written: float
    """By Kafka's clock."""

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self.seen + self.head_start < STALE


@dataclass(frozen=True)
class Member:
    """A worker that has not said goodbye."""

    report: WorkerReport
    heard: datetime
    state: Literal["live", "lost", "unheard"]
    """Unheard: we have not been listening, or Kafka is down, so it may well be alive."""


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
                written = state.written.get(key) or clock.now()
                self._sightings[key] = _Sighting(report, time.monotonic(), age, written)
        self._has_looked = True

    def live(self) -> list[WorkerReport]:
        return [member.report for member in self.members() if member.state == "live"]

    def members(self) -> list[Member]:
        """For a caller that has been able to hear them."""
        members = [
            Member(each.report, moment(each.written), "live" if each.is_fresh else "lost")
            for each in self._sightings.values()
        ]
        return sorted(members, key=lambda member: (member.report.host, member.report.address))

    def unchanged_for(self, seconds: float) -> list[str]:
        """The keys of reports that we have watched stand still that long."""
        return [
            key
            for key, sighting in self._sightings.items()
            if time.monotonic() - sighting.seen >= seconds
        ]

    def __len__(self) -> int:
        return len(self._sightings)
