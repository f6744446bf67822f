"""What is down and what has stopped, from the workers' reports."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from streamapp import clock
from streamapp.records import Downtime, PipelineReport, SourceBacklog, WorkerReport
from streamapp.settings.bounds import in_words, span

_NAMES = {"kafka": "Kafka", "postgres": "PostgreSQL", "nats": "NATS", "rabbitmq": "RabbitMQ"}


@dataclass(frozen=True)
class Outage:
    server: str
    reason: str
    since: datetime | None
    """None if no worker says."""
    exact: bool
    """A worker saw it go down. Otherwise it was down already at that time."""
    workers: int
    """How many find it down."""
    of_workers: int

    @property
    def name(self) -> str:
        return server_name(self.server)

    def in_words(self) -> str:
        scope = ""
        if self.workers < self.of_workers:
            scope = f" for {self.workers} of {self.of_workers} workers"
        if not self.since:
            return f"{self.name} is down{scope}"
        age = span(clock.now() - self.since.timestamp())
        when = f"{in_words(self.since)} ({age})"
        return f"{self.name} has been down{scope} since {when}{'' if self.exact else ' or earlier'}"


def server_name(server: str) -> str:
    return _NAMES.get(server, server)


def downtimes(report: PipelineReport) -> list[Downtime]:
    """A worker of the first release gives only the reasons."""
    if report.down is not None:
        return report.down
    return [
        Downtime(server, "kafka" if server == "kafka" else "unknown", reason)
        for server, reason in report.dependencies.items()
        if reason
    ]


def outages(workers: Sequence[WorkerReport], pipeline: str = "") -> list[Outage]:
    """One for each server, Kafka first. It dates from the first worker that noticed."""
    found, users = defaultdict[str, list[tuple[str, Downtime]]](list), defaultdict(set)
    for worker in workers:
        for name, report in worker.pipelines.items():
            if pipeline in ("", name):
                for server in report.dependencies:
                    users[server].add(worker.id)
                for down in downtimes(report):
                    found[down.server].append((worker.id, down))
    merged = []
    for server, sightings in found.items():
        first = earliest(down for _, down in sightings)
        count = len({id for id, _ in sightings})
        merged.append(
            Outage(server, first.reason, first.since, first.exact, count, len(users[server]))
        )
    return sorted(merged, key=lambda outage: (outage.server not in _NAMES, outage.server))


def earliest(downs: Iterable[Downtime]) -> Downtime:
    return min(downs, key=lambda down: down.since.timestamp() if down.since else float("inf"))


def stoppages(reports: Sequence[PipelineReport]) -> list[str]:
    """What one pipeline's outages mean when taken together, in sentences."""
    roles = [{down.role for down in downtimes(report)} for report in reports]
    sentences = []

    def say(role: str, text: str) -> None:
        if count := sum(role in own for own in roles):
            scope = f"On {count} of {len(roles)} workers, " * (count < len(roles))
            sentences.append(scope + text if scope else text[0].upper() + text[1:])

    say("kafka", "nothing is taken in or handled.")
    if not sentences:
        if all(report.holds for report in reports):
            say("need", "handling has stopped. Messages wait in Kafka and spend no attempts.")
        else:
            say("need", "calls fail and spend attempts, since hold_on_outage is off.")
        say("source", "nothing can be taken from the source.")
    return sentences


def source_backlog(reports: Iterable[PipelineReport]) -> SourceBacklog | None:
    """Every worker asks the source, and the one that runs the bridge knows best."""
    known = [report.source_backlog for report in reports if report.source_backlog]
    return max(known, key=lambda backlog: (backlog.exact, backlog.messages), default=None)
