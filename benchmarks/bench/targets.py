"""What the figures must reach.

A target is worked out within each round, whose runs met the machine in much the same state, and
is judged by the median of the rounds.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Literal, TypeAlias

Figure: TypeAlias = Callable[[str, str], float]
"""Gives a contestant's figure in one round."""


@dataclass(frozen=True)
class Target:
    measure: str
    what: str
    against: str
    value: Callable[[Figure], float]
    bound: Literal["≥", "≤"]
    limit: float
    unit: str = "×"  # noqa: RUF001

    def is_met_by(self, value: float) -> bool:
        return value >= self.limit if self.bound == "≥" else value <= self.limit


@dataclass(frozen=True)
class Verdict:
    target: Target
    rounds: list[float]

    @property
    def value(self) -> float | None:
        """None if it was not measured."""
        return median(self.rounds) if self.rounds else None

    @property
    def met(self) -> bool:
        return self.value is not None and self.target.is_met_by(self.value)


def _ratio(ours: str, theirs: str, of: str = "rate") -> Callable[[Figure], float]:
    return lambda figure: figure(ours, of) / figure(theirs, of)


def _plain(contestant: str, name: str) -> Callable[[Figure], float]:
    return lambda figure: figure(contestant, name)


def _longer(troubled: str, calm: str) -> Callable[[Figure], float]:
    return lambda figure: figure(troubled, "p99_ms") - figure(calm, "p99_ms")


def _growth(name: str) -> Callable[[Figure], float]:
    return lambda it: it("long backlog", f"{name}_late") / it("long backlog", f"{name}_early")


_JOB = "JetStream → row → confirmed JSON"
_THEN = "the last release in a backlog"
_SOAK = "in the last quarter of 1,000,000"
_ONCE = "One insert, exactly once and in order"
_LANES = "3 of 100 lanes fail"
_BLOCKED = "1,000,000 messages parked"
_TRACE = "Tracing among 1,000,000 telegrams"

# fmt: off
_SEARCHES = ("never sent", "the oldest", "its row", "a flight", "a busy key", "a word in all",
             "the command")
