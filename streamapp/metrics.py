"""Every ``streamapp_*`` metric. No label takes its value from a message."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import get_args

from prometheus_client import REGISTRY, Counter, Gauge, Metric, disable_created_metrics
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from streamapp.message import Status

disable_created_metrics()  # type: ignore[no-untyped-call]

RETRY_REASONS = ("error", "timeout", "dependency")
DEAD_LETTER_KINDS = (
    "poison",
    "permanent",
    "conflict",
    "oversized",
    "exhausted",
    "crash",
    "unrouted",
    "unsent",
    "given_up",
    "other",
)

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
_per_pipeline: "list[Counter | Gauge | LightHistogram]" = []


def _counter(name: str, meaning: str) -> Counter:
    _per_pipeline.append(metric := Counter(f"streamapp_{name}", meaning, ["pipeline"]))
    return metric


def _gauge(name: str, meaning: str) -> Gauge:
    _per_pipeline.append(metric := Gauge(f"streamapp_{name}", meaning, ["pipeline"]))
    return metric


class Durations:
    """One series of a `LightHistogram`."""

    __slots__ = ("counts", "sum")

    def __init__(self) -> None:
        self.counts = [0] * (len(_SECONDS) + 1)
        self.sum = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(_SECONDS, seconds)] += 1
        self.sum += seconds

    def add_all(self, seconds: Iterable[float]) -> None:
        """A negative value, which another host's clock can cause, counts as zero."""
        values = sorted(seconds)
        ends = [0, *[bisect_right(values, bound) for bound in _SECONDS], len(values)]
        for bucket, (start, end) in enumerate(pairwise(ends)):
            self.counts[bucket] += end - start
        self.sum += sum(values[bisect_right(values, 0) :])


class LightHistogram(Collector):
    """For what is measured of every message. `Histogram` takes locks, and costs ten times more."""

    def __init__(self, name: str, meaning: str, labels: Sequence[str] = ("pipeline",)) -> None:
        self._name, self._meaning, self._labels = f"streamapp_{name}", meaning, labels
        self._series: defaultdict[tuple[str, ...], Durations] = defaultdict(Durations)
        if len(labels) == 1:
            _per_pipeline.append(self)
        REGISTRY.register(self)

    def labels(self, *values: str) -> Durations:
        return self._series[values]

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily(self._name, self._meaning, labels=self._labels)
        bounds = [*map(floatToGoString, _SECONDS), "+Inf"]
        for values, series in list(self._series.items()):
            buckets = list(zip(bounds, accumulate(series.counts), strict=True))
            family.add_metric(values, buckets, series.sum)
        yield family


# The worker
BUILD = Gauge("streamapp_build_info", "Always 1", ["version", "rev"])
READY = Gauge("streamapp_ready", "1 while /readyz would answer 200")
PIPELINE = Gauge("streamapp_pipeline_info", "Always 1", ["pipeline", "source"])
COMMIT_FAILURES = Counter("streamapp_commit_failures_total", "Commits of offsets that failed")
THROTTLED_SECONDS = Counter(
    "streamapp_kafka_throttled_seconds_total", "Time that a quota made us wait", ["traffic"]
)
for _traffic in ("writes", "reads", "requests"):
    THROTTLED_SECONDS.labels(_traffic)

# Delivery
MESSAGES = Counter("streamapp_messages_total", "Deliveries by outcome", ["pipeline", "outcome"])
RETRIES = Counter("streamapp_retries_total", "Retries scheduled", ["pipeline", "reason"])
DEAD_LETTERS = Counter("streamapp_dead_letters_total", "Dead letters written", ["pipeline", "kind"])
DEAD_LETTER_FAILURES = _counter(
    "dead_letter_write_failures_total", "Writes of dead letters that Kafka did not confirm"
)
DEAD_LETTERS_OPEN = Gauge(
    "streamapp_dead_letters_open", "Open dead letters, from the indexing worker only", ["pipeline"]
)
RESTORED = _counter("restored_total", "Effects that the restore step had to put back")
HANDLER_SECONDS = LightHistogram("handler_seconds", "Duration of one call of the handler")
END_TO_END_SECONDS = LightHistogram("end_to_end_seconds", "From first entry to done")
HOLDS = _counter("holds_total", "Holds begun")
HOLD_SECONDS = _gauge("hold_seconds", "Age of the present hold, or 0")
PAUSED = _gauge("paused", "1 while an operator or the brake has paused the pipeline")

