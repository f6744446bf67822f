"""The checks that a worker's memory is bounded. Unlike the others, they look inside it."""

from benchmarks.simulation.loop import Violation
from benchmarks.simulation.scenario import MOST_PARTS
from streamapp.delivery.batch import PartitionDelivery
from streamapp.delivery.item import OVERHEAD

_RECORD = MOST_PARTS * (OVERHEAD + 600)
"""A limit is looked at between records, so it may be passed by one."""
_SMALLEST_ENTRY = 200


def check_bounds(partition: PartitionDelivery) -> None:
    """Released entries have half of ``max_unfinished`` to themselves."""
    weight, limit = partition.unfinished.weight, partition.delivery.plan.isolation.max_unfinished
    if weight > limit * 1.5 + 2 * _RECORD:
        raise Violation(f"{weight} bytes are unfinished, and max_unfinished is {limit}")


def check_parked(partition: PartitionDelivery) -> None:
    """Beyond ``max_parked``, only what had been read when the input stopped may be parked."""
    limits, store = partition.delivery.plan.isolation, partition.parking.store
    most = limits.max_parked // _SMALLEST_ENTRY + limits.max_unfinished // OVERHEAD + MOST_PARTS + 1
    if store.messages > most:
        raise Violation(f"{store.messages} are parked, and max_parked is {limits.max_parked}")


def check_nothing_is_left(partition: PartitionDelivery) -> None:
    """Whatever is remembered of a finished message would grow without bound."""
    kept = {
        "unfinished": partition.unfinished.weight,
        "queues": partition._queues or partition._queues.arrivals,
        "awaited items": partition._awaited,
        "backlogs": partition.feed.backlogs,
        "claims": partition._dedup._unfinished,
        "unwritten markers": partition._dedup._unwritten,
        "work": partition.delivery.breaker.busy,
    }
    if parking := partition.parking:
        releaser, store = partition.releaser, parking.store
        kept |= {
            "stopped keys": parking._stopped,
            "passed entries": parking._passed,
            "released entries": releaser._out or releaser._out_by_key or releaser._out_by_lane,
            "totals": store.size or store.keys,
        }
    if left := {name: value for name, value in kept.items() if value}:
        raise Violation(f"every message has ended, and memory still holds {left}")
