"""Several partitions' small batches in one call of a batch handler."""

import asyncio
import contextlib
from itertools import count

import pytest

from streamapp import DependencyDown, PermanentError, Pipeline
from streamapp.delivery import merging
from streamapp.delivery.batch import PartitionDelivery
from streamapp.delivery.decode import read_records
from streamapp.delivery.dispatch import Dispatcher
from streamapp.delivery.memory import InMemoryKafka
from streamapp.delivery.rebalance import RevocationScope
from streamapp.records import VERSION, Envelope, LocalRecord, encode
from streamapp.testing import Harness
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def any_call_is_quick(monkeypatch):
    monkeypatch.setattr(merging, "_QUICK", 10**6)


class Worker:
    """Three partitions. A message is a name: its key is the first letter."""

    def __init__(self, work, options, settings):
        self.calls, self.errors, self.acknowledged = [], [], {}
        pipeline = Pipeline(
            "orders", identity=lambda m: m.json.lower(), order_key=lambda m: m.json[0], **options
        )

        @pipeline.batch_handler
        async def handle(messages):
            self.calls.append(names := [message.json for message in messages])
            return await work(names) if work else None

        self.harness, self._offsets = Harness(pipeline, **settings), count()
        self.scope = RevocationScope(self.errors.append)
        dispatcher = Dispatcher(self.harness._delivery, self.scope)
        self.partitions = [self._partition(dispatcher, number) for number in range(3)]

    def _partition(self, dispatcher, number):
        def acknowledge(topic, position):
            self.acknowledged[number] = position.offset

        kafka = InMemoryKafka(dispatcher.delivery.plan.topics, [], lambda: None)
        parked = kafka if dispatcher.delivery.plan.parks else None
        return PartitionDelivery(dispatcher, kafka, parked, acknowledge)

    async def deliver(self, *batches):
        """One for each partition, all at the same moment. Returns each name's outcome."""
        self.calls.clear()
        self.harness.outcomes.clear()
        ends = {}
        for number, names in enumerate(batches):
            records, partition = [self._record(name) for name in names], self.partitions[number]
            items = read_records(self.harness._pipeline, records)
            ends[number] = records[-1].offset + 1
            partition.unfinished.add(items, "test")
            partition.unfinished.read_to("test", ends[number])
            partition.accept(items)
        await eventually(lambda: self.errors or ends.items() <= self.acknowledged.items())
        assert not self.errors
        return {outcome.message.json: outcome.status for outcome in self.harness.outcomes}

    def _record(self, name):
        offset = next(self._offsets)
        headers = Envelope(VERSION, f"test:{offset}", 0.0).as_headers()
        return LocalRecord(name[0].encode(), encode(name), headers, offset=offset)


@contextlib.asynccontextmanager
async def warm_worker(work=None, options={}, **settings):  # noqa: B006
    worker = Worker(work, options, settings)
    try:
        await worker.deliver(["x"], ["y"])
        assert worker.calls == [["x"], ["y"]], "nothing is known of the handler yet"
        yield worker
    finally:
        worker.scope.revoke(0)
        await worker.scope.drained()


async def test_each_partition_gets_the_results_of_its_own_messages():
    async def work(names):
        return [PermanentError("no") if name == "c1" else name for name in names]

    async with warm_worker(work) as worker:
        outcomes = await worker.deliver(["a1", "a2"], ["b1", "c1"], ["d1"])
        assert worker.calls == [["a1", "a2", "b1", "c1", "d1"]]
        assert outcomes == dict.fromkeys(["a1", "a2", "b1", "d1"], "done") | {"c1": "dead"}
        await worker.deliver(["a2"], ["b1"], ["d1"])
        assert worker.calls == []
        assert {outcome.message.result for outcome in worker.harness.outcomes} == {"a2", "b1", "d1"}


@pytest.mark.parametrize("error", [ValueError("no"), DependencyDown("shop", "502"), None])
async def test_only_the_offender_pays_for_a_merged_call(error):
    async def work(names):
        if "b1" in names:
            raise error or await asyncio.Future()

    async with warm_worker(work, timeout=1) as worker:
        outcomes = await worker.deliver(["a1"], ["b1"], ["c1"])
        assert worker.calls[0] == ["a1", "b1", "c1"]
        assert all(len(call) == 1 for call in worker.calls[1:])
        assert outcomes == {"a1": "done", "b1": "retry", "c1": "done"}


@pytest.mark.parametrize(
    ("batches", "options", "settings", "calls"),
    [
        ([["a1"], ["a2"], ["b1"]], {}, {}, [["a2"], ["a1", "b1"]]),
        ([["a1"], ["A1"], ["b1"]], {}, {}, [["A1"], ["a1", "b1"]]),
        ([["a1"], ["b1"], ["c1"]], {}, {"batch_size": 2}, [["c1"], ["a1", "b1"]]),
        ([["a1"], ["b1"]], {"lane": lambda m: m.json[0]}, {}, [["a1"], ["b1"]]),
        ([["a1", "a2"], ["b1"]], {"ordering": "strict"}, {}, [["a1", "b1"], ["a2"]]),
    ],
    ids=["one key", "one identity", "batch_size", "lanes", "ordering"],
)
async def test_a_merged_call_keeps_the_rules_of_any_call(batches, options, settings, calls):
    async with warm_worker(None, options, **settings) as worker:
        await worker.deliver(*batches)
        assert worker.calls == calls


async def test_a_merged_call_has_only_as_many_as_the_handler_does_quickly(monkeypatch):
    learn = merging.Merger.learn
    monkeypatch.setattr(merging, "_QUICK", 2.5)
    monkeypatch.setattr(
        merging.Merger, "learn", lambda merger, call, _: learn(merger, call, len(call.items))
    )
    async with warm_worker() as worker:
        await worker.deliver(["a1"], ["b1"], ["c1"])
        assert worker.calls == [["c1"], ["a1", "b1"]]


async def test_large_batches_run_side_by_side():
    batches = [[f"{key}{number}" for number in range(60)] for key in "ab"]
    async with warm_worker() as worker:
        await worker.deliver(*batches)
        assert sorted(worker.calls) == batches
