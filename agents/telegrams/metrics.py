"""go-caatsm's ``caatsm_*`` series. Those that the engine counts anyway are read from its own."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

from prometheus_client import REGISTRY, Counter, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from agents.telegrams.reading import CATEGORIES, Unreadable
from agents.telegrams.settings import Settings
from streamapp import Outcome

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
_BOUNDS = (*map(str, _BUCKETS), "+Inf")
_SOURCE = ("stream", "consumer")
_OPERATIONS = ("insert_batch", "insert_raw", "message_exists")


def _label(value: str | None) -> str:
    return (value or "unknown").lower()


def _counter(name: str, meaning: str, labels: str, series: Iterable[str]) -> Counter:
    counter = Counter(f"caatsm_{name}_total", meaning, labels.split())
    for values in series:
        counter.labels(*values.split())
    return counter


_CATEGORY_LABELS = sorted(map(_label, CATEGORIES))
_FAILURES = _counter(
    "failures", "Failures", "stage", ("parser", "aftn_validator", "repository", "publisher")
)
_PUBLISH_FAILURES = _counter("publish_failures", "Failed publishes", "category", _CATEGORY_LABELS)
_API_CALLS = _counter("js_api_calls", "Calls to JetStream", "operation", ["publish"])
_INVALID = _counter(
    "aftn_validation_errors",
    "Envelopes that failed validation",
    "error_type",
    ("priority_indicator", "icao_address", "datetime", "multiple_errors"),
)
_PROCESSED = _counter(
    "processed",
    "Telegrams read",
    "status category",
    [
        *(f"parsed {category}" for category in _CATEGORY_LABELS),
        *(f"{status} unknown" for status in ("header_error", "body_error", "aftn_error")),
    ],
)
_QUERIES = _counter(
    "db_queries",
    "Statements",
    "operation result",
    (f"{operation} {result}" for operation in _OPERATIONS for result in ("ok", "error")),
)
_QUERY_SECONDS = Histogram(
    "caatsm_db_query_latency_seconds", "Duration of a statement", ["operation"], buckets=_BUCKETS
)
for _operation in _OPERATIONS:
    _QUERY_SECONDS.labels(_operation)


@contextmanager
def query(operation: str) -> Iterator[None]:
    with _QUERY_SECONDS.labels(operation).time():
        try:
            yield
        except BaseException:
            _QUERIES.labels(operation, "error").inc()
            _FAILURES.labels("repository").inc()
            raise
    _QUERIES.labels(operation, "ok").inc()


def published(count: int, failed_categories: Iterable[str]) -> None:
    _API_CALLS.labels("publish").inc(count)
    for category in failed_categories:
        _FAILURES.labels("publisher").inc()
        _PUBLISH_FAILURES.labels(_label(category)).inc()


class _Series(Collector):
    """The series that are worked out at each scrape."""

    def __init__(self) -> None:
        self._source = ["unknown", "unknown"]
        self._gap_threshold = 0.0
        self._last_heard = time.monotonic()
        # Kept by hand, since Histogram.observe for each telegram would cost a tenth of its time.
        self._parse_counts = {category: [0] * len(_BOUNDS) for category in CATEGORIES}
        self._parse_seconds = dict.fromkeys(CATEGORIES, 0.0)
        self._parsed = {name: _PROCESSED.labels("parsed", _label(name)) for name in CATEGORIES}

    def configure(self, settings: Settings) -> None:
        self._source = [_label(settings.stream), _label(settings.consumer)]
        self._gap_threshold = settings.aftn.message_gap_threshold

    def count(self, outcomes: Sequence[Outcome]) -> None:
        self._last_heard = time.monotonic()
        durations = defaultdict(list)
        for outcome in outcomes:
            if reading := outcome.message.value:
                durations[reading.telegram.category].append(reading.parse_seconds)
            elif outcome.status == "dead":
                _count_unreadable(outcome.error)
        for category, seconds in durations.items():
            self._parsed[category].inc(len(seconds))
            self._parse_seconds[category] += sum(seconds)
            counts = self._parse_counts[category]
            for duration in seconds:
                counts[bisect_left(_BUCKETS, duration)] += 1

    def describe(self) -> list[Metric]:
        """Registering must not collect: the registry is locked then."""
        return []

    def collect(self) -> Iterator[Metric]:
        yield from self._counters()
        yield from self._gauges()
        yield from self._histograms()

    def _counters(self) -> Iterator[Metric]:
        failed = sum(_total("messages_total", outcome=outcome) for outcome in ("retry", "dead"))
        gaps = _total("messages_total", outcome="filtered")  # these are no telegrams
        results = {"ok": _total("messages_total") - failed - gaps, "fail": failed}
        yield self._counter_by("messages", "Deliveries; a duplicate is ok", "result", results)
        unwritten = _total("dead_letter_write_failures_total")
        reasons = {"processor_error": _total("retries_total"), "dlq_publish_error": unwritten}
        yield self._counter_by("retries", "Retries scheduled", "reason", reasons)
        unsent = unwritten + _total("dead_letter_copy_failures_total")
        missed = _total("expired_records_total") + _total("bridge_dropped_total")
        for name, meaning, value in (
            ("dlq_messages", "Dead letters", _total("dead_letters_total")),
            ("dlq_publish_failures", "Failures to write or copy a dead letter", unsent),
            ("message_sequence_gap", "Messages that expired or were dropped unread", missed),
        ):
            family = CounterMetricFamily(f"caatsm_{name}", meaning, labels=_SOURCE)
            family.add_metric(self._source, value)
            yield family

    def _counter_by(self, name: str, meaning: str, label: str, values: dict[str, float]) -> Metric:
        family = CounterMetricFamily(f"caatsm_{name}", meaning, labels=[*_SOURCE, label])
        for key, value in values.items():
            family.add_metric([*self._source, key], value)
        return family

    def _gauges(self) -> Iterator[Metric]:
        pending = _total("source_pending_messages") + _total("lag_messages")
        gap = time.monotonic() - self._last_heard
        healthy = float(gap < self._gap_threshold)
        for name, meaning, value in (
            ("nats_consumer_pending_messages", "Waiting in JetStream and in Kafka", pending),
            ("message_gap_seconds", "Time since this worker's last telegram", gap),
            ("consumer_healthy", "0 once that reaches aftn.message_gap_threshold", healthy),
            ("serial_reader_healthy", "The same as caatsm_consumer_healthy", healthy),
        ):
            family = GaugeMetricFamily(f"caatsm_{name}", meaning, labels=_SOURCE)
            family.add_metric(self._source, value)
            yield family

    def _histograms(self) -> Iterator[Metric]:
        handling = HistogramMetricFamily(
            "caatsm_handle_latency_seconds", "Time to store and publish a batch", labels=_SOURCE
        )
        buckets = {
            bucket.labels["le"]: bucket.value for bucket in _samples("handler_seconds_bucket")
        }
        counted = [(bound, buckets.get(bound, 0)) for bound in _BOUNDS]
        handling.add_metric(self._source, counted, _total("handler_seconds_sum"))
        yield handling

        parsing = HistogramMetricFamily(
            "caatsm_parse_latency_seconds", "Time to parse", labels=["status", "category"]
        )
        for category, counts in sorted(self._parse_counts.items()):
            counted = list(zip(_BOUNDS, accumulate(map(float, counts)), strict=True))
            parsing.add_metric(["parsed", _label(category)], counted, self._parse_seconds[category])
        yield parsing


def _count_unreadable(error: Exception | None) -> None:
    status, error_type = None, ""
    if isinstance(error, Unreadable):
        status, error_type = error.status, error.error_type
    _PROCESSED.labels(status or "header_error", "unknown").inc()
    _FAILURES.labels("aftn_validator" if error_type else "parser").inc()
    if error_type:
        _INVALID.labels(error_type).inc()


def _samples(name: str) -> Iterator[Sample]:
    for family in REGISTRY.restricted_registry([f"streamapp_{name}"]).collect():
        for sample in family.samples:
            if sample.labels.get("pipeline") == "telegrams":
                yield sample


def _total(name: str, **labels: str) -> float:
    return sum(sample.value for sample in _samples(name) if labels.items() <= sample.labels.items())


SERIES = _Series()
REGISTRY.register(SERIES)
