"""Which workers are alive, going by their reports on the control topic."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

from streamapp.connections.control import Control, Facts
from streamapp.connections.kafka import Kafka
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


class Roll:
    """Follows the reports over time.

    Clocks differ, so a report's age is the time since we saw it change. Only for those that were
    there before we looked does the writer's clock have to serve.
    """

    def __init__(self) -> None:
        self._sightings: dict[str, _Sighting] = {}
        self._has_looked = False

    def update(self, facts: Facts) -> None:
        before, self._sightings = self._sightings, {}
        for key in facts:
            report = facts.read(key, WorkerReport) if key.startswith(KEY_PREFIX) else None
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
        fresh = [it for it in self._sightings.values() if now - it.seen + it.head_start < STALE]
        return sorted((it.report for it in fresh), key=lambda it: (it.host, it.address))

    def unchanged_for(self, seconds: float) -> list[str]:
        """The keys of reports that we have watched stand still that long."""
        return [key for key, it in self._sightings.items() if time.monotonic() - it.seen >= seconds]

    def __len__(self) -> int:
        return len(self._sightings)


async def live_reports(kafka: Kafka) -> list[WorkerReport]:
    """Each live worker's latest report.

    One that looks stale may only have a wrong clock, so then this listens for a few seconds more.
    """
    roll = Roll()
    async with contextlib.aclosing(Control(kafka).follow()) as changes:
        roll.update(await anext(changes))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(INTERVAL + 1):
                while len(roll.live()) < len(roll):
                    roll.update(await anext(changes))
    return roll.live()
