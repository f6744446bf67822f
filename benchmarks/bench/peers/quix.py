"""Quix Streams: a stateful filter on a changelog-backed store, and a batching sink."""

import uvloop
from quixstreams import Application, State
from quixstreams.sinks import BatchingSink, SinkBatch

from benchmarks.bench.peers import garbage, job
from streamapp import Message

BATCH = 5000


class Rows(BatchingSink):
    def __init__(self) -> None:
        super().__init__()
        self._loop = uvloop.new_event_loop()

    def write(self, batch: SinkBatch) -> None:
        self._loop.run_until_complete(job.store(item.value for item in batch))


def read(body: bytes, key: bytes, timestamp: int, headers: object) -> list[Message]:
    return job.read([(body, timestamp / 1000)])


def is_new(message: Message, state: State) -> bool:
    key = " ".join((*message.identity, message.value.content_hash.hex()))
    if state.exists(key):
        return False
    state.set(key, True)
    return True


app = Application(
    job.BROKERS,
    consumer_group=job.NAME,
    auto_offset_reset="earliest",
    commit_every=BATCH,
    commit_interval=0.5,
    consumer_poll_timeout=0.05,  # so that the last, short batch does not wait
    consumer_extra_config={"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 50},
    loglevel="WARNING",
)
topic = app.topic(job.INPUT_TOPIC, value_deserializer="bytes")
frame = app.dataframe(topic).apply(read, expand=True, metadata=True)
frame.filter(is_new, stateful=True).sink(Rows())
garbage.collect_as_the_worker_does()
app.run()
