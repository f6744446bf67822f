import json
import sys

import aio_pika
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from streamapp.errors import SetupError
from streamapp.settings.load import load
from streamapp.stack.ports import HOST, free_port
from tests.support.waiting import until_equal
from tests.telegrams.support import arrival

NATS_TRACE, AMQP_TRACE, PARENT = "a" * 32, "b" * 32, "c" * 16


def traceparent(trace, span=PARENT, flags="01"):
    return f"00-{trace}-{span}-{flags}"


@pytest.fixture
async def collector():
    """An OTLP/HTTP receiver: its port, and the spans that it has been sent."""
    spans = []

    async def receive(request):
        for service in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            assert attributes(service.resource)["service.name"] == "streamapp"
            spans.extend(span for scope in service.scope_spans for span in scope.spans)
        return web.Response(content_type="application/x-protobuf")

    app = web.Application()
    app.router.add_post("/v1/traces", receive)
    runner, port = web.AppRunner(app), free_port()
    await runner.setup()
    await web.TCPSite(runner, HOST, port).start()
    yield port, spans
    await runner.cleanup()


def attributes(holder):
    return {it.key: it.value.string_value or it.value.int_value for it in holder.attributes}


@pytest.fixture
async def retried(site, telegrams, fail_once):
    """Runs a telegram and a RabbitMQ message through one retry each, and gives their headers."""
    options = {"module": "tests.monitoring.relay", "queue": site.name}
    site.configure({"pipelines.relay": options | {"retry": {"backoff": ["100ms"]}}})

    async def run():
        worker = await site.worker()
        await fail_once()
        headers = {"TraceParent": traceparent(NATS_TRACE), "TRACESTATE": "vendor=1"}
        await telegrams.send(arrival(), headers=headers)
        message = aio_pika.Message(b"{}", headers={"Traceparent": traceparent(AMQP_TRACE)})
        await channel.default_exchange.publish(message, site.name)
        await until_equal(lambda: worker.metric("streamapp_messages_total", outcome="done"), 2)
        assert await worker.metric("streamapp_retries_total") == 2
        [(published, _)] = await telegrams.published()
        assert published["tracestate"] == "vendor=1"
        return worker, published, json.loads((site.directory / "seen.jsonl").read_text())

    async with await aio_pika.connect(site.stack.rabbitmq_url) as connection:
        channel = await connection.channel()
        yield run
        for worker in site.workers:
            await worker.kill()
        await channel.queue_delete(site.name)


async def test_a_traceparent_passes_unchanged_through_a_retry(retried):
    _, published, seen = await retried()
    assert published["traceparent"] == traceparent(NATS_TRACE)
    assert seen["Traceparent"] == traceparent(AMQP_TRACE)


async def test_each_attempt_is_a_span_in_the_senders_trace(site, telegrams, retried, collector):
    port, spans = collector
    site.configure({"telemetry": {"enabled": True, "endpoint": f"{HOST}:{port}", "insecure": True}})
    worker, published, seen = await retried()
    for header in (traceparent("d" * 32, flags="00"), "nonsense"):
        await telegrams.send(arrival(), headers={"traceparent": header})
    await until_equal(lambda: worker.metric("streamapp_messages_total", outcome="duplicate"), 2)
    assert await worker.stop() == 0  # which sends the spans that are queued

    for pipeline, trace, onward in [
        ("telegrams", NATS_TRACE, published),
        ("relay", AMQP_TRACE, seen),
    ]:
        own = [
            it for it in spans if (it.trace_id.hex(), it.parent_span_id.hex()) == (trace, PARENT)
        ]
        # A retry can end before the commit that settles the failure does.
        failed, done, settled = sorted(own, key=lambda it: (it.name, it.start_time_unix_nano))
        assert failed.name == done.name == f"process {pipeline}"
        assert [attributes(it)["streamapp.attempt"] for it in (failed, done)] == [1, 2]
        assert (failed.status.code, done.status.code) == (failed.status.STATUS_CODE_ERROR, 0)
        assert attributes(settled)["streamapp.outcome"] == "retry"
        named = [value for name, value in onward.items() if name.lower() == "traceparent"]
        assert named == [traceparent(trace, done.span_id.hex())]
    (own,) = [it for it in spans if it.name == "own"]
    assert own.parent_span_id == done.span_id
    assert "billing.example" in failed.status.message
    assert "hunter2" not in str(spans)
    # The unsampled duplicate left no span, and the one with a bad header began a trace.
    (other,) = [it for it in spans if it.trace_id.hex() not in (NATS_TRACE, AMQP_TRACE)]
    assert (other.parent_span_id, attributes(other)["streamapp.outcome"]) == (b"", "duplicate")
    assert worker.log.count("Traceback") == 1, "the database's error has one, and tracing adds none"
    assert "hunter2" not in worker.log


@pytest.mark.parametrize(
    ("endpoint", "insecure", "url"),
    [
        ("collector:4318", "true", "http://collector:4318/v1/traces"),
        ("collector:4318", "false", "https://collector:4318/v1/traces"),
        (" http://[::1]:4318/ ", "false", "http://[::1]:4318/v1/traces"),
        ("https://collector/otlp/v1/traces", "true", "https://collector/otlp/v1/traces"),
        ("", "true", None),
    ],
)
def test_go_caatsms_variables_name_the_collector(tmp_path, endpoint, insecure, url):
    file = tmp_path / "config.toml"
    file.write_text('nats.url = "nats"\npublisher.topic = "out"\ntelemetry.enabled = true')
    variables = {"CAATSM_TELEMETRY_ENDPOINT": endpoint, "CAATSM_TELEMETRY_INSECURE": insecure}
    telemetry = load(file, environ=variables, warn=pytest.fail).telemetry
    assert (telemetry.enabled, telemetry.url) == (True, url)


def test_an_endpoint_of_another_protocol_is_refused(tmp_path):
    (file := tmp_path / "streamapp.toml").write_text('[telemetry]\nendpoint = "grpc://host:4317"')
    with pytest.raises(SetupError, match=r"telemetry\.endpoint: expected an address"):
        load(file, environ={})


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    monkeypatch.delitem(sys.modules, "streamapp.otel", raising=False)
    with pytest.raises(SetupError, match=r"pip install '\.\[otel\]'"):
        __import__("streamapp.otel")
