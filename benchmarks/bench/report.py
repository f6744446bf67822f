"""The results as Markdown tables, for a terminal and for the performance page."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median

from benchmarks.bench.targets import Verdict, judge

_HEADING = "Name", "Contestant", "Runs", "Median", "Range", "CPU, µs each", "Servers' CPU", "Also"
_UNITS = {
    "rate": "/s",
    "p99_ms": " ms at p99",
    "percent": "% of a core",
}
_NOTES = {
    "p50_ms": "p50 {} ms",
    "seconds": "{} s for all keys",
    "megabytes": "{} MB",
    "tasks_late": "{} tasks",
    "descriptors_late": "{} open files",
}
_STOLEN_ENOUGH = 3
_BLOCK = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def tables(measures: Mapping[str, Mapping]) -> str:
    targets = _table(("Measure", "Against", "Target", "Result", ""), map(_verdict, judge(measures)))
    contestants = (
        _contestant(name, contestant, runs)
        for name, measure in measures.items()
        for contestant, runs in measure.get("runs", {}).items()
    )
    notes = dict.fromkeys(_conditions(name, measure) for name, measure in measures.items())
    return "\n\n".join([targets, _table(_HEADING, contestants), *notes]) + "\n"


def update_page(page: Path, measures: Mapping[str, Mapping]) -> None:
    page.write_text(_BLOCK.sub(lambda _: tables(measures), page.read_text("utf-8")), "utf-8")


def _conditions(name: str, measure: Mapping) -> str:
    if "error" in measure:
        return f"{name} failed: {measure['error']}"
    sizes = " with --quick, at a tenth of the sizes," if measure["quick"] else ""
    return f"Measured{sizes} on {measure['date']}: {measure['machine']}."


def _verdict(verdict: Verdict) -> Sequence[str]:
    target = verdict.target
    result = "none" if verdict.value is None else number(verdict.value) + target.unit
    wanted = f"{target.bound} {target.limit:g}{target.unit}"
    return target.what, target.against, wanted, result, "met" if verdict.met else "**missed**"


def _contestant(measure: str, name: str, runs: Sequence[Mapping[str, float]]) -> Sequence[str]:
    def middle(figure: str) -> str:
        return number(median(run[figure] for run in runs)) if figure in runs[0] else ""

    main = next(figure for figure in _UNITS if figure in runs[0])
    values = [run[main] for run in runs]
    spread = f"{number(min(values))} to {number(max(values))}" if len(runs) > 1 else ""
    notes = [text.format(middle(it)) for it, text in _NOTES.items() if it in runs[0]]
    if (stolen := max(run.get("stolen_percent", 0) for run in runs)) >= _STOLEN_ENOUGH:
        notes.append(f"up to {stolen:.0f}% stolen")
    cpu = middle("cpu_us"), middle("servers_cpu_us")
    result = middle(main) + _UNITS[main]
    return measure, name, str(len(runs)), result, spread, *cpu, ", ".join(notes)


def _table(heading: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    rows = [heading, *body]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
