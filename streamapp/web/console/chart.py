"""Lays out a trend for drawing as SVG."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from streamapp.deadletters import Point


@dataclass(frozen=True)
class Chart:
    line: str
    """An SVG path in a box of 100 by 100. It goes in steps, as a count does."""
    top: int
    times: list[str]
    """Labels for the start, the middle and the end."""
    summary: str


def chart(points: Sequence[Point]) -> Chart:
    counts = [point.open for point in points]
    scale = (digit * 10**power for power in itertools.count() for digit in (2, 4, 6, 8, 10))
    top = next(mark for mark in scale if mark >= max(counts))
    steps = (
        f"{'V' if number else 'M0 '}{100 * (1 - count / top):.1f}"
        f"H{100 * (number + 1) / len(counts):.1f}"
        for number, count in enumerate(counts)
    )
    form = "%H:%M UTC" if points[-1].at - points[0].at < timedelta(hours=12) else "%a %H:%M UTC"
    start, middle = (points[number].at.strftime(form) for number in (0, len(points) // 2))
    summary = f"{counts[0]:,} open at {start}, {max(counts):,} at most, {counts[-1]:,} now"
    return Chart("".join(steps), top, [start, middle, "now"], summary)
