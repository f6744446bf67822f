"""Draws a result as SVG: throughput and lag over time, above the faults that shaped them."""

import math
from collections.abc import Callable, Iterator, Sequence
from html import escape

from benchmarks.chaos.report import Result

_WIDTH, _LEFT, _RIGHT = 1100, 80, 24
_TOP, _PANEL, _GAP, _ROW = 76, 110, 40, 22
_TARGETS = ("worker", "kafka", "postgres", "nats", "rabbitmq", "rt")
_PANELS = (
    ("Telegrams published each second", "telegrams", "finished", "#1f6fb2"),
    ("Lag: telegrams sent and not yet published", "telegrams", "waiting", "#5b4ba8"),
    ("Lag: alarms sent and not yet linked to a ticket", "alarms", "waiting", "#23805a"),
    ("Lag: order events sent and not yet applied", "orders", "waiting", "#a8681b"),
)
_FAULT = "#c8452d"
_LETTER = 5.4
"""The width of a letter in a fault's label, roughly."""

_Scale = Callable[[float], float]


def draw(result: Result) -> str:
    seconds = max(len(it["waiting"]) for it in result["timeline"].values())

    def x(time: float) -> float:
        return round(_LEFT + time / seconds * (_WIDTH - _LEFT - _RIGHT), 1)

    parts = [_text(_LEFT, 28, _headline(result), 'font-size="15" font-weight="bold"')]
    top = _TOP
    for title, pipeline, series, colour in _PANELS:
        if pipeline not in result["timeline"]:
            continue
        parts += _shade(result, x, top)
        parts += _panel(title, result["timeline"][pipeline][series], colour, x, top)
        top += _PANEL + _GAP
    parts.append(_text(_LEFT, top - 10, "Faults", 'font-weight="bold"'))
    for target in _TARGETS:
        parts += _fault_row(result, target, x, top)
        top += _ROW + 6
    for second in range(0, seconds + 1, _step(seconds, 12)):
        parts.append(_text(x(second), top + 14, f"{second} s", 'text-anchor="middle"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {top + 30}" '
            'font-family="sans-serif" font-size="12" fill="#222">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _headline(result: Result) -> str:
    messages = sum(it["distinct messages confirmed"] for it in result["counts"].values())
    anomalies = {"lost": 0, "doubled": 0} | result["anomalies"]
    return (
        f"Seed {result['seed']}, {result['profile']} profile: {messages:,} messages, "
        f"{len(result['faults'])} faults, {', '.join(f'{n} {it}' for it, n in anomalies.items())}"
    )


def _shade(result: Result, x: _Scale, top: float) -> Iterator[str]:
    """From each round's first fault to the end of its last."""
    for number in sorted({fault["round"] for fault in result["faults"]}):
        own = [fault for fault in result["faults"] if fault["round"] == number]
        left, right = x(min(it["start"] for it in own)), x(max(it["end"] for it in own))
        yield _box(left, top, right - left, _PANEL, f'fill="{_FAULT}" opacity="0.09"')


def _panel(title: str, values: Sequence[int], colour: str, x: _Scale, top: float) -> Iterator[str]:
    step = _step(max(values), 4)
    highest = max(math.ceil(max(values) / step), 1) * step

    def y(value: float) -> float:
        return round(top + _PANEL * (1 - value / highest), 1)

    yield _text(_LEFT, top - 10, title, 'font-weight="bold"')
    for value in range(0, highest + 1, step):
        yield f'<path d="M{_LEFT} {y(value)}H{_WIDTH - _RIGHT}" stroke="#ddd"/>'
        yield _text(_LEFT - 8, y(value) + 4, f"{value:,}", 'text-anchor="end"')
    line = " ".join(f"{x(second + 0.5)},{y(value)}" for second, value in enumerate(values))
    floor = f"{x(len(values) - 0.5)},{y(0)} {x(0.5)},{y(0)}"
    yield f'<polygon points="{line} {floor}" fill="{colour}" opacity="0.2"/>'
    yield f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="1.3"/>'


def _fault_row(result: Result, target: str, x: _Scale, top: float) -> Iterator[str]:
    yield _text(_LEFT - 8, top + _ROW - 2, target, 'text-anchor="end"')
    yield f'<path d="M{_LEFT} {top + _ROW - 4}H{_WIDTH - _RIGHT}" stroke="#ddd"/>'
    free = 0.0
    for fault in (it for it in result["faults"] if it["target"] == target):
        left, right = x(fault["start"]), x(fault["end"])
        yield _box(left, top + _ROW - 8, max(right - left, 2), 8, f'fill="{_FAULT}"')
        if left >= free:
            yield _text(left, top + _ROW - 11, fault["kind"], 'font-size="10"')
            free = left + _LETTER * len(fault["kind"]) + 10


def _step(span: float, most: int) -> int:
    """The roundest step that covers the span in at most so many."""
    steps = (digit * 10**power for power in range(12) for digit in (1, 2, 5))
    return next(step for step in steps if step * most >= span)


def _box(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{height}" {style}/>'


def _text(x: float, y: float, text: str, style: str) -> str:
    return f'<text x="{x}" y="{y:.1f}" {style}>{escape(text)}</text>'
