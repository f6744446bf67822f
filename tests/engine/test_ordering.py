"""Order through failures, slow calls and repeats, as a team would see them in the harness."""

import asyncio
import json
from collections import Counter

import pytest

from streamapp import PermanentError, Pipeline, records, testing
from streamapp.delivery.context import Timing
from streamapp.errors import SetupError
from streamapp.records import MAX_BODY, MAX_PARTS, MAX_RECORD, VERSION, Done
from streamapp.settings.model import KafkaSettings, Settings
from streamapp.settings.pipeline import PipelineSettings
from streamapp.settings.plans import Plan
from streamapp.testing import Harness


class Shop:
    """A message's key is the first letter of its id, unless it names one."""

    def __init__(self, ordering, *, batch=False, settings={}, **options):  # noqa: B006
        self.done = []
        self.calls = []
        options.setdefault("identity", lambda m: m.json["id"])
        options.setdefault("order_key", lambda m: m.json.get("key") or m.json["id"][0])
        self.pipeline = Pipeline("orders", ordering=ordering, **options)
        if batch:
            self.pipeline.batch_handler(self._handle_all)
        else:
            self.pipeline.handler(self._handle)
        self.harness = Harness(self.pipeline, **settings)

    async def send(self, *bodies):
        return await self.harness.send(*({"id": b} if isinstance(b, str) else b for b in bodies))

    async def _handle(self, message):
        if message.json.get("refused"):
            raise PermanentError("400")
        if message.attempt <= message.json.get("fails", 0):
            raise ValueError("500")
        self.done.append(message.json["id"])

    async def _handle_all(self, messages):
        self.calls.append([message.json["id"] for message in messages])
        return await asyncio.gather(*map(self._handle, messages), return_exceptions=True)


def spy(harness, method):
    """The first argument of each call of a method of the harness's Kafka."""
    calls, original = [], getattr(harness._kafka, method)

    async def record(argument):
        calls.append(argument)
        await original(argument)

    setattr(harness._kafka, method, record)
    return calls


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize(
    ("ordering", "order"),
    [
        ("loose", ["a2", "b2", "a1"]),
        ("retries", ["b2", "a1", "a2"]),
        ("strict", ["b2", "a1", "a2"]),
    ],
)
async def test_only_its_own_key_waits_for_a_retry(ordering, order, batch):
    shop = Shop(ordering, batch=batch)
    await shop.send({"id": "a1", "fails": 2}, "b1", "a2", "b2")
    assert shop.done == ["b1", *order]


async def test_a_parked_message_spends_no_attempt():
    shop = Shop("retries", settings={"retry": {"max_deliver": 2}})
    statuses = await shop.send({"id": "a1", "fails": 9}, {"id": "a2", "fails": 1})
    assert statuses == ["retry", "parked", "dead", "retry", "done"]
    assert shop.harness.parked == 0


async def blocked_shop(**options):
    shop = Shop("strict", **options)
    await shop.send({"id": "a1", "refused": True}, "a2", "b1")
    await shop.send("a3")
    assert (shop.done, shop.harness.parked) == (["b1"], 2)
    shop.done.clear()
    return shop, shop.harness.dead_letters[0]


async def test_a_redrive_takes_its_old_place():
    shop, letter = await blocked_shop()
    await shop.harness.redrive(letter, body={"id": "a1"})
    assert (shop.done, shop.harness.parked) == (["a1", "a2", "a3"], 0)


async def test_a_redrive_that_fails_keeps_the_key_blocked_until_it_is_discarded():
    shop, letter = await blocked_shop()
    await shop.harness.redrive(letter)
    await shop.harness.discard(letter)  # the old one, which blocks nothing any more
    assert shop.done == []
    await shop.harness.discard(shop.harness.dead_letters[1])
    assert shop.done == ["a2", "a3"]


async def test_an_edit_to_another_key_frees_the_old_one():
    shop, letter = await blocked_shop()
    await shop.harness.redrive(letter, body={"id": "c1", "refused": True})
    await shop.send("c2")
    assert shop.done == ["a2", "a3"]


async def test_an_offset_reset_neither_frees_a_key_nor_blocks_it_again():
    shop, letter = await blocked_shop()
    await shop.harness.replay()
    assert (shop.done, shop.harness.parked) == ([], 2)
    await shop.harness.discard(letter)
    await shop.harness.replay()
    await shop.send("a4")
    assert shop.done == ["a2", "a3", "a4"]


async def test_a_restore_step_that_fails_blocks_nothing():
    pipeline = Shop("strict").pipeline

    @pipeline.restore
    async def restore(messages):
        raise PermanentError("no table")

    harness = Harness(pipeline)
    await harness.send({"id": "a1"})
    assert await harness.replay() == ["dead"]
    assert not harness.dead_letters[0].blocks