# Topics and the table, for the partitions that this worker owns
PARTITIONS = _gauge("partitions", "Input partitions owned")
LAG = _gauge("lag_messages", "Input records not yet dealt with")
OLDEST_SECONDS = _gauge("oldest_waiting_seconds", "Age of the oldest input record in hand")
RETRIES_WAITING = _gauge("retries_waiting", "Records on the retry topics not yet dealt with")
RETENTION_SECONDS = _gauge("retention_seconds", "How long the input topic keeps a record")
EXPIRED = _counter("expired_records_total", "Records that Kafka deleted before they were read")
PARKED = _gauge("parked_messages", "Messages that wait behind another, or for their lane")
PARKED_BYTES = _gauge("parked_bytes", "Size of the parked messages")
PARKED_FULL = _gauge("parked_full", "1 while an input partition waits at max_parked")
BLOCKED_KEYS = _gauge("blocked_keys", "Order keys that wait for a retry or a dead letter")
HELD_LANES = _gauge("held_lanes", "Lanes that get only probes")
PAUSED_LANES = _gauge("paused_lanes", "Lanes that an operator or the brake has paused")
TABLE_KEYS = _gauge("table_keys", "Markers in the local store, estimated")
TABLE_BYTES = _gauge("table_bytes", "Size of the local store on disk")
TABLE_RECOVERY = _gauge("table_recovery_remaining", "Changelog records still to recover")

# Bridges
BRIDGED = _counter("bridged_total", "Messages copied from the source into Kafka")
BRIDGE_ACTIVE = _gauge("bridge_active", "1 on a worker whose turn it is to run the bridge")
BRIDGE_UP = _gauge("bridge_up", "1 while this worker's bridge is consuming from the source")
BRIDGE_ERRORS = _counter("bridge_errors_total", "Failures to consume from the source")
BRIDGE_DROPPED = _counter("bridge_dropped_total", "Core NATS messages dropped for lack of room")
SOURCE_PENDING = _gauge(
    "source_pending_messages", "JetStream's pending count, the queue's depth or the topic's lag"
)
SOURCE_ACK_PENDING = _gauge("source_ack_pending_messages", "JetStream's ack-pending count")
SOURCE_REDELIVERED = _gauge("source_redelivered_messages", "JetStream's redelivered count")
INGRESS_REQUESTS = Counter(
    "streamapp_ingress_requests_total", "Answers of the HTTP source", ["pipeline", "status"]
)
DEAD_LETTER_COPIES = _counter("dead_letter_copies_total", "Dead letters copied to dlq.subject")
DEAD_LETTER_COPY_FAILURES = _counter("dead_letter_copy_failures_total", "Copies that failed")

# Dependencies
DEPENDENCY_UP = Gauge(
    "streamapp_dependency_up", "1 if the last check passed", ["pipeline", "dependency"]
)
_POOL = ("pipeline", "dependency")
DATABASE_SECONDS = LightHistogram("database_seconds", "Time that a connection was in use", _POOL)
DATABASE_ERRORS = Counter("streamapp_database_errors_total", "Failed uses of the database", _POOL)
DATABASE_CONNECTIONS = Gauge(
    "streamapp_database_connections", "Connections: in_use, idle and max", [*_POOL, "state"]
)


def start_at_zero(pipeline: str) -> None:
    """A series that appears only with its first event hides that event from ``rate``."""
    for metric in _per_pipeline:
        metric.labels(pipeline)
    for counter, values in (
        (MESSAGES, get_args(Status)),
        (RETRIES, RETRY_REASONS),
        (DEAD_LETTERS, DEAD_LETTER_KINDS),
    ):
        for value in values:
            counter.labels(pipeline, value)
