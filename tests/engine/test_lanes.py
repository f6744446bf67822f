"""Lanes, the brake and the pipeline's own breaker, as a team would see them in the harness."""

import asyncio
from collections import Counter

import pytest

from streamapp import DependencyDown, PermanentError, Pipeline, TransientError, clock
from streamapp.delivery.context import Timing
from streamapp.testing import Harness

DOWN = DependencyDown("endpoint", "502")


class Hooks:
    """A message is a name, whose first letter is its lane. ``errors`` is by either."""

    def __init__(self, errors, *, lane=lambda m: m.text[0], **settings):
        self.errors = errors
        self.calls = []
        pipeline = Pipeline("hooks", lane=lane)
        pipeline.handler(self._handle)
        self.harness = Harness(pipeline, **{"concurrency": 1, **settings})

    async def send(self, *names):
        return await self.harness.send(*names)

    async def _handle(self, message):
        self.calls.append(message.text)
        if error := self.errors.get(message.text) or self.errors.get(message.text[0]):
            raise error


def names(lane, count):
    return [f"{lane}{number}" for number in range(count)]


@pytest.mark.parametrize(
    "error", [DOWN, *(TransientError("429", retry_after=wait) for wait in (30, "inf", 1e300))]
)
async def test_a_lane_is_held_at_once_and_spends_no_attempts(error):
    hooks = Hooks({"a": error}, retry={"max_deliver": 1})
    assert await hooks.send("a1", "a2", "b1") == ["parked", "parked", "done"]
    assert await hooks.send("a3") == ["parked"]
    assert (hooks.harness.held, hooks.calls) == ({"a"}, ["a1", "b1"])
    hooks.errors.clear()
    assert await hooks.harness.try_now("a") == ["done"] * 3
    assert (hooks.harness.held, hooks.harness.parked) == (set(), 0)


@pytest.mark.parametrize(("count", "held"), [(4, set()), (5, {"a"})])
async def test_five_different_messages_that_fail_in_a_row_hold_a_lane(count, held):
    hooks = Hooks({"a": ValueError("500")})
    await hooks.send(*names("a", count))
    assert hooks.harness.held == held
    assert len(hooks.harness.dead_letters) == (0 if held else count)


async def test_probes_rotate_so_that_one_bad_message_cannot_hold_a_lane():
    hooks = Hooks({"a": DOWN, "a0": DOWN})
    await hooks.send(*names("a", 3))
    await hooks.harness.try_now("a")
    del hooks.errors["a"]
    assert (await hooks.harness.try_now("a"))[0] == "done"
    assert hooks.calls[:3] == ["a0", "a0", "a1"]


async def test_after_max_hold_a_lanes_messages_spend_attempts(monkeypatch):
    hooks = Hooks({"a": DOWN}, lanes={"max_hold": "1h"}, retry={"max_deliver": 2})
    await hooks.send("a1")
    later = clock.now() + 3601
    monkeypatch.setattr(clock, "now", lambda: later)
    assert await hooks.send() == ["retry", "dead"]
    assert (hooks.harness.held, hooks.harness.parked) == (set(), 0)


async def test_under_loose_ordering_a_released_message_that_fails_blocks_nobody():
    pipeline = Pipeline("hooks", lane=lambda m: "a", order_key=lambda m: "one key")
    errors, done = [ValueError("500"), None, DOWN], []

    @pipeline.handler
    async def handle(message):
        if errors and (error := errors.pop()):
            raise error
        done.append(message.text)

    harness = Harness(pipeline)
    await harness.send("1", "2", "3")
    await harness.try_now("a")
    assert (done, harness._kafka.store.messages) == (["1", "3", "2"], 0)


async def test_a_lane_function_that_raises_makes_poison():
    hooks = Hooks({}, lane=lambda m: m.json["customer"])
    assert await hooks.send("{}", '{"customer": 7}') == ["dead", "done"]
    assert hooks.harness.dead_letters[0].kind == "poison"


async def test_a_slow_lane_takes_only_its_own_slots():
    pipeline = Pipeline("hooks", lane=lambda m: m.text[0])
    begun, other_is_done = [], asyncio.Event()

    @pipeline.handler
    async def handle(message):
        begun.append(message.text[0])
        if message.text == "b2":
            other_is_done.set()
        if message.text[0] == "a":
            await other_is_done.wait()

    harness = Harness(pipeline, concurrency=3, lanes={"concurrency": 2})
    await harness.send(*names("a", 5), *names("b", 3))
    assert Counter(begun[:5]) == {"a": 2, "b": 3}