async def test_poison_blocks_its_key_unless_the_key_cannot_be_read():
    shop = Shop("strict", order_key=lambda m: m.json["key"])
    await shop.send({"id": "no key"}, {"key": "a"}, {"id": "a2", "key": "a"})
    blocks = {letter.body: letter.blocks for letter in shop.harness.dead_letters}
    assert blocks == {'{"id":"no key"}': False, '{"key":"a"}': True}
    assert shop.harness.parked == 1


async def test_an_oversized_body_blocks_its_key_with_an_entry_that_kafka_accepts():
    shop = Shop("strict")
    writes = spy(shop.harness, "append")
    assert await shop.send({"id": "a1", "pad": "x" * 2 * MAX_BODY}, "a2") == ["dead", "parked"]
    assert max(len(body) for written in writes for _, body, _ in written) < MAX_RECORD
    assert len(shop.harness._kafka.kept[shop.harness.dead_letters[0].overflow.sha256]) > MAX_BODY


async def test_at_max_parked_the_input_waits_and_a_discard_still_gets_through(caplog):
    shop = Shop("strict", settings={"max_parked": 1})
    await shop.send({"id": "a1", "refused": True}, "a2")
    assert await shop.send("b1") == []
    assert "max_parked" in caplog.text
    await shop.harness.discard(shop.harness.dead_letters[0])
    assert shop.done == ["a2", "b1"]


@pytest.mark.parametrize(
    ("ordering", "calls"),
    [("loose", [["a1", "a2", "b1"]]), ("retries", [["a1", "b1"], ["a2"]])],
)
async def test_with_ordering_a_batch_has_one_message_of_a_key(ordering, calls):
    shop = Shop(ordering, batch=True)
    await shop.send("a1", "a2", "b1")
    assert shop.calls == calls


@pytest.mark.parametrize("ordering", ["loose", "strict"])
async def test_a_slow_call_keeps_only_its_own_key_waiting(ordering):
    pipeline = Pipeline("orders", order_key=lambda m: m.text[0], ordering=ordering)
    done, others_are_done = [], asyncio.Event()

    @pipeline.handler
    async def handle(message):
        if message.text == "a1":
            await others_are_done.wait()
        done.append(message.text)
        if message.text == "b2":
            others_are_done.set()

    await Harness(pipeline).send("a1", "a2", "b1", "b2")
    assert done == ["b1", "b2", "a1", "a2"]


async def test_a_repeat_of_another_keys_message_is_not_overtaken():
    shop = Shop("retries")
    await shop.send({"id": "x", "key": "a", "refused": True}, {"id": "x", "key": "b"}, "b2")
    assert shop.done == ["x", "b2"]


@pytest.mark.parametrize("batch", [False, True])
async def test_repeats_of_a_failing_message_need_no_more_commits_than_distinct_ones(
    batch, monkeypatch
):
    # Otherwise a slow machine commits whenever the linger has passed.
    monkeypatch.setattr(testing, "_TIMING", Timing(linger=1e9, first_probe=1e9))

    async def commits(ids):
        shop = Shop("loose", batch=batch, order_key=None)
        writes = spy(shop.harness, "put")
        statuses = await shop.send(*({"id": id, "refused": True} for id in ids))
        assert Counter(statuses)["dead"] == 2000
        return len(writes)

    assert await commits(["a"] * 2000) <= await commits(range(2000)) + 2


async def test_repeats_among_parked_messages_do_not_slow_their_release():
    shop, letter = await blocked_shop()
    await shop.send(*[f"a{number // 2}." for number in range(80)])
    writes = spy(shop.harness, "put")
    await shop.harness.discard(letter)
    assert len(shop.done) == 42
    assert len(writes) < 5


@pytest.mark.parametrize(("count", "statuses"), [(MAX_PARTS, {"done"}), (MAX_PARTS + 1, {"dead"})])
async def test_the_limit_on_parts(count, statuses):
    shop = Shop("strict", identity=None, order_key=lambda m: "a", split=bytes.split)
    assert set(await shop.harness.send(b'{"id":1} ' * count)) == statuses
    assert all(letter.kind == "oversized" for letter in shop.harness.dead_letters)


async def test_parts_that_are_split_early_have_keys_of_their_own():
    shop = Shop("strict", split=bytes.split, split_early=True)
    await shop.harness.send(b'{"id":"a1","refused":true} {"id":"a2"} junk {"id":"b1"}')
    assert (shop.done, shop.harness.parked) == (["b1"], 1)
    letters = {letter.origin: letter for letter in shop.harness.dead_letters}
    assert letters.keys() == {"test:1#1", "test:1#3"}
    await shop.harness.redrive(letters["test:1#1"], body={"id": "a1"})
    await shop.harness.replay()
    assert shop.done == ["b1", "a1", "a2"]