TARGETS = (
    Target("jetstream", _JOB, "FastStream in batches, direct",
           _ratio("streamapp", "FastStream, direct"), "≥", 1.3),
    Target("jetstream", _JOB, "FastStream in batches, through Kafka",
           _ratio("streamapp", "FastStream, through Kafka"), "≥", 1.3),
    Target("jetstream", _JOB, "a bare loop without Kafka or table",
           _ratio("streamapp", "bare loop"), "≥", 0.75),
    Target("kafka", "Kafka → deduplicated → row", "Quix Streams with a state store",
           _ratio("streamapp", "Quix Streams"), "≥", 1.8),
    Target("rabbitmq", "RabbitMQ → input topic", "FastStream",
           _ratio("streamapp", "FastStream"), "≥", 1.5),
    Target("latency", "Publish to confirmed JSON at 1,000 a second, p99", "",
           _plain("no retries", "p99_ms"), "≤", 100, " ms"),
    Target("latency", "The same, with 100,000 retries waiting", "no retries waiting",
           _ratio("retries waiting", "no retries", of="p99_ms"), "≤", 1.5),
    Target("trickle", "Publish to confirmed JSON at 10 a second, p99", "",
           _plain("streamapp", "p99_ms"), "≤", 25, " ms"),
    Target("release", "CPU for each telegram in a backlog", _THEN,
           _ratio("backlog", "last release, backlog", of="cpu_us"), "≤", 1.05),
    Target("release", "CPU for each telegram at 1,000 a second", _THEN,
           _ratio("1,000 a second", "last release, backlog", of="cpu_us"), "≤", 3),
    Target("release", "The p99 of those same runs at 1,000 a second", "",
           _plain("1,000 a second", "p99_ms"), "≤", 100, " ms"),
    Target("lateness", "Lateness of a retry, p99", "",
           _plain("streamapp", "p99_ms"), "≤", 250, " ms"),
    Target("recovery", "Recovering 1,000,000 keys", "Faust's recovery, timed on a tenth of them",
           _ratio("streamapp", "Faust"), "≥", 10),
    Target("table", "Throughput with 10,000,000 keys in the table", "an empty table",
           _ratio("full table", "empty table"), "≥", 0.8),
    Target("memory", "Peak memory with a backlog of 100,000", "",
           _plain("short backlog", "megabytes"), "≤", 400, " MB"),
    Target("memory", "Peak memory with a backlog of 1,000,000", "",
           _plain("long backlog", "megabytes"), "≤", 400, " MB"),
    Target("memory", f"Memory {_SOAK}", "the second quarter", _growth("megabytes"), "≤", 1.2),
    Target("memory", f"Tasks {_SOAK}", "the second quarter", _growth("tasks"), "≤", 1.2),
    Target("memory", f"Open files {_SOAK}", "the second quarter", _growth("descriptors"), "≤", 1.2),
    Target("idle", "An idle worker with both pipelines", "",
           _plain("streamapp", "percent"), "≤", 3, "% of a core"),
    Target("scaling", "Four workers, with a handler that waits", "one worker",
           _ratio("four workers", "one worker"), "≥", 3),
    Target("engine", "CPU for each message, with a handler that does nothing", "the first release",
           _ratio("streamapp", "first release", of="cpu_us"), "≤", 0.5),
    Target("strict", "Throughput with strict ordering", "loose ordering",
           _ratio("strict", "loose"), "≥", 0.9),
    Target("transaction", _ONCE, "Restate", _ratio("streamapp", "Restate"), "≥", 3),
    Target("transaction", _ONCE, "DBOS", _ratio("streamapp", "DBOS"), "≥", 10),
    Target("transaction", _ONCE, "an inbox written by hand",
           _ratio("streamapp", "inbox by hand"), "≥", 1.2),
    Target("transaction", "The same, with a batch handler", "a plain handler",
           _ratio("streamapp, batches", "streamapp"), "≥", 5),
    Target("hangs", "One call in 1,000 hangs: the others' p99", "no call hanging",
           _longer("calls hang", "none hangs"), "≤", 250, " ms longer"),
    Target("lanes", f"{_LANES}: the others' p99", "no lane failing",
           _longer("three fail", "none fails"), "≤", 500, " ms longer"),
    Target("lanes", f"{_LANES}: dead letters", "",
           _plain("three fail", "dead_letters"), "≤", 0, ""),
    Target("lanes", f"{_LANES}: calls of a held lane beyond probes", "",
           _plain("three fail", "beyond_probes"), "≤", 0, ""),
    Target("million", "Peak memory with 1,000,000 lanes", "",
           _plain("streamapp", "megabytes"), "≤", 400, " MB"),
    Target("freed", "A freed key drains its 10,000 parked messages", "",
           _plain("freed", "rate"), "≥", 500, "/s"),
    Target("blocked", f"{_BLOCKED}: the others' throughput", "nothing parked",
           _ratio("keys blocked", "none blocked"), "≥", 0.8),
    Target("blocked", f"{_BLOCKED}: peak memory", "",
           _plain("keys blocked", "megabytes"), "≤", 400, " MB"),
    Target("blocked", f"{_BLOCKED}: `waiting list`", "",
           _plain("keys blocked", "listing_s"), "≤", 2, " s"),
    Target("blocked", f"{_BLOCKED}: a new owner serves after", "",
           _plain("keys blocked", "takeover_s"), "≤", 30, " s"),
    Target("trace", f"{_TRACE}: the slowest search", "",
           lambda it: max(it(name, "search_s") for name in _SEARCHES), "≤", 15, " s"),
    Target("trace", f"{_TRACE}: delivery's worst p99", "no search",
           lambda it: max(_ratio(name, "no search", of="p99_ms")(it) for name in _SEARCHES),
           "≤", 1.5),
)
# fmt: on


def judge(measures: Mapping[str, Mapping]) -> list[Verdict]:
    """A verdict for each target of these measures. One that failed to run meets none."""
    return [
        Verdict(target, list(map(target.value, _rounds(measures[target.measure].get("runs", {})))))
        for target in TARGETS
        if target.measure in measures
    ]


def _rounds(runs: Mapping[str, list[dict[str, float]]]) -> list[Figure]:
    def one(number: int) -> Figure:
        return lambda contestant, name: runs[contestant][number][name]

    return [one(number) for number in range(min(map(len, runs.values()), default=0))]
