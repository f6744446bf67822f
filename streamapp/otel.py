"""OpenTelemetry spans. They wrap a pipeline's steps, so delivery pays nothing when they are off."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from os import environ

from streamapp.errors import SetupError
from streamapp.message import Message, Outcome, Result
from streamapp.pipeline import BatchHandler, Handler, Observer, Steps
from streamapp.redaction import explain
from streamapp.settings.model import TelemetrySettings

try:
    from opentelemetry import trace
    from opentelemetry.context import Context
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ImportError:
    raise SetupError(
        "telemetry.enabled needs streamapp's extra 'otel', which is not installed. "
        "In the checkout, run: pip install '.[otel]'. Or set telemetry.enabled = false"
    ) from None

_W3C = TraceContextTextMapPropagator()
_LONGEST_TEXT = 1000


class Tracing:
    """Exports from a thread with a bounded queue: a collector's outage costs only spans."""

    def __init__(self, settings: TelemetrySettings) -> None:
        # It warns of each try at a collector that is down. Giving a batch up is an error.
        logging.getLogger("opentelemetry.exporter").setLevel(logging.ERROR)
        service = {
            "service.name": environ.get("OTEL_SERVICE_NAME") or "streamapp",
            "service.version": version("streamapp"),
        }
        self._provider = TracerProvider(
            ParentBasedTraceIdRatio(settings.sample_ratio), Resource.create(service)
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(settings.url)))
        trace.set_tracer_provider(self._provider)  # for the spans that a handler makes itself
        self._tracer = self._provider.get_tracer("streamapp")

    def instrument(self, steps: Steps) -> None:
        if steps.handler:
            steps.handler = self._around_one(steps.handler)
        if steps.batch_handler:
            steps.batch_handler = self._around_batch(steps.batch_handler)
        steps.observe = self._before_observer(steps.observe)

    async def close(self) -> None:
        await asyncio.to_thread(self._provider.shutdown)

    def _around_one(self, handler: Handler) -> Handler:
        async def traced(message: Message) -> Result:
            with (
                self._processing(message) as span,
                trace.use_span(span, record_exception=False, set_status_on_exception=False),
            ):
                return await handler(message)

        return traced

    def _around_batch(self, handler: BatchHandler) -> BatchHandler:
        async def traced(messages: Sequence[Message]) -> Sequence[Result | Exception] | None:
            with ExitStack() as stack:
                spans = [stack.enter_context(self._processing(message)) for message in messages]
                results = await handler(messages)
                for span, result in zip(spans, results or (), strict=False):
                    if isinstance(result, Exception):
                        _mark_failed(span, result)
                return results

        return traced

    def _before_observer(self, observer: Observer | None) -> Observer:
        async def traced(outcomes: Sequence[Outcome]) -> None:
            for outcome in outcomes:
                if outcome.status not in ("done", "replayed"):
                    span = self._start("settle", outcome.message, trace.SpanKind.INTERNAL)
                    span.set_attribute("streamapp.outcome", outcome.status)
                    if outcome.error:
                        _mark_failed(span, outcome.error)
                    span.end()
            if observer:
                await observer(outcomes)

        return traced

    @contextmanager
    def _processing(self, message: Message) -> Iterator[trace.Span]:
        """Meanwhile the headers name this span, so what the handler sends on is its child."""
        span = self._start("process", message, trace.SpanKind.CONSUMER)
        original = message.headers
        headers = {
            name: value for name, value in original.items() if name.lower() not in _W3C.fields
        }
        _W3C.inject(headers, trace.set_span_in_context(span))
        message.headers = headers
        try:
            yield span
        except BaseException as error:
            _mark_failed(span, error)
            raise
        finally:
            message.headers = original
            span.end()

    def _start(self, operation: str, message: Message, kind: trace.SpanKind) -> trace.Span:
        headers = {name.lower(): value for name, value in message.headers.items()}
        attributes: dict[str, str | int] = {
            "streamapp.pipeline": message.pipeline,
            "streamapp.origin": message.origin,
            "streamapp.attempt": message.attempt,
            "streamapp.redrive": message.redrive,
        }
        if message.identity:
            attributes["messaging.message.id"] = message.identity[0][:_LONGEST_TEXT]
        parent = _W3C.extract(headers, Context())
        return self._tracer.start_span(f"{operation} {message.pipeline}", parent, kind, attributes)


def _mark_failed(span: trace.Span, error: BaseException) -> None:
    # Not `record_exception`, which would export the text unredacted.
    span.set_attribute("error.type", type(error).__name__)
    span.set_status(trace.StatusCode.ERROR, explain(error)[:_LONGEST_TEXT])
