"""The handler of `events`, with lanes."""

from benchmarks.bench.pipelines.events import identity, order_key, work
from streamapp import Pipeline

customers = Pipeline(
    "customers", identity=identity, order_key=order_key, lane=lambda message: message.json["lane"]
)
customers.handler(work)