async def test_large_headers_lower_the_limit_on_parts():
    shop = Shop("strict", identity=None, order_key=lambda m: "a", split=bytes.split)
    headers = {"Note": "x" * 30_000}
    assert await shop.harness.send(b'{"id":1} ' * 250, headers=headers) == ["done"] * 250
    assert await shop.harness.send(b'{"id":1} ' * 300, headers=headers) == ["dead"]
    [letter] = shop.harness.dead_letters
    assert (letter.kind, "bytes of headers is 26" in letter.error) == ("oversized", True)


# Settings


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: Shop("fifo"), "not 'fifo'"),
        (lambda: Shop("loose", settings={"ordering": "fifo"}), "ordering.*'strict'"),
        (lambda: Shop("strict", order_key=None), "no key to order by"),
    ],
)
def test_a_wrong_ordering_is_refused_in_one_line(make, advice):
    with pytest.raises(SetupError, match=advice) as refusal:
        make()
    assert "\n" not in str(refusal.value)


async def test_the_setting_wins_over_the_code():
    shop = Shop("strict", settings={"ordering": "loose"})
    assert await shop.send({"id": "a1", "refused": True}, "a2") == ["dead", "done"]


def test_a_teams_own_keys_stay_theirs():
    class Theirs(PipelineSettings):
        ordering: str = "by price"
        brake: str = "disc"

    plan = Plan(Pipeline("orders"), Theirs(ordering="strict", max_parked=5), Settings())
    assert (plan.options.ordering, plan.options.brake) == ("strict", "disc")
    assert (plan.ordering, plan.isolation.brake, plan.isolation.max_parked) == ("loose", None, 5)


# An identity that is a JSON object

SORTED, UNSORTED = {"id": {"a": 1, "b": 2}}, {"id": {"b": 2, "a": 1}}


async def test_an_objects_keys_may_come_in_any_order():
    shop = Shop("loose", order_key=None)
    assert await shop.send(UNSORTED, SORTED) == ["done", "duplicate"]
    assert await shop.send(UNSORTED, SORTED) == ["duplicate", "duplicate"]


async def test_the_first_releases_marker_for_an_object_still_counts():
    shop = Shop("loose", order_key=None)
    marker = records.encode(Done(VERSION, "nats:1", 0, None))
    await shop.harness._kafka.put({b"""["{'b': 2, 'a': 1}"]""": marker})
    assert await shop.send(UNSORTED) == ["duplicate"]


async def test_an_object_goes_to_the_partition_that_has_its_repeats():
    shop, moved = Shop("loose", order_key=None), []
    home = b"""["{'a': 1, 'b': 2}"]"""
    number = records.partition_for(home, 7)
    plan, kafka = shop.harness._plan, shop.harness._kafka
    object.__setattr__(plan, "settings", Settings(kafka=KafkaSettings(partitions=7)))

    async def write(topic, partition, outgoing):
        moved.extend((topic, partition, key) for key, _, _ in outgoing)

    kafka.write, kafka.partition = write, (number + 1) % 7
    assert await shop.send(UNSORTED) == []
    assert moved == [(plan.topics.input, number, home)]
    kafka.partition = number
    assert await shop.send(SORTED, UNSORTED) == ["done", "duplicate"]


def split_arrays(body):
    value = json.loads(body)
    return [json.dumps(part).encode() for part in value] if isinstance(value, list) else [body]


@pytest.mark.parametrize("failing", [0, [1, 2]], ids=["parked", "retried"])
async def test_a_message_with_an_entry_is_not_split_again(failing):
    pipeline = Pipeline("orders", order_key=lambda m: "a", ordering="strict", split=split_arrays)
    done = []

    @pipeline.handler
    async def handle(message):
        if message.json == failing and message.attempt == 1:
            raise ValueError("500")
        done.append(message.json)

    harness = Harness(pipeline)
    await asyncio.wait_for(harness.send(b"0", b"[[1, 2], 3]", b"4"), 60)
    assert (done, harness.parked) == ([0, [1, 2], 3, 4], 0)


async def test_one_keys_large_entries_leave_room_to_release_another_keys():
    shop = Shop("strict", settings={"max_unfinished": "1MiB"})
    large = [{"id": f"a{number}", "padding": "x" * 20_000} for number in range(1, 40)]
    await shop.send({"id": "a0", "refused": True}, {"id": "b0", "refused": True}, *large, "b1")
    for letter in shop.harness.dead_letters:
        shop.harness._kafka.store.apply([(letter.id.encode(), None, ())])
    await shop.send()
    assert len(shop.done) == 40
    assert shop.done.index("b1") < 3
