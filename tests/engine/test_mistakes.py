"""Natural mistakes and odd errors in a team's code cost one message at most."""

import asyncio
import json

import pytest

from streamapp import DUPLICATE, Dependency, Pipeline
from streamapp.delivery.health import HealthMonitor
from streamapp.testing import Harness
from tests.support.waiting import eventually


class PanicException(BaseException):
    pass


ODD = [PanicException("boom"), SystemExit(3), KeyboardInterrupt(), asyncio.CancelledError()]
odd_errors = pytest.mark.parametrize("error", ODD, ids=lambda error: type(error).__name__)


def raising(error):
    def function(*arguments):
        raise error

    return function


def orders(handler=None, **options):
    async def succeed(message):
        pass

    pipeline = Pipeline("orders", **{"identity": lambda m: m.json["id"], **options})
    pipeline.handler(handler or succeed)
    return pipeline


@odd_errors
async def test_whatever_a_handler_raises_ends_as_a_dead_letter(error):
    async def work(message):
        raise error

    harness = Harness(orders(work), retry={"max_deliver": 2})
    assert await harness.send({"id": 1}) == ["retry", "dead"]
    assert type(error).__name__ in harness.dead_letters[0].error


@odd_errors
@pytest.mark.parametrize(
    "hook", ["decode", "accept", "identity", "order_key", "fingerprint", "split"]
)
async def test_whatever_a_reader_raises_is_poison(hook, error):
    harness = Harness(orders(**{hook: raising(error)}))
    assert await harness.send({"id": 1}) == ["dead"]
    [entry] = harness.dead_letters
    assert (entry.kind, type(error).__name__ in entry.error) == ("poison", True)


@odd_errors
async def test_whatever_an_observer_raises_is_logged(error, caplog):
    pipeline = orders()

    @pipeline.observe
    async def observe(outcomes):
        raise error

    assert await Harness(pipeline).send({"id": 1}) == ["done"]
    assert type(error).__name__ in caplog.text


@odd_errors
@pytest.mark.parametrize("hook", ["check", "survey"])
async def test_whatever_a_dependency_raises_is_an_outage_that_can_end(hook, error):
    class Billing(Dependency):
        name = "billing"

    billing = Billing()
    billing.check = lambda: asyncio.sleep(0)
    healthy = getattr(billing, hook)
    setattr(billing, hook, raising(error))
    monitor = HealthMonitor(billing, "orders", 5)
    running = asyncio.create_task(monitor.run())
    await eventually(lambda: type(error).__name__ in monitor.problem)
    setattr(billing, hook, healthy)
    await monitor.until_up()
    running.cancel()


@pytest.mark.parametrize(
    "order_key", [lambda m: m.value["order"], lambda m: m.identity[0], lambda m: f"{m.value!r:.13}"]
)
async def test_an_order_key_may_read_the_decoded_message(order_key):
    seen = []

    async def work(message):
        await asyncio.sleep(0.01 if message.value["n"] < 4 else 0)
        seen.append(message.value["n"])

    pipeline = orders(
        work,
        decode=lambda m: json.loads(m.body),
        identity=lambda m: (m.value["order"], m.value["n"]),
        order_key=order_key,
    )
    await Harness(pipeline).send(*({"order": "A", "n": n} for n in range(8)))
    assert seen == list(range(8))


async def test_an_order_key_that_fails_is_poison_unless_the_message_is_filtered():
    harness = Harness(orders(order_key=lambda m: m.json["order"], accept=lambda m: m.json["id"]))
    assert await harness.send({"id": 1}, {"id": 0}) == ["dead", "filtered"]
    assert "the field 'order' is missing" in harness.dead_letters[0].error


async def test_a_call_that_finds_its_own_lost_effect_is_still_restored():
    rows, restored = set(), []

    async def work(message):
        if message.identity in rows:
            return DUPLICATE
        rows.add(message.identity)
        raise ConnectionResetError("the commit's reply was lost")

    pipeline = orders(work)

    @pipeline.restore
    async def restore(messages):
        restored.extend((message.identity, message.duplicate) for message in messages)

    harness = Harness(pipeline)
    assert await harness.send({"id": 1}) == ["retry", "duplicate"]
    assert await harness.send({"id": 1}) == ["duplicate"]
    await harness.replay()
    assert restored == [(("1",), True)]


async def test_a_permanent_error_is_a_dead_letter_only_if_the_checks_pass_afterwards(site):
    (site.directory / "gateway.py").write_text(GATEWAY)
    site.configure({"pipelines.orders.module": "gateway"})
    worker = await site.worker()
    await site.produce(site.topics("orders").input, [b'{"id": 1}', b'{"id": "bad"}'], key=b"k")
    await eventually(lambda: "Holding orders" in worker.log)
    assert (await worker.status("/readyz"), await site.dead_letters("orders")) == (503, [])
    (site.directory / "mended").touch()
    [entry] = await eventually(lambda: site.dead_letters("orders"))
    assert (entry["identity"], entry["deliveries"]) == (["bad"], 1)
    assert (site.directory / "done-1").exists()


GATEWAY = """
from pathlib import Path
from streamapp import Dependency, PermanentError, Pipeline

class Gateway(Dependency):
    name, called = "gateway", False

    async def check(self):
        if self.called and not Path("mended").exists():
            raise PermanentError("404")

gateway = Gateway()
orders = Pipeline("orders", identity=lambda m: m.json["id"], needs=[gateway])

@orders.handler
async def work(message):
    gateway.called = True
    await gateway.check()
    if message.json["id"] == "bad":
        raise PermanentError("404")
    Path(f"done-{message.json['id']}").touch()
"""
