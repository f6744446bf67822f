"""A figure counts only if the contestant did the whole job."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise

_SLACK = 0.25
"""Seconds by which the handler's times may differ from the engine's."""


class Failed(Exception):
    """A run gave no valid figure."""


def same(what: str, expected: Iterable[Hashable], found: Iterable[Hashable]) -> None:
    """Each must be found as often as it is expected, in any order."""
    wanted, got = Counter(expected), Counter(found)
    if not wanted:
        raise Failed(f"{what}: nothing was expected, so nothing is proved")
    if wanted.items() == got.items():
        return
    surplus = got - wanted
    faults = {
        "missing": wanted - got,
        "doubled": Counter({it: n for it, n in surplus.items() if it in wanted}),
        "never sent": Counter({it: n for it, n in surplus.items() if it not in wanted}),
    }
    told = [
        f"{it.total():,} {fault}, such as {next(iter(it))}" for fault, it in faults.items() if it
    ]
    raise Failed(f"{what}: {'; '.join(told)}")


def in_order(what: str, expected: Sequence[int], found: Sequence[int], keys: int) -> None:
    """Each number once, and ascending for each key. A number's key is its remainder."""
    same(what, expected, found)
    latest: dict[int, int] = {}
    for number in found:
        if (ahead := latest.get(number % keys, number)) > number:
            raise Failed(f"{what}: {ahead} overtook {number}")
        latest[number % keys] = number


def hung(numbers: Sequence[int], calls: Sequence[tuple[int, int, float]], timeout: float) -> None:
    """Each was called, some were tried again, and none of those before its timeout."""
    began = {(number, attempt): at for number, attempt, at in calls if number in numbers}
    same("hanging calls", numbers, (number for number, attempt in began if attempt == 1))
    waits = [began[number, 2] - began[number, 1] for number in numbers if (number, 2) in began]
    if not waits or min(waits) < timeout:
        raise Failed(f"calls were to hang for {timeout} s and be retried. The retries took {waits}")


def beyond_probes(
    lane: str, starts: Sequence[float], duration: float, failures: int, wait: float
) -> int:
    """How many of a lane's calls, once it had to be held, did not wait for the one before.

    Every call fails after ``duration``, and that many ``failures`` hold the lane.
    """
    if len(starts) < failures or starts[-1] <= (held := starts[failures - 1] + duration) + _SLACK:
        raise Failed(f"the lane {lane!r} was never probed")
    return sum(
        start > held + _SLACK and start < previous + duration + wait - _SLACK
        for previous, start in pairwise(starts)
    )


def telegrams(
    expected: Sequence[tuple[str, str]],
    rows: Sequence[tuple[str, str, str, str]],
    published: Sequence[tuple[str, str, str]] | None = None,
) -> None:
    """Rows are (message id, content's MD5, uuid, category). Documents lack the MD5."""
    same("rows", expected, (row[:2] for row in rows))
    if unparsed := [name for name, _, _, category in rows if not category]:
        raise Failed(f"rows: {len(unparsed):,} were not parsed, such as {unparsed[0]}")
    if published is not None:
        same("published JSON", ((name, *rest) for name, _, *rest in rows), published)
