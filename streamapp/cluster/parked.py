"""Adds up what the workers report of a pipeline's parked messages."""

from collections.abc import Iterable
from dataclasses import dataclass

from streamapp.records import ParkedReport, WorkerReport


@dataclass(frozen=True)
class ParkedTotals:
    messages: int = 0
    bytes: int = 0
    blocked_keys: int = 0
    held_lanes: int = 0
    full: bool = False


def parked_totals(
    workers: Iterable[WorkerReport], pipeline: str, partitions: int
) -> ParkedTotals | None:
    """None unless the reports cover every partition."""
    reports: list[ParkedReport] = []
    uncounted = set(range(partitions))
    # The newest first, since a worker that has just died still claims what another has taken over.
    for worker in sorted(workers, key=lambda worker: worker.at.timestamp(), reverse=True):
        report = own.parked if (own := worker.pipelines.get(pipeline)) else None
        if report and report.partitions and uncounted.issuperset(report.partitions):
            uncounted.difference_update(report.partitions)
            reports.append(report)
    if uncounted:
        return None
    # Several workers may hold one lane, and each names only the first few.
    named = {lane for report in reports for lane in report.held}
    return ParkedTotals(
        messages=sum(report.messages for report in reports),
        bytes=sum(report.bytes for report in reports),
        blocked_keys=sum(report.blocked_keys for report in reports),
        held_lanes=max(len(named), *(report.held_lanes for report in reports)),
        full=any(report.full for report in reports),
    )
