"""A pipeline's gauges, which are worked out when Prometheus asks."""

from collections.abc import Sequence
from functools import partial

from streamapp import clock, metrics
from streamapp.runtime.consumer import BatchConsumer
from streamapp.runtime.pipeline_runner import PipelineRunner


def export(runner: PipelineRunner, consumer: BatchConsumer) -> None:
    name, topics = runner.plan.name, runner.plan.topics
    metrics.start_at_zero(name)
    metrics.PIPELINE.labels(name, runner.plan.source).set(1)
    metrics.PARTITIONS.labels(name).set_function(lambda: len(runner.partitions))
    metrics.LAG.labels(name).set_function(partial(_lag, consumer, [topics.input]))
    metrics.RETRIES_WAITING.labels(name).set_function(partial(_lag, consumer, topics.retries))
    metrics.OLDEST_SECONDS.labels(name).set_function(partial(_oldest_age, runner, consumer))
    metrics.RETENTION_SECONDS.labels(name).set_function(partial(_retention, runner))
    metrics.PARKED.labels(name).set_function(lambda: runner.parked().messages)
    metrics.PARKED_BYTES.labels(name).set_function(lambda: runner.parked().bytes)
    metrics.PARKED_FULL.labels(name).set_function(lambda: runner.parked().full)
    metrics.BLOCKED_KEYS.labels(name).set_function(lambda: runner.parked().blocked_keys)
    metrics.HELD_LANES.labels(name).set_function(lambda: runner.parked().held_lanes)
    metrics.PAUSED_LANES.labels(name).set_function(lambda: len(runner.delivery.lanes.paused))
    for server in {monitor.dependency.name for monitor in runner.monitors}:
        metrics.DEPENDENCY_UP.labels(name, server).set_function(partial(_is_up, runner, server))


def _lag(consumer: BatchConsumer, topics: Sequence[str]) -> int:
    if not (assignment := consumer.assignment):
        return 0
    ours = [partition for partition in assignment.partitions if partition.topic in topics]
    return sum(map(assignment.offsets.lag, ours))


def _oldest_age(runner: PipelineRunner, consumer: BatchConsumer) -> float:
    """Of the input records that are unfinished or in flight, which are older than all the rest."""
    topic = runner.plan.topics.input
    batches = consumer.assignment.in_flight.values() if consumer.assignment else ()
    written = [batch.records[0].timestamp for batch in batches if batch.partition.topic == topic]
    items = [intake.partition.unfinished.oldest(topic) for intake in runner.intakes.values()]
    written += [item.watch.span.newest for item in items if item]
    return max([0.0, *(clock.now() - timestamp / 1000 for timestamp in written if timestamp >= 0)])


def _retention(runner: PipelineRunner) -> float:
    if topic := runner.layout.found.get(runner.plan.topics.input):
        return topic.seconds("retention.ms") or float("inf")
    return runner.plan.options.retention


def _is_up(runner: PipelineRunner, server: str) -> bool:
    """The bridge and a handler may each have a connection to one server. Both must work."""
    return not any(
        monitor.problem for monitor in runner.monitors if monitor.dependency.name == server
    )
