"""A run's result as JSON, and any number of results as one table."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import accumulate
from statistics import median
from typing import Any, TypeAlias

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from benchmarks.chaos.alarm_checks import refirings
from benchmarks.chaos.checker import ANOMALIES, Anomaly, is_unclear
from benchmarks.chaos.history import Ack, Fault, History, Kind, Seen, Sent
from benchmarks.chaos.recovery import Recovery, recoveries
from benchmarks.chaos.run import Options

Result: TypeAlias = dict[str, Any]

FORMAT = 2
_EXAMPLES = 10


def result(
    options: Options, history: History, seen: Mapping[str, Seen], anomalies: Sequence[Anomaly]
) -> Result:
    examples: defaultdict[str, list[str]] = defaultdict(list)
    for name, detail in anomalies:
        examples[name].append(detail)
    found = recoveries(history)
    return {
        "v": FORMAT,
        **asdict(options),
        "seconds": round(history.end - history.start, 1),
        "counts": {name: _counts(sent, seen[name]) for name, sent in history.sent.items()},
        "repairs": Counter(repair.verb for repair in history.repairs.values()),
        "faults": [_fault(fault, history.start, found) for fault in history.faults],
        "anomalies": {name: len(details) for name, details in examples.items()},
        "examples": {name: details[:_EXAMPLES] for name, details in examples.items()},
        "timeline": {name: _timeline(history, name, seen[name]) for name in seen},
    }


def _counts(sent: Sent, seen: Seen) -> dict[str, int]:
    letters = {dead.id: dead for dead in seen.dead}.values()
    dead = {letter.number for letter in letters}
    return {
        "distinct messages confirmed": sent.acks.count(Ack.CONFIRMED),
        **{f"publishes {ack.name.lower()}": sent.publishes[ack] for ack in reversed(Ack)},
        "duplicates sent": sent.publishes.total() - len(sent),
        "input records": len(seen.entered),
        "rows, tickets and comments": len(seen.effects),
        "further comments for one message": len(seen.effects) - len(set(seen.effects))
        if seen.tickets
        else 0,
        "alarms that rose, cleared and fired again": refirings(sent, seen) if seen.tickets else 0,
        "repeated publishes": len(seen.published) - len(set(seen.published)),
        "retries": len(seen.retries),
        "messages dead": len(dead),
        "of which unclear writes to the desk": len({it.number for it in letters if is_unclear(it)}),
        "dead letters of a further delivery": len(letters) - len(dead),
    }


def _fault(fault: Fault, zero: float, found: Sequence[Recovery]) -> dict[str, Any]:
    own = [it for it in found if fault in it.faults]
    return asdict(fault) | {
        "start": round(fault.start - zero, 1),
        "end": round(fault.end - zero, 1),
        "recovery": _worst(own),
        "recovery_alone": _worst([it for it in own if len(it.faults) == 1]),
    }


def _worst(found: Sequence[Recovery]) -> float | None:
    seconds = [it.seconds for it in found if it.seconds is not None]
    return round(max(seconds), 1) if found and len(seconds) == len(found) else None


def _timeline(history: History, pipeline: str, seen: Seen) -> dict[str, list[int]]:
    """For each second: the messages finished in it, and those still to be finished at its end."""
    sent, zero = history.sent[pipeline], history.start
    good = [n for n in seen.finished if 0 <= n < len(sent) and sent.kinds[n] <= Kind.FLAKY]
    came = Counter(int(sent.times[number] - zero) for number in good)
    went = Counter(int(seen.finished[number] - zero) for number in good)
    seconds = range(max([int(history.end - zero), *went]) + 1)
    return {
        "finished": [went[second] for second in seconds],
        "waiting": list(accumulate(came[second] - went[second] for second in seconds)),
    }


def tables(results: Sequence[Result]) -> Group:
    faults = [fault for each in results for fault in each["faults"]]
    return Group(_runs(results), _messages(results), _faults(faults), *_verdict(results))


def _runs(results: Sequence[Result]) -> Table:
    def figures(runs: Sequence[Result]) -> list[object]:
        return [
            round(sum(run["seconds"] for run in runs)),
            sum(it["distinct messages confirmed"] for run in runs for it in run["counts"].values()),
            sum(len(run["faults"]) for run in runs),
            sum(sum(run["anomalies"].values()) for run in runs),
        ]

    def name(run: Result) -> str:
        return f"seed {run['seed']}, {run['profile']}, {run['desk']}{', upgrade' * run['upgrade']}"

    rows = [[name(it), *figures([it])] for it in results]
    if len(results) > 1:
        rows.append(["all", *figures(results)])
    return _table(["Run", "Seconds", "Messages", "Faults", "Anomalies"], rows)


def _messages(results: Sequence[Result]) -> Table:
    runs = defaultdict(list)
    for each in results:
        for pipeline in each["counts"]:
            runs[pipeline].append(each)
    rows = [
        [label, *(sum(it["counts"][name][label] for it in own) for name, own in runs.items())]
        for label in results[0]["counts"]["telegrams"]
    ]
    # What a backlog kept until the drain has met fewer faults than the rest.
    before_the_drain = (
        sum(sum(it["timeline"][name]["finished"][: int(it["seconds"])]) for it in own)
        for name, own in runs.items()
    )
    rows.append(["finished before the drain", *before_the_drain])
    for verb, count in sorted(sum((Counter(it["repairs"]) for it in results), Counter()).items()):
        rows.append([f"operator's {verb}s", *(count if name == "orders" else "" for name in runs)])
    return _table(["Count", *map(str.capitalize, runs)], rows)


def _faults(faults: Sequence[Mapping[str, Any]]) -> Table:
    by_name = defaultdict(list)
    for fault in faults:
        by_name[f"{fault['target']}: {fault['kind']}"].append(fault)
    rows = []
    for name, own in sorted(by_name.items()):
        times, alone = (
            [it[key] for it in own if it[key] is not None] for key in ("recovery", "recovery_alone")
        )
        worst = max(times) if len(times) == len(own) else "never"
        rows.append(
            [name, len(own), median(times) if times else "", worst, max(alone) if alone else ""]
        )
    return _table(["Fault", "Times", "Median recovery, s", "Worst", "Worst alone"], rows)


def _verdict(results: Sequence[Result]) -> list[Table | Text]:
    rows = [[name, sum(it["anomalies"].get(name, 0) for it in results)] for name in ANOMALIES]
    lines = [
        f"seed {it['seed']}: {name}: {detail}"
        for it in results
        for name, details in it["examples"].items()
        for detail in details
    ]
    lines.append("FAILED" if any(it["anomalies"] for it in results) else "PASSED")
    return [_table(["Anomaly", "Found"], rows), Text("\n".join(lines))]


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(box=box.MARKDOWN)
    for n, heading in enumerate(headings):
        table.add_column(heading, justify="right" if n else "left")
    for row in rows:
        table.add_row(*map(_cell, row))
    return table


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.1f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
