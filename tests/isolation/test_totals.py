"""Figures about parked messages are given only when the workers' reports cover them."""

from datetime import UTC, datetime

from streamapp.cluster.parked import parked_totals
from streamapp.records import ParkedReport, PipelineReport, WorkerReport


def worker(second, partitions, messages, held=()):
    parked = ParkedReport(
        partitions=partitions,
        messages=messages,
        bytes=0,
        blocked_keys=0,
        held_lanes=len(held),
        full=False,
        held=list(held),
    )
    own = PipelineReport(
        partitions=partitions,
        bridge=False,
        rate=0,
        paused=False,
        busy=False,
        hold=None,
        hold_seconds=0,
        dependencies={},
        parked=parked,
    )
    at = datetime.fromtimestamp(second, UTC)
    return WorkerReport(id=str(second), host="", address="", at=at, pipelines={"orders": own})


def test_each_partition_and_each_held_lane_counts_once():
    dead, other, heir = worker(1, [0], 5, "ab"), worker(2, [1], 7, "bc"), worker(3, [0, 1], 13)
    assert parked_totals([dead], "orders", 2) is None
    both = parked_totals([dead, other], "orders", 2)
    assert (both.messages, both.held_lanes) == (12, 3)
    assert parked_totals([dead, heir], "orders", 2).messages == 13
