"""The throughput comparisons as an SVG bar chart."""

import re
from collections.abc import Mapping
from html import escape
from statistics import median

from benchmarks.bench.report import Section, number

_PANELS = {
    "jetstream": "JetStream → row → confirmed JSON, messages a second",
    "kafka": "Kafka → deduplicated → row, messages a second",
    "transaction": "One insert, exactly once and in order, events a second",
    "rabbitmq": "RabbitMQ → input topic, messages a second",
    "recovery": "Recovering the table, keys a second",
}
_WIDTH, _LEFT, _LONGEST, _ROW = 760, 200, 470, 26
_INK, _OURS, _THEIRS = "#1f2328", "#0969da", "#afb8c1"


def draw(sections: Mapping[str, Section]) -> str:
    shapes, y = [], 4
    for measure, title in _PANELS.items():
        if measure not in sections or not (rows := sections[measure].contestants):
            continue
        rates = {name: _numbers(f"{middle} {spread}") for _, name, _, middle, spread, *_ in rows}
        scale = _LONGEST / max(map(max, rates.values()))
        shapes.append(_text(16, y := y + _ROW, title, 'font-weight="600"'))
        for name, values in sorted(rates.items(), key=lambda it: -median(it[1])):
            y += _ROW
            low, high = _LEFT + min(values) * scale, _LEFT + max(values) * scale
            size = f'width="{median(values) * scale:.1f}" height="18"'
            colour = _OURS if name.startswith("streamapp") else _THEIRS
            shapes += [
                _text(_LEFT - 10, y, name, 'text-anchor="end"'),
                f'<rect x="{_LEFT}" y="{y - 14}" {size} fill="{colour}"/>',
                f'<path d="M{low:.1f} {y - 9}v8m0 -4H{high:.1f}m0 -4v8" stroke="{_INK}"/>',
                _text(high + 8, y, number(median(values))),
            ]
        y += _ROW // 2
    note = "Bars are medians, and lines reach from the slowest run to the fastest."
    shapes.append(_text(16, y := y + _ROW, note, 'font-size="12"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + 16}" role="img" '
            f'width="{_WIDTH}" font-family="system-ui, sans-serif" font-size="14" fill="{_INK}">',
            "<title>The throughput of streamapp and its peers</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _numbers(text: str) -> list[float]:
    return [float(found.replace(",", "")) for found in re.findall(r"\d[\d,.]*", text)]


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(text)}</text>'
