"""What the command and the console both say about an answer."""

from collections.abc import Sequence
from datetime import datetime

from streamapp import clock
from streamapp.settings.bounds import span
from streamapp.waiting.summary import Effects, Listing

_OUTCOMES = {
    "done": "done",
    "failed_again": "failed again, and will be retried",
    "dead": "now dead letters",
    "parked": "parked, since the lane is held or paused",
    "overtaken": "dealt with meanwhile",
    "blocked": "not tried, since the key waits for a dead letter: redrive or discard that",
    "behind": "not tried, since an earlier message of the key comes first",
    "paused": "not tried, since the lane is paused",
    "unfinished": "still with a worker, which will finish them when it can make calls",
}


def outcomes(effects: Effects) -> list[str]:
    counts = [f"{count:,} {_OUTCOMES.get(name, name)}" for name, count in effects.outcomes.items()]
    return counts + [f"Probing lane {lane} now" for lane in effects.probed_lanes]


def faults(results: Sequence[Listing | Effects]) -> list[str]:
    """The partitions that stopped early, or did not answer."""
    found = []
    for result in results:
        for problem in dict.fromkeys(result.problems.values()):
            numbers = [number for number, own in result.problems.items() if own == problem]
            found.append(f"{_partitions(numbers)} of {result.pipeline} stopped: {problem}")
        if result.unanswered:
            fate = "is not listed" if isinstance(result, Listing) else "may be left as it was"
            found.append(
                f"{_partitions(result.unanswered)} of {result.pipeline} did not answer, so what "
                f"waits there {fate}: start an up-to-date worker, or wait until it is ready"
            )
    return found


def next_try(at: datetime | None) -> str:
    if at is None:
        return ""
    return f"in {span(left)}" if (left := at.timestamp() - clock.now()) >= 1 else "now"


def _partitions(numbers: Sequence[int]) -> str:
    return f"partition{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"
