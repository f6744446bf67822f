"""Chooses the maintenance ticket that an alarm joins."""

import math
from collections.abc import Iterable
from datetime import datetime, timedelta

from agents.alarms.desks.protocol import Desk, Maintenance
from agents.alarms.reading import Alarm


async def best_match(desk: Desk, alarm: Alarm, received: datetime, margin: float) -> str | None:
    """The one that shares the most names; then the shortest window; then the lowest number."""
    if not (alarm.services or alarm.equipment):
        return None
    # An alarm that has not cleared counts at its start: later work does not explain it.
    began = alarm.init_time or received
    start = began - timedelta(seconds=margin)
    end = max(began, alarm.clear_time or began) + timedelta(seconds=margin)
    services, equipment = _folded(alarm.services), _folded(alarm.equipment)

    def shared(work: Maintenance) -> int:
        return len(services & _folded(work.services)) + len(equipment & _folded(work.equipment))

    def rank(work: Maintenance) -> tuple[int, float, int, str]:
        length = (work.end - work.start).total_seconds() if work.end else math.inf
        return -shared(work), length, len(work.ticket), work.ticket

    matches = [
        work
        for work in await desk.maintenance(start, end)
        if work.start <= end and (work.end is None or start <= work.end) and shared(work)
    ]
    return min(matches, key=rank).ticket if matches else None


def _folded(names: Iterable[str]) -> set[str]:
    return {name.strip().casefold() for name in names}
