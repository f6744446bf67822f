"""The results as Markdown tables, for a terminal and for the performance page."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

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
    "takeover_s": "serves after {} s",
    "listing_s": "listed in {} s",
    "search_s": "searched in {} s",
    "tasks_late": "{} tasks",
    "descriptors_late": "{} open files",
}
_STOLEN_ENOUGH = 3


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _range(values: Sequence[float]) -> str:
    return f"{number(min(values))} to {number(max(values))}"


class Section(NamedTuple):
    """One measure's part of the report."""

    verdicts: list[Sequence[str]]
    contestants: list[Sequence[str]]
    conditions: str


def sections(measures: Mapping[str, Mapping]) -> dict[str, Section]:
    return {
        name: Section(
            list(map(_verdict, judge({name: measure}))),
            [_contestant(name, *runs) for runs in measure.get("runs", {}).items()],
            _conditions(measure),
        )
        for name, measure in measures.items()
    }


def markdown(sections: Mapping[str, Section]) -> str:
    verdicts = [row for section in sections.values() for row in section.verdicts]
    contestants = [row for section in sections.values() for row in section.contestants]
    alike: dict[str, list[str]] = {}
    for name, section in sections.items():
        alike.setdefault(section.conditions, []).append(f"`{name}`")
    notes = (f"{', '.join(names)}: {conditions}" for conditions, names in alike.items())
    targets = _table(("Measure", "Against", "Target", "Result", ""), verdicts)
    return "\n\n".join([targets, _table(_HEADING, contestants), *notes]) + "\n"


def _conditions(measure: Mapping) -> str:
    if "error" in measure:
        return f"failed: {measure['error']}"
    sizes = " with --quick, at a tenth of the sizes," if measure["quick"] else ""
    return f"measured{sizes} on {measure['date']}: {measure['machine']}."


def _verdict(verdict: Verdict) -> Sequence[str]:
    target = verdict.target
    result = "none" if verdict.value is None else number(verdict.value) + target.unit
    if not verdict.met and result == number(target.limit) + target.unit:
        result = f"{verdict.value:.5g}{target.unit}"  # a near miss must not round to its target
    if len(verdict.rounds) > 1:
        result += f" ({_range(verdict.rounds)})"
    wanted = f"{target.bound} {target.limit:g}{target.unit}"
    return target.what, target.against, wanted, result, "met" if verdict.met else "**missed**"


def _contestant(measure: str, name: str, runs: Sequence[Mapping[str, float]]) -> Sequence[str]:
    def middle(figure: str) -> str:
        return number(median(run[figure] for run in runs)) if figure in runs[0] else ""

    main = next(figure for figure in _UNITS if figure in runs[0])
    values = [run[main] for run in runs]
    spread = _range(values) if len(runs) > 1 else ""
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