@pytest.mark.parametrize(("count", "padding"), [(1500, 0), (20, 100_000)])
async def test_a_hanging_lanes_backlog_is_parked_so_that_others_are_read(count, padding):
    pipeline, other_is_done = Pipeline("hooks", lane=lambda m: m.text[0]), asyncio.Event()

    @pipeline.handler
    async def handle(message):
        if message.text == "b":
            other_is_done.set()
        await other_is_done.wait()

    harness = Harness(pipeline, max_unfinished="1MiB", lanes={"concurrency": 1})
    harness._delivery.timing = Timing()
    backlog = [name + " " * padding for name in names("a", count)]
    statuses = Counter(await harness.send(*backlog, "b"))
    assert statuses.keys() == {"done", "parked"}
    assert statuses["done"] == count + 1


@pytest.mark.parametrize("keys", [1, 50])
async def test_a_slow_lane_with_few_keys_does_not_crowd_out_another(keys):
    pipeline = Pipeline("hooks", lane=lambda m: m.json[0], order_key=lambda m: str(m.json[:2]))
    done, other_is_done = [], asyncio.Event()

    @pipeline.handler
    async def handle(message):
        done.append(message.json)
        if message.json[0] == "b":
            other_is_done.set()
        elif not other_is_done.is_set():
            await asyncio.sleep(0.05)

    harness = Harness(pipeline, max_unfinished="1MiB", lanes={"concurrency": 1})
    harness._delivery.timing = Timing()
    backlog = [["a", number % keys, number] for number in range(2000)]
    await harness.send(*backlog, ["b", 0, 0])
    assert done.index(["b", 0, 0]) < 500
    assert [each for each in done if each[:2] == ["a", 0]] == backlog[::keys]


async def test_the_failures_that_a_batch_handler_returns_hold_a_lane():
    pipeline = Pipeline("hooks", lane=lambda m: m.text[0])

    @pipeline.batch_handler
    async def handle(messages):
        return [ValueError("502")] * len(messages)

    harness = Harness(pipeline, retry={"max_deliver": 1})
    assert Counter(await harness.send(*names("a", 100))) == {"dead": 4, "parked": 96}


async def test_calls_that_wait_for_the_rate_limit_do_not_start_once_their_lane_is_held():
    hooks = Hooks({"a": DOWN}, concurrency=4, rate_limit=1)

    async def until_held(seconds):
        while not hooks.harness.held:
            await asyncio.sleep(0)

    hooks.harness._delivery.breaker.sleep = until_held
    assert await hooks.send(*names("a", 10)) == ["parked"] * 10
    assert hooks.calls == ["a0"]


# The brake


async def test_the_brake_pauses_the_pipeline_until_it_is_resumed():
    hooks = Hooks({"a": PermanentError("bad deploy")}, lane=None, brake=3)
    assert await hooks.send(*names("a", 5)) == ["dead"] * 3
    assert "bad deploy" in hooks.harness.paused[""]
    hooks.errors.clear()
    assert Counter(await hooks.harness.resume())["done"] == 2


async def test_with_lanes_the_brake_pauses_only_that_lane():
    hooks = Hooks({"a": PermanentError("410")}, brake=2)
    assert await hooks.send(*names("a", 3), "b1") == ["dead", "dead", "parked", "done"]
    assert list(hooks.harness.paused) == ["a"]
    hooks.errors.clear()
    assert await hooks.harness.resume("a") == ["done"]


async def test_a_success_resets_the_brakes_count_and_poison_does_not_add_to_it():
    hooks = Hooks({"a": PermanentError("400")}, lane=None, brake=2)
    await hooks.send("a1", "b1", "a2", "b2")
    unreadable = Hooks({}, lane=lambda m: m.json["customer"], brake=2)
    assert await unreadable.send("{", "{", "{") == ["dead"] * 3
    assert not hooks.harness.paused and not unreadable.harness.paused


# The pipeline's breaker


@pytest.mark.parametrize(("failing", "holds"), [(range(0, 200, 10), False), (range(200), True)])
async def test_some_messages_502s_do_not_hold_the_pipeline(failing, holds, caplog):
    hooks = Hooks({f"a{number}": DOWN for number in failing}, lane=None, retry={"max_deliver": 2})
    statuses = Counter(await hooks.send(*names("a", 200)))
    assert (statuses["done"], statuses["dead"]) == (200 - len(failing), len(failing))
    assert ("Holding hooks" in caplog.text) == holds


async def test_failing_retries_do_not_put_fresh_messages_to_sleep(monkeypatch):
    now = clock.now()
    monkeypatch.setattr(clock, "now", lambda: now)  # so that no sleep runs out by itself
    hooks, naps = Hooks({"a": ValueError("500")}, lane=None, retry={"max_deliver": 2}), []

    async def nap(seconds):
        naps.append(seconds)

    hooks.harness._delivery.breaker.sleep = nap
    await hooks.send(*names("a", 20), "b1")  # b1 ends the streak, and the retries make a new one
    assert await hooks.send("b2") == ["done"]
    assert naps == []
    await hooks.send(*names("a", 20))
    await hooks.send("b3")
    assert naps, "fresh messages that all fail still do"
