"""A pipeline that fails each first attempt, then notes the headers that it sees."""

import json

from opentelemetry import trace

from streamapp import Pipeline, TransientError

relay = Pipeline("relay")


@relay.handler
async def note(message):
    if message.attempt == 1:
        raise TransientError("no answer from https://user:hunter2@billing.example")
    with trace.get_tracer("relay").start_as_current_span("own"), open("seen.jsonl", "a") as seen:
        print(json.dumps(dict(message.headers)), file=seen)
